"""Proofs by trying every picture, against brute force in exact fractions."""

from fractions import Fraction
from math import floor

import numpy as np
import pytest
import torch

import robustsign
from robustsign.attacks.batch import Batch
from robustsign.attacks.certificates.enumeration import Gain, Haze
from robustsign.attacks.pixels import to_bytes, to_floats
from tests.helpers import own_answers, random_pixels, replayed, requirements, small_cnn

OPTIONS = {"device": "cpu"}


def by_brute_force(levels, percent, is_haze):
    """Every picture at and between all fractions that could be a break point, with halves rounded both ways."""
    slopes = [255 - level if is_haze else level for level in levels]
    lowest, highest = Fraction(0 if is_haze else -percent, 100), Fraction(percent, 100)
    points = {Fraction(step, 2 * slope) for slope in slopes if slope for step in range(-510, 511)}
    points = sorted({point for point in points if lowest < point < highest} | {lowest, highest})
    found = set()
    for t in (*points, *((a + b) / 2 for a, b in zip(points, points[1:], strict=False))):  # noqa: RUF007
        exact = [level + t * slope for level, slope in zip(levels, slopes, strict=True)]
        for rounded in (round, lambda value: floor(value + Fraction(1, 2))):
            found.add(tuple(min(255, rounded(value)) for value in exact))
    return found


@pytest.mark.parametrize("family", [Gain, Haze])
@pytest.mark.parametrize("seed", range(4))
def test_a_tone_tries_exactly_the_pictures_that_its_budget_reaches(family, seed):
    rng = np.random.default_rng(seed)
    pixels = rng.choice([0, 255, 100, 50, 150, *rng.integers(0, 256, 5)], (1, 2, 2, 3)).astype(np.uint8)
    percent = int(rng.integers(1, 45))
    sign = Batch(to_floats(pixels), torch.zeros(1).long(), [0])
    made = family(percent).applied(sign, torch.from_numpy(family(percent).changes(sign)))
    tried = [tuple(picture.ravel().tolist()) for picture in to_bytes(made)]
    assert len(set(tried)) == len(tried)
    assert set(tried) == by_brute_force(pixels.ravel().tolist(), percent, family is Haze)


def test_the_proven_images_are_those_that_no_change_in_a_fine_scan_breaks(tmp_path):
    model, pixels = small_cnn(), random_pixels(12)
    labels = own_answers(model, pixels)
    results = robustsign.evaluate(model, (pixels, labels), "proofs", severity=10, **OPTIONS)
    shares = np.linspace(0, 0.1, 400)
    padded = np.pad(pixels, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    scans = {
        "exposure": [pixels * (1 + t) for t in (*shares, *-shares)],
        "haze": [pixels + t * (255 - pixels) for t in shares],
        "shift": [padded[:, top : top + 12, left : left + 12] for top in range(3) for left in range(3)],
    }
    for name, scan in scans.items():
        stand = np.all([own_answers(model, one.round().clip(0, 255).astype(np.uint8)) == labels for one in scan], 0)
        (figure,) = results.headline()[name].values()
        assert figure.is_exact and figure.correct_on(np.arange(12)).tolist() == stand.tolist()
    assert 0 < results.headline()["exposure"][results.models[0]].correct.sum() < 12


def one_bad_level(images):
    """A black box that errs on a single picture in a thousand, which a scan in steps would miss."""
    levels = (255 * images).round()
    is_bad = (levels[:, 0, 0, 0] == 211) & (levels[:, 1, 0, 0] == 209)
    return np.stack([~is_bad, is_bad], 1).astype(np.float32)


def test_a_black_box_is_proven_or_fails_on_its_one_bad_picture(tmp_path):
    pixels = np.tile(np.array([200, 199, 7], np.uint8), (12, 4, 4, 1))
    pixels[:, 3, 3, 2] = range(12)
    lines = [{"condition": "exposure", "severity": percent, "at_least": 0.7} for percent in (5, 6)]
    wanted = requirements(tmp_path, *lines)
    results = robustsign.verify(one_bad_level, (pixels, np.zeros(12, int)), wanted, **OPTIONS)
    assert [verdict.wording for verdict in results.verdicts()] == ["proven", "fail"]
    results.save(tmp_path / "run")
    (tmp_path / "m.py").write_text(f"from {__name__} import one_bad_level\ndef load(): return one_bad_level")
    assert replayed(tmp_path / "run", "--model", f"{tmp_path}/m.py:load") == 12


def test_a_model_that_answers_at_random_gets_no_proof(tmp_path):
    rng = np.random.default_rng(0)

    def jittery(images):
        return rng.random((len(images), 2)).astype(np.float32) + np.float32([5, 0])

    wanted = requirements(tmp_path, condition="haze", severity=2, at_least=0.5)
    (verdict,) = robustsign.verify(jittery, (random_pixels(12), np.zeros(12, int)), wanted, **OPTIONS).verdicts()
    assert verdict.outcome == "inconclusive" and "in two ways" in verdict.explanation
