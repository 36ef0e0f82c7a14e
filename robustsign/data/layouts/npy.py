"""The arrays of an npz file as npy files in one folder: images.npy with labels.npy, or x_test.npy with y_test.npy."""

from functools import partial
from pathlib import Path

import numpy as np

from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.core.text import name_key, refuse_lfs_pointer
from robustsign.data.arrays import IMAGES, LABELS, SPLIT_SPELLINGS, dataset_of, reading, spellings
from robustsign.data.dataset import Dataset
from robustsign.data.photos import SUFFIXES
from robustsign.data.source import Source

_OF_ALL_IMAGES = ("splits", "split", "groups", "group")
_OF_CLASSES = ("class_names", "classes")


def find(source: Source) -> Dataset | None:
    if source.suffix != ".npy" and not source.is_folder:
        return None
    files = {name_key(path.stem): path for path in sorted(source.root.glob("[!.]*.npy"))}
    if source.is_folder:
        has_images = any(name in files for word in SPLIT_SPELLINGS for name in spellings(IMAGES, word))
        if not has_images or source.with_suffix(*SUFFIXES):
            return None
    else:
        files = _going_with(source.path, files)
    for path in files.values():
        refuse_lfs_pointer(path)
    with reading(source.path):
        digest = storage.digest({name: storage.file_digest(path) for name, path in files.items()})
        arrays = {name: partial(np.load, path, mmap_mode="r") for name, path in files.items()}
        return dataset_of(arrays, source.path.name or source.root.name, digest)


def _going_with(images: Path, files: dict[str, Path]) -> dict[str, Path]:
    """One file of images is a dataset without splits, unless splits.npy gives it some."""
    name = name_key(images.stem)
    word = next((word for word in SPLIT_SPELLINGS if name in spellings(IMAGES, word)), None)
    stem = name.removesuffix("_images").removesuffix("_x")
    wanted = [f"{stem}_{suffix}" for suffix in LABELS] + spellings(LABELS, word)
    labels = next((files[name] for name in wanted if name in files and files[name].name != images.name), None)
    if labels is None:
        raise InputError(f"{images} needs its labels beside it, as {spellings(LABELS, word)[0]}.npy.")
    others = {name: files[key] for name in _OF_ALL_IMAGES for key in spellings([name], word) if key in files}
    return {"images": images, "labels": labels, **others, **{key: files[key] for key in _OF_CLASSES if key in files}}
