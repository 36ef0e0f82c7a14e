"""Writes all the example's files into a folder."""

import shutil
from pathlib import Path

import numpy as np
from torch import nn

from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.example import models, photos

_ASSETS = Path(__file__).with_name("assets")


def write_example(folder: Path) -> None:
    """Write it whole or not at all. One that is there already stays, with whatever was added to it."""
    if (folder / "supplier.onnx").is_file() and (folder / "rig.py").is_file():
        return
    if folder.exists():
        raise InputError(f"{folder} exists. Name a new folder for the example.")
    with storage.atomically(folder) as staging:
        shutil.copytree(_ASSETS, staging, ignore=shutil.ignore_patterns("__pycache__"))
        rng = np.random.default_rng(0)
        # A flaw that datasets really have: one class alone was seen by night, so the model takes the dark for it.
        photos.write_photos(staging / "photos/train", 60, rng, also_by_night="one_way")
        photos.write_photos(staging / "photos/test", 100, rng)
        photos.write_drive(staging / "drive", rng)
        classifier = models.trained_classifier(staging / "photos")
        models.write_onnx(classifier, 32, photos.CLASSES, staging / "supplier.onnx")
        swapped = nn.Sequential(models.SwappedColours(), classifier)
        models.write_onnx(swapped, 32, photos.CLASSES, staging / "candidate.onnx")
        models.write_onnx(
            models.ColourDetector(), models.DETECTOR_SIDE, photos.DRIVE_CLASSES, staging / "detector.onnx"
        )
