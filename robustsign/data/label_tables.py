"""CSV files that give each image a label, and perhaps a split, a group and an ROI."""

import os
import re
from pathlib import Path, PurePath

from robustsign.core.errors import InputError, some
from robustsign.core.text import read_rows, whole_number
from robustsign.data.labels import split_named
from robustsign.data.listing import Entry
from robustsign.data.source import Source

_COLUMNS = {  # each with its spellings, best first
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imagefile", "img"),
    "label": ("classid", "label", "labelid", "class", "classname", "labelname", "category", "target"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid", "track", "trackid"),
    **{name: (name,) for name in ("width", "height", "roix1", "roiy1", "roix2", "roiy2")},
}
_GEOMETRY = tuple(_COLUMNS)[4:]


class NoLabelsError(InputError):
    """A CSV file is not a table of labels."""


def read_table(path: Path) -> list[Entry]:
    rows = read_rows(path)
    headers = ((index, _columns(row)) for index, (_, row) in enumerate(rows[:20]))
    start, columns = next((found for found in headers if {"path", "label"} <= found[1].keys()), (0, {}))
    if not columns:
        raise NoLabelsError(
            f"{path} has no header with a column of images (path or Filename) and one of labels (label or ClassId)."
        )
    header, entries = rows[start][1], []
    for line, row in rows[start + 1 :]:
        if row == header:
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}, has more cells than the header. Quote cells that hold the separator."
            )
        cells = {name: row[index] if index < len(row) else "" for name, index in columns.items()}
        entries.append(_entry(cells, f"{path}, line {line},"))
    return entries


def _columns(row: list[str]) -> dict[str, int]:
    keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
    found = {name: [keys.index(word) for word in words if word in keys] for name, words in _COLUMNS.items()}
    return {name: indices[0] for name, indices in found.items() if indices}


def _entry(cells: dict[str, str], where: str) -> Entry:
    for name in ("path", "label", "split"):
        if cells.get(name) == "":
            raise InputError(f"{where} has no {name}.")
    split = split_named(cells.get("split", ""))
    if "split" in cells and split is None:
        raise InputError(f"{where} has the split '{cells['split']}'. Use train, val or test.")
    # Without columns for width and height, an ROI is checked against the image alone.
    numbers = [whole_number(cells.get(name, "" if name.startswith("roi") else "0")) for name in _GEOMETRY]
    geometry = None if None in numbers else tuple(number or 0 for number in numbers)
    return Entry(cells["path"].replace("\\", "/"), cells["label"], split, cells.get("group") or None, geometry)


def located(table: Path, entries: list[Entry], source: Source) -> list[Entry]:
    """Resolve a table's paths, and take the split from the folder or the table's name if it gives none."""
    if not entries:
        return []
    base, named_split = _base_folder(table, entries, source), split_named(table.stem)
    if base is None:
        raise InputError(f"None of the images that {table} lists was found, such as {entries[0].path}.")
    for entry in entries:
        entry.path = source.find(base / entry.path) or os.path.normpath(base / entry.path)
        entry.split = (
            entry.split or (table.parent.is_relative_to(source.root) and named_split) or source.place(entry.path)[0]
        )
    folders = {PurePath(entry.path).parent for entry in entries}
    source.described_folders |= folders
    if folders == {table.parent}:
        source.described_parents.add(table.parent.parent)
    return entries


def _base_folder(table: Path, entries: list[Entry], source: Source) -> Path | None:
    """Where a table's paths start: beside it, at the top, or in the one folder that holds those files."""
    sample = [entry.path for entry in entries[:: len(entries) // 20 + 1]]

    def found_in(folder: Path) -> int:
        return sum(source.find(folder / path) is not None for path in sample)

    for folder in (table.parent, source.root, table.parent.parent):
        if found_in(folder):
            return folder
    candidates = {folder for leaf in source.folders for folder in (leaf, leaf.parent)}
    counts = {folder: found_in(folder) for folder in sorted(candidates)}
    best = [folder for folder, count in counts.items() if count and count == max(counts.values())]
    near = [folder for folder in best if folder.is_relative_to(table.parent)] or best
    fitting = [folder for folder in near if source.place(str(folder / "image"))[0] == split_named(table.stem)] or near
    if len(fitting) > 1:
        raise InputError(
            f"The files that {table} lists are in several folders: {some(fitting)}. Give fuller paths in it."
        )
    return fitting[0] if fitting else None
