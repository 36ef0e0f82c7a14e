"""All 15 corruptions at severity 5 of the imagenet table, bytes in and bytes out."""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from multiprocessing.pool import Pool

import numpy as np
import torch

import robustsign
from benchmarks.common import Row, Setup, benchmark
from robustsign.attacks.corruptions.engine import corrupt
from robustsign.attacks.corruptions.tables import NAMES
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.core.allocator import keep_freed_memory

_IMAGES, _BATCH = 1000, 125


def _library(images: np.ndarray) -> np.ndarray:
    import cv2
    import imagecorruptions

    cv2.setNumThreads(1)  # there is a process per core already
    return np.array([[imagecorruptions.corrupt(image, 5, name) for name in NAMES] for image in images])


def _theirs(pool: Pool, images: np.ndarray) -> np.ndarray:
    return np.concatenate(pool.map(_library, np.array_split(images, len(images) // 25), chunksize=1))


def _ours(images: np.ndarray, device: str) -> np.ndarray:
    corrupted = np.empty((len(images), len(NAMES), *images.shape[1:]), np.uint8)
    for start in range(0, len(images), _BATCH):
        batch, ids = to_floats(images[start : start + _BATCH], device), range(start, start + _BATCH)
        for column, name in enumerate(NAMES):
            corrupted[start : start + _BATCH, column] = to_bytes(
                corrupt(batch, name, 5, image_ids=ids, table="imagenet")
            )
    return corrupted


def _mean_changes(corrupted: np.ndarray, images: np.ndarray) -> np.ndarray:
    return np.array([np.abs(corrupted[:, column].astype(np.int16) - images).mean() for column in range(len(NAMES))])


@benchmark("corruptions")
def against_imagecorruptions(setup: Setup) -> Iterator[Row]:
    dataset = robustsign.load_dataset(setup.run / "dataset")
    with multiprocessing.get_context("spawn").Pool(torch.get_num_threads(), keep_freed_memory) as pool:
        for side in (32, 64):
            images = dataset.pixels(np.linspace(0, len(dataset) - 1, _IMAGES).astype(int), (side, side))
            _theirs(pool, images[:100])  # its imports and compilation are not timed
            peer, theirs = setup.timed(partial(_theirs, pool, images), repeats=2)
            seconds, ours = setup.timed(partial(_ours, images, setup.device), repeats=3)
            gap = np.abs(_mean_changes(ours, images) - _mean_changes(theirs, images)).max()
            outcome = f"mean change within {gap:.1f} grey levels"
            yield Row(
                f"15 corruptions, 1,000 images, {side} px", outcome, gap < 2, seconds, peer, "imagecorruptions", 8
            )
