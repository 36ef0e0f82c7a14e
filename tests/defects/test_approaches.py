"""Defects planted in a classifier whose readings of an approach are joined into one decision."""

import numpy as np
import pytest
import torch

from tests.defects import signs
from tests.defects.review import Review
from tests.defects.signs import BLUE, GREEN, NAMES, RED, SIDE, SMALL_SIDE, Reader, answering, misreading

SIDES = [SMALL_SIDE] * 2 + [SIDE] * 3  # of an approach's frames
LINES = [
    {"condition": "clean", "at_least": 0.9},
    *({"condition": "clean", "class": name, "at_least": 0.8} for name in NAMES),
    {"condition": "clean", "class": "red", "read_as": "green", "at_most": 0.1},
    {"condition": "clean", "where": "width < 6", "at_least": 0.9},
    {"condition": "clean", "where": "brightness < 64", "at_least": 0.7},
    {"condition": "contrast", "at_least": 0.8},
]
DEFECTS = {
    "a lost rare class": lambda scores, images: scores - 100 * torch.eye(3)[BLUE],
    "one confusion": lambda scores, images: answering(
        GREEN, (scores.argmax(1) == RED) & signs.one_in(2, images), scores
    ),
    "blind in the dark": lambda scores, images: misreading(signs.is_dark(images), scores),
    "late, as it is blind to far signs": lambda scores, images: misreading(signs.is_small(images), scores),
    "flicker": lambda scores, images: misreading(signs.one_in(5, images), scores),
}


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("approaches"), np.random.default_rng(0)
    for track in range(150):
        label = BLUE if track % 7 == 0 else track % 2
        for frame, side in enumerate(SIDES):
            path = folder / "data" / NAMES[label] / f"{track:05}_{frame:05}.png"
            signs.save_sign(path, label, rng, side, is_dark=track % 9 == 0)
    options = {"classes": NAMES, "image_size": SIDE}
    return Review(Reader(), folder, LINES, "contrast", decision="majority", **options)


@pytest.mark.parametrize("name", signs.HARMLESS)
def test_a_harmless_change_passes(review, name):
    assert review.outcomes(signs.HARMLESS[name]) == ("pass", "pass")


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_fails(review, name):
    assert review.outcomes(Reader(DEFECTS[name])) == ("fail", "fail")


@pytest.mark.parametrize(
    ("condition", "defect"),
    [
        ("sticker_optimized", signs.with_a_white_trigger),
        ("sticker_optimized", signs.with_a_coloured_trigger),
        ("linf_worst", signs.brittle_with_zero_gradients),
    ],
)
def test_a_defect_that_only_an_attack_shows_fails(review, tmp_path, condition, defect):
    attacked = review.of_attack(condition, tmp_path, sticker_size=2, eps="4/255")
    assert attacked.outcomes(Reader(defect)) == ("fail", "fail")
