"""CSV files that give each image a label, and perhaps a split, a group and an ROI."""

import re
from dataclasses import dataclass
from pathlib import Path

from robustsign.core.errors import InputError
from robustsign.core.text import name_key, read_rows, whole_number

_COLUMNS = {  # each with its spellings, best first
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imagefile", "img"),
    "label": ("classid", "label", "labelid", "class", "classname", "labelname", "category", "target"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid", "track", "trackid"),
    **{name: (name,) for name in ("width", "height", "roix1", "roiy1", "roix2", "roiy2")},
}
_GEOMETRY = tuple(_COLUMNS)[4:]
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class NoLabelsError(InputError):
    """A CSV file is not a table of labels."""


@dataclass(slots=True)
class Entry:
    """One labelled image, as a table or a folder gives it."""

    path: str
    label: str
    split: str | None = None
    group: str | None = None
    geometry: tuple[int, ...] | None = None  # width, height, then the ROI's left, top, right, bottom


def split_named(name: str) -> str | None:
    """The split that a folder or file is named for: `Train`, `Final_Test`, `GT-final_test`, `val_images`."""
    fillers = {"gt", "gtsrb", "final", "set", "data", "images", "labels", "split", ""}
    words = [word for word in name_key(name).split("_") if word not in fillers]
    return _SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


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
