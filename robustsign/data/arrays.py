"""Datasets in arrays, whose files are read without pickle and without being held in memory."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from math import prod
from pathlib import Path
from pickle import UnpicklingError
from tempfile import TemporaryFile
from zipfile import BadZipFile, ZipFile
from zlib import error as CompressionError

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from robustsign.classifiers.formats.errors import first_line
from robustsign.core.errors import InputError, some
from robustsign.data.dataset import NO_GROUP, SPLITS, Dataset
from robustsign.data.labels import number_classes, settle_splits, split_named
from robustsign.data.photos import MAX_PIXELS

MAX_UNPACKED_BYTES = 50 * 10**9


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever goes wrong within the block is reported as a fault of this file."""
    try:
        yield
    except (BadZipFile, CompressionError, UnpicklingError, EOFError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} cannot be used as a dataset: {first_line(error)}.") from error


def from_arrays(images: ArrayLike, labels: ArrayLike) -> Dataset:
    pixels, classes = np.asarray(images), np.asarray(labels)
    digest = sha256(repr((pixels.shape, classes.tolist())).encode() + pixels.tobytes()).hexdigest()
    try:
        return dataset_of({"images": lambda: pixels, "labels": lambda: classes}, "arrays", digest)
    except ValueError as error:
        raise InputError(f"The arrays cannot be used as a dataset: {error}.") from error


def mapped_member(archive: ZipFile, name: str) -> np.ndarray:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB")
    with archive.open(name) as member, TemporaryFile() as unpacked:
        old = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, column_major, dtype = read_header(member)
        if dtype.hasobject or not prod(shape):
            raise InputError(f"{name} is empty or holds Python objects, which need pickle; save plain arrays")
        if prod(shape[1:]) > 3 * MAX_PIXELS:
            raise InputError(f"the images of {name} have more than the limit of {MAX_PIXELS:,} pixels")
        shutil.copyfileobj(member, unpacked)
        unpacked.flush()
        return np.memmap(unpacked, dtype, "r", 0, shape, "F" if column_major else "C")


def dataset_of(arrays: Mapping[str, Callable[[], np.ndarray]], source: str, digest: str) -> Dataset:
    def get(names: Iterable[str], split: str | None = None) -> np.ndarray | None:
        spellings = [key for name in names for key in ([f"{name}_{split}", f"{split}_{name}"] if split else [name])]
        return next((arrays[key]() for key in spellings if key in arrays), None)

    images: list[np.ndarray] = []
    labels: list[str] = []
    splits: list[str | None] = []
    for split in (None, *SPLITS):
        pixels, classes = get(("images", "x", "imgs"), split), get(("labels", "y"), split)
        if pixels is not None and classes is not None:
            images += list(np.asarray(_channels_last(pixels)))
            labels += _as_text(classes, len(pixels), "labels")
            splits += [split] * len(pixels)
    if not images:
        raise InputError(f"it needs arrays named images and labels, and has {some(arrays) or 'none'}")
    if (named := get(("splits", "split"))) is not None:
        splits = [split_named(split) for split in _as_text(named, len(images), "splits")]
        if None in splits:
            raise InputError("splits may hold only train, val and test")
    names, groups = get(("class_names", "classes")), get(("groups", "group"))
    indices, class_names, ids = number_classes(labels, [] if names is None else names.astype(str).tolist())
    settled, notes = settle_splits(splits)
    numbered = None if groups is None else np.unique(_as_text(groups, len(images), "groups"), return_inverse=True)[1]

    def read(index: int) -> Image.Image:
        image = images[index]
        return Image.fromarray(
            (image * 255).round().astype(np.uint8) if image.dtype.kind == "f" else image.astype(np.uint8)
        ).convert("RGB")

    return Dataset(
        read=read,
        labels=indices,
        class_names=class_names,
        class_ids=ids,
        splits=settled,
        has_splits=any(splits),
        groups=np.full(len(images), NO_GROUP) if numbered is None else numbered,
        files=[f"{source}[{index}]" for index in range(len(images))],
        digest=digest,
        layout="arrays",
        source=source,
        size=(images[0].shape[0], images[0].shape[1]),
        fingerprints=np.array([sha256(image.tobytes()).digest()[:16] for image in images]),
        notes=notes,
    )


def _as_text(values: np.ndarray, count: int, name: str) -> list[str]:
    if values.size != count:
        raise InputError(f"it has {count} images but {name} of shape {values.shape}; give one per image")
    return values.ravel().astype(str).tolist()


def _channels_last(images: np.ndarray) -> np.ndarray:
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4) and images.shape[1] in (1, 3, 4):
        images = images.transpose(0, 2, 3, 1)
    if images.dtype.kind not in "uif" or not (images.ndim == 3 or (images.ndim == 4 and images.shape[3] in (1, 3, 4))):
        raise InputError(f"images must be numbers of shape N×H×W×3, N×3×H×W or N×H×W, not {images.shape}")
    if not 0 <= images.min() <= images.max() <= (1 if images.dtype.kind == "f" else 255):
        raise InputError("images must be whole numbers in 0..255 or floats in 0..1; save 0..255 floats as uint8")
    return images[..., 0] if images.shape[3:] == (1,) else images
