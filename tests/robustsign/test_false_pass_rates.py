"""With the truth on the threshold or the margin, at most 5% of samples pass. Outcomes are drawn, and then judged."""

from dataclasses import replace

import numpy as np
import pytest

import robustsign
from robustsign.results.comparisons import compare_runs
from robustsign.results.losses import Loss
from robustsign.results.requirements import Requirement
from robustsign.results.results import MISSED
from robustsign.results.verdicts import judge
from tests.defects.signs import NAMES, Reader, save_sign
from tests.tiny_detectors import Squares, save_detector, save_frames

SIGNS, FRAMES, DRAWS = 120, 4, 400
# How alike the frames of one sign are: not at all, in part, or so much that failures come in whole bursts.
CORRELATIONS = (0, 0.5, 1)


def failures(rng, rate, correlation, signs=SIGNS, frames=FRAMES):
    """signs × frames booleans. A frame takes its sign's outcome or draws its own."""
    of_sign, own = rng.random((signs, 1)) < rate, rng.random((signs, frames)) < rate
    return np.where(rng.random((signs, frames)) < np.sqrt(correlation), of_sign, own)


def with_failures(results, failed, answer=1):
    """`failed` is in the order of the files."""
    (figure,) = results.figures
    wrong = failed.ravel()[figure.images]
    return replace(results, figures=[replace(figure, correct=~wrong, predicted=np.where(wrong, answer, 0))])


def share_that_passes(draw, **line):
    requirement, rng = Requirement.model_validate({"condition": "clean", **line}), np.random.default_rng(0)
    return np.mean([judge(draw(rng), [requirement])[0].outcome == "pass" for _ in range(DRAWS)])


@pytest.fixture(scope="module")
def tracks(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tracks"), np.random.default_rng(0)
    for track, frame in np.ndindex(SIGNS, FRAMES):
        save_sign(folder / f"red/{track:05}_{frame:05}.png", 0, rng, side=8 + track % 2)
    return lambda **options: robustsign.evaluate(Reader(), folder, only="clean", classes=NAMES, image_size=8, **options)


@pytest.fixture(scope="module")
def detected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    frames = save_frames(folder / "frames", [[(column, 0, 100, 0) for column in range(FRAMES)]] * SIGNS)
    return robustsign.evaluate(save_detector(folder / "d.onnx", Squares()), frames, only="clean")


@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize(
    "line",
    [
        {"at_least": 0.9},
        {"at_least": 0.9, "class": "red", "where": "width > 8"},
        {"at_most": 0.1, "read_as": "green"},
    ],
    ids=["accuracy", "slice", "confusion"],
)
def test_requirements_on_images(tracks, line, correlation):
    results = tracks()
    assert share_that_passes(lambda rng: with_failures(results, failures(rng, 0.1, correlation)), **line) <= 0.05


def test_a_model_well_above_the_threshold_does_pass(tracks):
    results = tracks()
    assert share_that_passes(lambda rng: with_failures(results, failures(rng, 0.02, 0.5)), at_least=0.9) > 0.9


def test_requirements_on_approaches(tracks):
    results = tracks(decision="last")
    assert share_that_passes(lambda rng: with_failures(results, failures(rng, 0.1, 0.5)), at_least=0.9) <= 0.05


@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize(("count", "answer"), [("missed", MISSED), ("misread", 1)])
def test_requirements_on_a_detectors_signs(detected, count, answer, correlation):
    def draw(rng):
        return with_failures(detected, failures(rng, 0.1, correlation), answer)

    assert share_that_passes(draw, count=count, at_most=0.1) <= 0.05


def with_false_alarms(results, counts, frames_per_scene):
    (figure,) = results.figures
    groups = (np.arange(SIGNS) // frames_per_scene).tolist()
    frames = replace(figure.frames, false_alarms=counts.tolist(), groups=groups)
    return replace(results, figures=[replace(figure, frames=frames)])


@pytest.mark.parametrize("frames_per_scene", [1, 3])
@pytest.mark.parametrize("burst", [1, 20])
@pytest.mark.parametrize("limit", [0.1, 1.5])
def test_a_pass_on_false_alarms_holds_for_what_it_is_about(detected, limit, burst, frames_per_scene):
    """It is about the frames with any, or their first few, as a burst can always be rarer and larger."""
    cap = int(limit) + 1

    def draw(rng):
        scenes = rng.random(SIGNS // frames_per_scene) < limit / cap
        return with_false_alarms(detected, cap * burst * scenes.repeat(frames_per_scene), frames_per_scene)

    assert share_that_passes(draw, count="false_alarms", at_most=limit) <= 0.05


def test_a_pass_on_false_alarms_says_what_it_is_about(detected):
    (verdict,) = judge(detected, [Requirement(condition="clean", count="false_alarms", at_most=0.2)])
    assert verdict.outcome == "pass" and "the share of frames with any false alarm" in verdict.explanation


@pytest.mark.parametrize("correlation", CORRELATIONS)
@pytest.mark.parametrize("gains", [0, 0.03, 0.15])
@pytest.mark.parametrize(("margin", "signs"), [(0.02, 200), (0.02, 1000), (0.05, 70), (0.05, 300)])
def test_the_gates_bound(margin, signs, gains, correlation):
    rng, groups, passes = np.random.default_rng(0), np.arange(signs).repeat(FRAMES), 0
    for _ in range(1000):
        changes = failures(rng, margin + 2 * gains, correlation, signs)
        is_gain = failures(rng, gains / (margin + 2 * gains), correlation, signs)
        passes += Loss((changes * np.where(is_gain, -1, 1)).ravel(), groups).bound() <= margin
    assert passes <= 50


@pytest.mark.parametrize(("correlation", "decision"), [(0, None), (0.5, None), (1, None), (1, "majority")])
def test_the_whole_gate(tracks, correlation, decision):
    old, rng = tracks(decision=decision), np.random.default_rng(0)
    worse = (with_failures(old, failures(rng, 0.05, correlation)) for _ in range(100))
    assert sum(compare_runs(old, new, margin=0.05).gate.outcome == "pass" for new in worse) <= 5


def test_the_gate_on_bursts_of_false_alarms(detected):
    rng = np.random.default_rng(0)
    worse = (with_false_alarms(detected, 20 * (rng.random(SIGNS) < 0.05), 1) for _ in range(100))
    assert sum(compare_runs(detected, new, margin=0.05).gate.outcome == "pass" for new in worse) <= 5
    assert compare_runs(detected, detected, margin=0.05).gate.outcome == "pass"
