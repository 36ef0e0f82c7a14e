"""Works out which images a folder holds and what their labels are, from its CSV files or its subfolders."""

import os
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath

from robustsign.core.errors import InputError, some
from robustsign.core.text import name_key, whole_number
from robustsign.data.label_tables import Entry, NoLabelsError, read_table, split_named
from robustsign.data.labels import label_key
from robustsign.data.photos import SUFFIXES

_NOT_SAMPLES = {"meta", "__macosx"}  # Kaggle's drawings, and what macOS adds to archives


@dataclass
class Listing:
    root: Path
    layout: str
    entries: list[Entry]  # with paths that can be opened as they are
    unlabelled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def list_table(table: Path) -> Listing:
    entries = _located(table, read_table(table), _Tree(table.parent))
    if not entries:
        raise InputError(f"{table} lists no images under its header.")
    return Listing(table.parent, "CSV of paths and labels", _without_repeats(entries))


def list_folder(root: Path) -> Listing:
    tree = _Tree(root)
    entries, refusals = [], []
    for table in [*tree.tables, *_test_labels_above(tree)]:
        try:
            entries += _located(table, read_table(table), tree)
        except NoLabelsError as refusal:
            refusals.append(str(refusal))
    layout = "CSV labels" if entries else "class folders"
    entries = _without_repeats(entries)
    listed, splits_in_tables = {entry.path for entry in entries}, {entry.split for entry in entries}
    unlabelled, in_folders = [], []
    for image in tree.images:
        if image not in listed:
            split, folders = tree.place(image)
            classes = [folder for folder in folders if folder.lower() != "images"]
            covered = split in splits_in_tables or (split is None and bool(entries))
            # GTSRB's numbered folders need no table, even where their neighbours have one.
            if classes and (not covered or (whole_number(classes[-1]) is not None and _no_table_beside(image, tree))):
                in_folders.append((Entry(image, classes[0], split), classes))
            else:
                unlabelled.append(image)
    entries += _label_by_folder(in_folders)
    if not entries:
        raise InputError(
            f"Found no labelled images in {root} ({len(tree.images)} images in all). {' '.join(refusals[:1])} "
            "Put each class in a folder of its own, or add a CSV file with the columns path and label."
        )
    notes = [f"{refusal} The folder names are used as labels." for refusal in refusals[:1] if not listed]
    return Listing(root, layout, entries, unlabelled, notes)


def _no_table_beside(image: str, tree: "_Tree") -> bool:
    return (
        PurePath(image).parent not in tree.described_folders and PurePath(image).parent.parent in tree.described_parents
    )


def _label_by_folder(found: list[tuple[Entry, list[str]]]) -> list[Entry]:
    """The class is the first folder, unless one wrapper, as an archive leaves it, holds all the others."""
    depth = 0
    while found and all(len(folders) > depth + 1 for _, folders in found) and len({f[depth] for _, f in found}) == 1:
        depth += 1
    for entry, folders in found:
        entry.label = folders[depth]
    return [entry for entry, _ in found]


class _Tree:
    """The images and CSV files under a folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.described_folders: set[PurePath] = set()  # that hold images which a table lists
        self.described_parents: set[PurePath] = set()  # of folders that hold a table of their own

    @cached_property
    def _files(self) -> list[str]:
        return list(_walk(self.root))

    @cached_property
    def images(self) -> list[str]:
        return [file for file in self._files if PurePath(file).suffix.lower() in SUFFIXES]

    @cached_property
    def tables(self) -> list[Path]:
        tables = [Path(file) for file in self._files if file.lower().endswith((".csv", ".tsv"))]
        return [table for table in tables if table.stem.lower() not in _NOT_SAMPLES]

    @cached_property
    def by_spelling(self) -> dict[str, str]:
        return {_spelling(image): image for image in self.images}

    @cached_property
    def folders(self) -> list[Path]:
        return sorted({Path(image).parent for image in self.images})

    def find(self, path: Path) -> str | None:
        """The file, also under other letter case or accents, as Windows and macOS would find it."""
        plain = os.path.normpath(path)
        return plain if Path(plain).is_file() else self.by_spelling.get(_spelling(plain))

    def place(self, path: str) -> tuple[str | None, list[str]]:
        """The split that a file lies in, and the folders between that split's and the file."""
        inside = PurePath(path).is_relative_to(self.root)
        folders = list(PurePath(path).relative_to(self.root).parts[:-1]) if inside else []
        for depth in reversed(range(len(folders))):
            if split := split_named(folders[depth]):
                return split, folders[depth + 1 :]
        return None, folders


def _spelling(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _walk(root: Path) -> Iterator[str]:
    for folder, subfolders, files in os.walk(root, followlinks=True):
        here = Path(folder)
        ancestors = {path.resolve() for path in (here, *here.parents)} if subfolders else set()
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".")
            and name.lower() not in _NOT_SAMPLES
            and (here / name).resolve() not in ancestors  # a link back up would never end
            and not any((here / name / own).exists() for own in (".lock", "outcomes.csv"))  # one of our own run folders
        )
        yield from (str(here / name) for name in sorted(files) if not name.startswith((".", "~$")))


def _test_labels_above(tree: _Tree) -> list[Path]:
    """GTSRB's test labels are a separate download, which often ends up above the images."""
    holds_test_images = any("final_test" in map(name_key, folder.parts[-2:]) for folder in tree.folders)
    above = [folder / "GT-final_test.csv" for folder in tree.root.parents[:3]]
    return [table for table in above if table.is_file()][:1] if holds_test_images else []


def _located(table: Path, entries: list[Entry], tree: _Tree) -> list[Entry]:
    """Resolve a table's paths, and take the split from the folder or the table's name if it gives none."""
    if not entries:
        return []
    base, named_split = _base_folder(table, entries, tree), split_named(table.stem)
    if base is None:
        raise InputError(f"None of the images that {table} lists was found, such as {entries[0].path}.")
    for entry in entries:
        entry.path = tree.find(base / entry.path) or os.path.normpath(base / entry.path)
        entry.split = (
            entry.split or (table.parent.is_relative_to(tree.root) and named_split) or tree.place(entry.path)[0]
        )
    folders = {PurePath(entry.path).parent for entry in entries}
    tree.described_folders |= folders
    if folders == {table.parent}:
        tree.described_parents.add(table.parent.parent)
    return entries


def _base_folder(table: Path, entries: list[Entry], tree: _Tree) -> Path | None:
    """Where a table's paths start: beside it, at the top, or in the one folder that holds those files."""
    sample = [entry.path for entry in entries[:: len(entries) // 20 + 1]]

    def found_in(folder: Path) -> int:
        return sum(tree.find(folder / path) is not None for path in sample)

    for folder in (table.parent, tree.root, table.parent.parent):
        if found_in(folder):
            return folder
    candidates = {folder for leaf in tree.folders for folder in (leaf, leaf.parent)}
    counts = {folder: found_in(folder) for folder in sorted(candidates)}
    best = [folder for folder, count in counts.items() if count and count == max(counts.values())]
    near = [folder for folder in best if folder.is_relative_to(table.parent)] or best
    fitting = [folder for folder in near if tree.place(str(folder / "image"))[0] == split_named(table.stem)] or near
    if len(fitting) > 1:
        raise InputError(
            f"The files that {table} lists are in several folders: {some(fitting)}. Give fuller paths in it."
        )
    return fitting[0] if fitting else None


def _without_repeats(entries: list[Entry]) -> list[Entry]:
    """An image may be listed twice, as in two copies of a table, but not under two labels."""
    unique: dict[tuple[str, str | None], Entry] = {}
    for entry in entries:
        first = unique.setdefault((entry.path, entry.split), entry)
        if label_key(first.label) != label_key(entry.label):
            raise InputError(
                f"{entry.path} is labelled both '{first.label}' and '{entry.label}'. Remove one of the rows."
            )
    return list(unique.values())
