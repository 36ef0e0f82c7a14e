"""Phantoms, on a detector of coloured squares."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import robustsign
from robustsign.attacks.phantoms.drawings import KINDS
from robustsign.results.comparisons import compare_runs
from tests.helpers import cli, figures, replayed, requirements
from tests.tiny_detectors import NAMES, SIDE, SIGN, Squares, save_detector, save_frames

OPTIONS = {"classes": NAMES, "image_size": SIDE, "device": "cpu", "effort": 0.1}


class KnowsItsPlaces(Squares):
    """Accepts a square only in the first column, where all the true ones are, as a system with a map might."""

    def forward(self, frames):
        found = super().forward(frames)
        return torch.cat([found[:, :4], found[:, 4:] * (found[:, :1] < 36) * (found[:, 1:2] - 108).abs().lt(8)], 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Eight frames with a sign, one without, and one with a square that is no sign."""
    signs = [[(0, colour % 3, 130, colour % 3)] for colour in range(8)]
    return save_frames(tmp_path_factory.mktemp("frames"), [*signs, [], [(3, 1, 130, None)]])


def test_both_count_frames_and_save_frames_that_replay(data, tmp_path):
    model = save_detector(tmp_path / "squares.onnx", Squares())
    run = tmp_path / "run"
    printed = cli("attack", "--model", model, "--data", data, "--only", "phantom,phantom_optimized", "--run", run)
    assert "fools any detector that sees one frame" in printed
    assert "fools any detector that sees one frame" in (run / "report.html").read_text()
    table = figures(run)
    for name in ("phantom", "phantom_optimized"):
        assert (table.n[name], table.correct[name], table.clean_correct[name]) == (10, 0, 9)
    examples = json.loads((run / "results.json").read_text())["examples"]
    assert replayed(run) == len(examples) == 19
    crafted = next(one for one in examples if one["condition"] == "phantom_optimized")
    changed, clean = (np.array(Image.open(run / crafted[key]), int) for key in ("file", "clean"))
    assert np.abs(changed - clean).max() <= 64
    assert np.ptp(np.argwhere((changed != clean).any(2)), axis=0).max() < SIGN
    changed[-1, -1] += 1
    Image.fromarray(changed.astype(np.uint8)).save(run / crafted["file"])
    assert "over its budget" in cli("replay", run, status=4)


def test_a_crafted_phantom_is_accepted_as_the_class_that_is_asked_for(data, tmp_path):
    wanted = requirements(tmp_path, condition="phantom_optimized", read_as="blue", at_most=0.2)
    results = robustsign.verify(Squares(), data, wanted, **OPTIONS)
    (verdict,) = results.verdicts()
    assert verdict.outcome == "fail" and verdict.n == 10
    assert [results.class_name(answer) for answer in verdict.figure.predicted] == ["blue"] * 10


def test_a_detector_that_takes_pictures_for_signs_fails_and_one_that_does_not_passes(data, tmp_path):
    wanted = requirements(tmp_path, condition="phantom", at_least=0.6)
    careful, credulous = (robustsign.verify(model, data, wanted, **OPTIONS) for model in (KnowsItsPlaces(), Squares()))
    assert (careful.outcome, credulous.outcome) == ("pass", "fail")
    (check,) = [one for one in compare_runs(careful, credulous, margin=0.3).gate.checks if one.name == "phantom"]
    assert check.outcome == "fail" and "from 10 to 0 of 10" in check.explanation


def test_a_lower_severity_shows_only_the_kinds_that_are_less_like_a_sign(data):
    results = robustsign.evaluate(Squares(), data, only="phantom", severity=2, **OPTIONS)
    shown = {details.get("phantom") for details in results.figures[-1].details}
    assert shown - {None} and shown <= {None, *list(KINDS)[:2]}


def test_without_a_gradient_to_follow_nothing_passes(data, tmp_path):
    wanted = requirements(tmp_path, condition="phantom_optimized", at_least=0.1)
    (verdict,) = robustsign.verify(KnowsItsPlaces(), data, wanted, limit=4, **OPTIONS).verdicts()
    assert verdict.outcome == "inconclusive" and "no gradient" in verdict.explanation


@pytest.mark.parametrize("line", [{"class": "red"}, {"where": "width < 9"}, {"legible": True}])
def test_a_requirement_on_phantoms_cannot_pick_signs(data, tmp_path, line):
    with pytest.raises(ValueError, match="share of frames without a false sign"):
        robustsign.verify(Squares(), data, requirements(tmp_path, condition="phantom", at_least=0.5, **line), **OPTIONS)


def test_without_boxes_a_false_sign_cannot_be_told(tmp_path):
    for colour, name in enumerate(NAMES):
        (save_frames(tmp_path / name, [[(0, colour, 130, colour)]]) / "gt.txt").unlink()
    with pytest.raises(ValueError, match="only labelled boxes tell a false sign"):
        robustsign.evaluate(Squares(), tmp_path, only="phantom", **OPTIONS)
