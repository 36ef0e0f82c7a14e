"""The standard sets of disentanglement research, from their published files. Images stay on disk as bytes."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from pickle import UnpicklingError
from tempfile import TemporaryFile
from zipfile import BadZipFile, ZipFile, is_zipfile
from zlib import error as CompressionError

import numpy as np
from PIL import Image, ImageOps

from robustsign.classifiers.formats.errors import first_line
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.core.progress import progress
from robustsign.core.text import read_text
from robustsign.data import sprites
from robustsign.data.arrays import MAX_UNPACKED_BYTES, mapped_member
from robustsign.data.dataset import SPLITS, Dataset
from robustsign.data.factored import from_factors
from robustsign.data.photos import open_photo

_SHAPES3D = ("floor_hue", "wall_hue", "object_hue", "scale", "shape", "orientation")
_TEAPOTS = ("azimuth", "elevation", "red", "green", "blue")
_FACES = ("subject", "azimuth", "elevation", "lighting")
_CHAIR = re.compile(r"image_\d+_p(\d+)_t(\d+)_r\d+")
_SLAB = 5000  # images that are unpacked at a time


def open_benchmark(path: Path) -> Dataset | None:
    """None for anything that is not one of these sets."""
    try:
        if path.is_dir():
            return _chairs(path) or _celeba(path)
        reader = {".npz": _npz, ".h5": _shapes3d, ".hdf5": _shapes3d, ".pth": _faces, ".pt": _faces, ".npy": _faces}
        return reader[path.suffix.lower()](path) if path.suffix.lower() in reader else None
    except (BadZipFile, CompressionError, UnpicklingError, EOFError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} cannot be used as a dataset: {first_line(error)}.") from error


def _npz(path: Path) -> Dataset | None:
    with ZipFile(path) as archive:
        names = set(archive.namelist())
        if {"imgs.npy", "latents_classes.npy"} <= names:
            images, classes = (mapped_member(archive, name) for name in ("imgs.npy", "latents_classes.npy"))
            factors = _named(("colour", *sprites.SIZES), classes, images)
            return from_factors(
                "dSprites", _reader(images, 255), factors, "shape", storage.file_digest(path), sprites.SHAPES
            )
        if {"images.npy", "gts.npy"} <= names:
            images, values = (mapped_member(archive, name) for name in ("images.npy", "gts.npy"))
            factors = {
                name: np.digitize(column, np.histogram_bin_edges(column, 10)[1:-1])
                for name, column in _named(_TEAPOTS, values, images).items()
            }
            return from_factors("Teapots", _reader(images), factors, "azimuth", storage.file_digest(path))
    return None


def _shapes3d(path: Path) -> Dataset:
    import h5py

    if not h5py.is_hdf5(path):
        raise InputError("it is not an HDF5 file")
    with h5py.File(path) as file:
        images = file["images"]
        factors = _named(_SHAPES3D, file["labels"][:], images)
        # The published file is compressed in chunks of thousands of images, which rules out reading one.
        step = max(_SLAB, images.chunks[0] if images.chunks else 0)
        unpacked = _on_disk((images[start : start + step] for start in range(0, len(images), step)), images.shape)
    return from_factors("3dShapes", _reader(unpacked), factors, "shape", storage.file_digest(path))


def _faces(path: Path) -> Dataset:
    import torch

    if path.suffix.lower() == ".npy":
        grid = np.load(path, mmap_mode="r")
    else:  # this mode reads tensors alone, and runs no code from the file
        grid = torch.load(path, "cpu", weights_only=True, mmap=is_zipfile(path))
    if getattr(grid, "ndim", 0) != 6:
        raise InputError("3D-Face is one tensor of subjects × azimuths × elevations × lightings × height × width")
    images = np.asarray(grid).reshape(-1, *grid.shape[4:])
    factors = _named(_FACES, np.indices(grid.shape[:4]).reshape(4, -1).T, images)
    return from_factors("3D-Face", _reader(images), factors, "subject", storage.file_digest(path))


def _chairs(folder: Path) -> Dataset | None:
    root = folder / "rendered_chairs" if (folder / "rendered_chairs").is_dir() else folder
    views = {path: view for path in sorted(root.glob("*/renders/image_*")) if (view := _CHAIR.fullmatch(path.stem))}
    if not views:
        return None
    paths = list(views)
    values = np.array([(path.parts[-3], *view.groups()) for path, view in views.items()])
    factors = dict(zip(("style", "elevation", "azimuth"), values.T, strict=True))
    digest = storage.digest([(path.relative_to(root), path.stat().st_size) for path in paths])
    return from_factors("3dChairs", lambda index: open_photo(paths[index]), factors, "elevation", digest)


def _celeba(folder: Path) -> Dataset | None:
    """torchvision's layout. Its loader is no use here: it takes nothing but the whole set, by checksum."""
    root = folder / "celeba" if (folder / "celeba").is_dir() else folder
    if not (root / "list_attr_celeba.txt").is_file():
        return None
    _, header, *rows = (line.split() for line in read_text(root / "list_attr_celeba.txt").splitlines() if line.strip())
    files, attributes = [row[0] for row in rows], _named(header, np.array([row[1:] for row in rows]) == "1", rows)

    def column(name: str) -> np.ndarray:
        words = read_text(root / name).split()
        by_file = dict(zip(words[::2], words[1::2], strict=True))
        return np.array([int(by_file[file]) for file in files])

    def read(index: int) -> Image.Image:
        photo = open_photo(root / "img_align_celeba" / files[index])
        return ImageOps.fit(photo, (min(photo.size),) * 2)

    digest = storage.file_digest(root / "list_attr_celeba.txt", root / "list_eval_partition.txt")
    dataset = from_factors("CelebA", read, attributes, "Smiling", digest, ("not_smiling", "smiling"))
    return replace(
        dataset,
        splits=np.array(SPLITS)[column("list_eval_partition.txt")],
        has_splits=True,
        groups=column("identity_CelebA.txt") if (root / "identity_CelebA.txt").is_file() else dataset.groups,
        files=files,
        factors={},
        attributes=dataset.factors,
    )


def _named(names: Sequence[str], table: np.ndarray, images: Sequence[object] | np.ndarray) -> dict[str, np.ndarray]:
    if table.shape != (len(images), len(names)):
        raise InputError(f"it has {len(images)} images, but labels of shape {table.shape} for {len(names)} factors")
    return dict(zip(names, np.array(table).T, strict=True))


def _reader(images: np.ndarray, gain: int = 1) -> Callable[[int], Image.Image]:
    if images.ndim == 4 and images.shape[1] == 3:
        images = images.transpose(0, 2, 3, 1)
    return lambda index: Image.fromarray((images[index] * gain).astype(np.uint8)).convert("RGB")


def _on_disk(slabs: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    if np.prod(shape, dtype=float) > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB")
    with TemporaryFile() as file, progress("Unpacking images", shape[0]) as advance:
        for slab in slabs:
            file.write(slab.astype(np.uint8).tobytes())
            advance(len(slab))
        file.flush()
        return np.memmap(file, np.uint8, "r", 0, shape)
