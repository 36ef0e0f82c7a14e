"""The path that a user gives as their data, and the files that lie there."""

import os
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePath

from robustsign.data.labels import split_named
from robustsign.data.photos import SUFFIXES

_NOT_SAMPLES = {"meta", "__macosx"}  # Kaggle's drawings, and what macOS adds to archives


class Source:
    """A file or a folder. Its root is that folder, or the one around that file, and is walked only when needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.suffix = "" if path.is_dir() else path.suffix.lower()
        self.root = Path(os.path.normpath((path if path.is_dir() else path.parent).absolute()))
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
