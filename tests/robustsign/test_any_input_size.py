"""The same weights get the same figures at any input size."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import robustsign
from tests.helpers import ColourModel, save_onnx
from tests.tiny_detectors import NAMES, Squares, save_detector, save_frames

SIDES = (32, 64, 96, 224)


class Pooled(nn.Module):
    """Reads 32×32 averages of whatever it is given, by their likeness to each class's pattern."""

    def __init__(self, patterns):
        super().__init__()
        self.patterns = torch.from_numpy(patterns - patterns.mean((1, 2, 3), keepdims=True)).float().flatten(1)

    def forward(self, images):
        pooled = functional.avg_pool2d(images, images.shape[-1] // 32)
        return pooled.permute(0, 2, 3, 1).flatten(1) @ self.patterns.T


@pytest.fixture(scope="module")
def at_each_size():
    """Faint and fine patterns, so that blur and grain decide. Nearest neighbours keep the clean inputs equal."""
    rng, labels = np.random.default_rng(0), np.arange(200) % 10
    patterns = rng.normal(size=(10, 32, 32, 3))
    contrasts = rng.uniform(0.3, 6, (len(labels), 1, 1, 1))
    pixels = (128 + contrasts * patterns[labels] + rng.normal(0, 4, (len(labels), 32, 32, 3))).round().astype(np.uint8)

    def accuracies(only, **options):
        models = {
            str(side): robustsign.load_model(Pooled(patterns), image_size=side, resize="nearest") for side in SIDES
        }
        table = robustsign.evaluate(models, (pixels, labels), only=only, **options).to_frame()
        return table.pivot(index="condition", columns="model", values="accuracy").drop("clean")

    return accuracies


def test_under_each_corruption(at_each_size):
    found = at_each_size("gaussian_noise,shot_noise,impulse_noise,defocus_blur,glass_blur,motion_blur,pixelate")
    assert (found.max(axis=1) - found.min(axis=1)).max() <= 0.03
    assert ((found["32"] > 0.1) & (found["32"] < 0.97)).sum() >= 4


def test_under_l2(at_each_size):
    (found,) = at_each_size("l2_worst", limit=40, effort=0.1).values
    assert np.ptp(found) <= 0.03 and 0.1 < found[0] < 0.9


def test_a_classifier_behind_a_finder_does_not_weaken_a_frames_corruptions(tmp_path):
    """The frames are three times the finder's size, and the classifier cuts its signs from those."""
    frames = save_frames(tmp_path / "frames", [[(column, 0, 82 + n, 0) for column in range(5)] for n in range(12)], 3)
    finder = save_detector(tmp_path / "finder.onnx", Squares("one-class"), ["sign"])
    reader = save_onnx(ColourModel(), tmp_path / "reader.onnx", torch.zeros(1, 3, 8, 8))
    only = "defocus_blur,glass_blur,impulse_noise"
    alone = robustsign.evaluate(finder, frames, only=only).to_frame().missed
    both = robustsign.evaluate(finder, frames, only=only, classifier=str(reader), classes=NAMES).to_frame().missed
    assert alone[1:].min() > 0 and (alone - both).abs().max() <= 6  # of 60 that are all near the threshold
