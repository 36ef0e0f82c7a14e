"""The path that a user gives as their data, and the files that lie there."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, TypeVar

from robustsign.data.labels import split_named
from robustsign.data.photos.check_log import CheckLog
from robustsign.data.photos.decoding import SUFFIXES, upright_size
from robustsign.data.reading.photo_index import PhotoIndex

T = TypeVar("T")
_NOT_SAMPLES = {"meta", "__macosx", "lost+found"}  # Kaggle's drawings, and what operating systems add
_PHOTO_SUFFIXES = tuple(SUFFIXES)
_MADE_BY_A_RUN = {
    *("examples", "pictures", "failures", "contact-sheet.png", "frame-sheet.png", "models", "encoders"),
    *("checkpoints", "superseded", "studies", "trials", "exports", "junit.xml"),
}


class Source:
    """A file or a folder. Its root is that folder, or the one around that file, and is walked only when needed."""

    def __init__(self, path: Path, annotations: Path | None = None, takes_folder_names: bool = False) -> None:
        self.path = path
        self.annotations = annotations  # the file or folder that the user chose as the source of the labels
        self.takes_folder_names = takes_folder_names  # as the labels, whatever files there are
        self.check_log = CheckLog(None)  # for a layout whose own checks take long
        self.is_folder = path.is_dir()
        self.suffix = "" if self.is_folder else path.suffix.lower()
        self.root = Path(os.path.normpath((path if self.is_folder else path.parent).absolute()))
        self._places: dict[str, tuple[str | None, list[str]]] = {}
        self.passed_over: dict[str, str] = {}  # photos that the walk left out, each with where it lies
        self.unread: list[str] = []  # why files that seem to hold no labels could not be read
        self._made: dict[Callable[[Source], Any], Any] = {}

    @cached_property
    def home(self) -> "Source":
        """Return where the photos are: here, or one level up from a folder of annotations."""
        return Source(self.root.parent) if self.root.name.lower() in ("annotations", "labels") else self

    @cached_property
    def index(self) -> PhotoIndex:
        return PhotoIndex(self.images, self.root)

    def once(self, make: Callable[["Source"], T]) -> T:
        """Return what `make` makes of this source, and keep it for the next file that needs it."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]

    @cached_property
    def files(self) -> list[str]:
        return list(self._walk())

    @cached_property
    def images(self) -> list[str]:
        """Return the photos, or else the npy files. Beside photos, arrays are more likely their features."""
        return [file for file in self.files if _is_photo(file)] or [str(file) for file in self.with_suffix(".npy")]

    @cached_property
    def folders(self) -> list[Path]:
        return sorted(map(Path, self._by_folder))

    def images_in(self, folder: Path) -> list[str]:
        return self._by_folder.get(str(folder), [])

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [Path(file) for file in self.files if file.lower().endswith(suffixes)]

    def candidates(self, *suffixes: str) -> list[Path]:
        """Return the files that might hold the labels: the one that was named, or all with one of these suffixes."""
        if not self.is_folder:
            return [self.root / self.path.name] if self.suffix in suffixes else []
        return [file for file in self.with_suffix(*suffixes) if file.stem.lower() not in _NOT_SAMPLES]

    def find(self, path: Path) -> str | None:
        """Find the file, also under other letter case or accents, as Windows and macOS would."""
        plain = os.path.normpath(path)
        return plain if Path(plain).is_file() else self._by_spelling.get(_spelling(plain))

    def place(self, path: str) -> tuple[str | None, list[str]]:
        """Return the split that a file lies in, and the folders below that split's that could name its class."""
        folder = path.rpartition(os.sep)[0]
        if folder not in self._places:
            inside = PurePath(folder).is_relative_to(self.root)
            names = list(PurePath(folder).relative_to(self.root).parts) if inside else []
            depth = max((depth for depth, name in enumerate(names, 1) if split_named(name)), default=0)
            classes = [name for name in names[depth:] if name.lower() != "images"]
            self._places[folder] = split_named(names[depth - 1]) if depth else None, classes
        return self._places[folder]

    def _walk(self) -> Iterator[str]:
        for folder, subfolders, files in os.walk(
            self.root, onerror=_raise if self.is_folder else None, followlinks=True
        ):
            here = Path(folder)
            is_run = ".lock" in files or {"outcomes.csv", "results.json"} <= set(files)
            ignored = _MADE_BY_A_RUN if is_run else ()
            paths = [
                str(here / name) for name in sorted(files) if not name.startswith((".", "~$")) and name not in ignored
            ]
            if is_run and here != self.root and not split_named(here.name):
                self.passed_over |= dict.fromkeys(filter(_is_photo, paths), "a run folder")
                subfolders.clear()
                continue
            if not any(map(split_named, subfolders)):  # beside the splits, it is plainly Kaggle's folder of drawings
                for drawings in (here / name for name in subfolders if name.lower() == "meta"):
                    photos = filter(_is_photo, map(str, sorted(drawings.glob("[!.]*"))))
                    self.passed_over |= dict.fromkeys(photos, "a folder named Meta, which is taken to hold no samples")
            ancestors = {path.resolve() for path in (here, *here.parents)} if subfolders else set()
            subfolders[:] = sorted(
                name
                for name in subfolders
                if not name.startswith(".")
                and name.lower() not in (*_NOT_SAMPLES, *ignored)
                and (here / name).resolve() not in ancestors  # a link back up would never end
            )
            yield from paths

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        images: dict[str, list[str]] = {}
        for image in self.images:
            images.setdefault(image.rpartition(os.sep)[0], []).append(image)
        return images

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        return {_spelling(image): image for image in self.images}


def _is_photo(file: str) -> bool:
    if file.lower().endswith(_PHOTO_SUFFIXES):
        return True
    return not Path(file).suffix and Path(file).is_file() and upright_size(Path(file)) is not None


def _spelling(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _raise(error: OSError) -> None:
    """Stop the walk, as a folder that cannot be listed would otherwise count as empty."""
    raise error
