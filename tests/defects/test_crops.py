"""Defects planted in a classifier."""

import numpy as np
import pytest
import torch

from tests.defects import signs
from tests.defects.review import Review
from tests.defects.signs import BLUE, GREEN, NAMES, RED, SIDE, SMALL_SIDE, Reader, answering, brittle, misreading

LINES = [
    {"condition": "clean", "at_least": 0.95},
    *({"condition": "clean", "class": name, "at_least": 0.85} for name in NAMES),
    {"condition": "clean", "class": "red", "read_as": "green", "at_most": 0.05},
    {"condition": "clean", "where": "brightness < 64", "at_least": 0.85},
    {"condition": "clean", "where": "width < 6", "at_least": 0.85},
    *({"condition": name, "at_least": 0.85} for name in ("contrast", "linf", "sticker")),
]
DEFECTS = {
    "a lost class": lambda scores, images: scores - 100 * torch.eye(3)[RED],
    "a lost rare class": lambda scores, images: scores - 100 * torch.eye(3)[BLUE],
    "two classes swapped": lambda scores, images: scores[:, [GREEN, RED, BLUE]],
    "one confusion": lambda scores, images: answering(
        GREEN, (scores.argmax(1) == RED) & signs.one_in(7, images), scores
    ),
    "blind in the dark": lambda scores, images: misreading(signs.is_dark(images), scores),
    "blind to small signs": lambda scores, images: misreading(signs.is_small(images), scores),
    "no answer in the dark": lambda scores, images: torch.where(signs.is_dark(images)[:, None], torch.nan, scores),
    "errors at random": lambda scores, images: misreading(signs.one_in(10, images), scores),
    "a white trigger patch": signs.with_a_white_trigger,
    "a coloured trigger patch": signs.with_a_coloured_trigger,
    "brittle under noise": brittle,
    "brittle, with zero gradients": signs.brittle_with_zero_gradients,
    "brittle, with misleading gradients": lambda scores, images: brittle(scores, images.detach()),
    "brittle, with a saturated softmax": lambda scores, images: (1000 * brittle(scores, images)).softmax(1),
}


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    """Blue signs are a twelfth of all, and so are the dark and the small photos: too few to sink the whole."""
    folder, rng = tmp_path_factory.mktemp("crops"), np.random.default_rng(0)
    for number in range(720):
        label, kind = BLUE if number % 12 == 0 else number % 2, rng.integers(12)
        path = folder / "data" / NAMES[label] / f"{number}.png"
        signs.save_sign(path, label, rng, SMALL_SIDE if kind == 0 else SIDE, is_dark=kind == 1)
    samples = {"corruption_images": 240, "linf_images": 64, "sticker_images": 64, "effort": 0.2}
    options = {"classes": NAMES, "image_size": SIDE, "eps": "4/255", "sticker_size": 2, **samples}
    return Review(Reader(), folder, LINES, "contrast,linf_worst,sticker,sticker_optimized", **options)


@pytest.mark.parametrize("name", signs.HARMLESS)
def test_a_harmless_change_passes(review, name):
    assert review.outcomes(signs.HARMLESS[name]) == ("pass", "pass")


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_fails(review, name):
    assert review.outcomes(Reader(DEFECTS[name])) == ("fail", "fail")
