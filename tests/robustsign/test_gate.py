"""`report OLD NEW --fail-if-worse` on the command line. tests/defects holds what it must never pass."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from scipy import stats
from torch import nn

from robustsign.results.files import load_results
from robustsign.results.losses import BOUND_TAIL, Loss
from robustsign.threats.corruptions import BenchmarkCorruption
from tests.helpers import ColourModel, cli, colour_pixels, figures, junit_cases, save_onnx
from tests.tiny_detectors import Squares, save_detector, save_frames

DOCS = (Path(__file__).parents[2] / "docs/requirements.md").read_text(encoding="utf-8")
LABELS = np.append(np.arange(396) % 2, [2] * 4)  # blue is rare


class Shifted(ColourModel):
    def __init__(self, bias):
        super().__init__()
        self.bias = torch.tensor(bias)

    def forward(self, images):
        return super().forward(images) + self.bias


class HalfPrecision(nn.Module):
    def forward(self, images):
        return (10 * images.half().mean((2, 3))).float()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", images=colour_pixels(LABELS, (8, 8)), labels=LABELS)


def attack(run, *flags, bias=(0.0, 0, 0)):
    model = save_onnx(Shifted(bias), f"{run}.onnx", torch.zeros(1, 3, 8, 8))
    cli("attack", "--model", model, "--data", "d.npz", "--run", run, *(flags or ("--only", "contrast")))


def gate(*flags, status):
    return cli("report", "old", "new", "--fail-if-worse", *flags, status=status)


def test_a_pass_says_what_it_could_have_missed():
    attack("old"), attack("new")
    printed = gate("--margin", "2%", status=0)
    unseen = np.ceil(1000 * (1 - BOUND_TAIL ** (1 / len(LABELS)))) / 10
    for text in (printed, Path("new/junit.xml").read_text(), Path("new/report.md").read_text(encoding="utf-8")):
        assert f"One of up to {unseen:g} points could have been missed" in text
        assert "too few signs to tell a loss of their own: 2." in text
        assert "false alarms" not in text


def test_a_detectors_pass_says_that_it_counts_the_frames_with_more_false_alarms():
    save_frames(Path("frames"), [[(0, label, 90, label)] for label in range(3)])
    save_detector(Path("detector.onnx"), Squares("v8"))
    for run in ("old", "new"):
        cli("attack", "--model", "detector.onnx", "--data", "frames", "--run", run, "--only", "clean")
    printed = gate("--margin", 0.99, status=0)
    for text in (printed, Path("new/junit.xml").read_text(), Path("new/report.md").read_text(encoding="utf-8")):
        assert "For false alarms, this is about the share of frames with more of them" in text


def test_a_rare_class_that_is_lost_is_inconclusive_though_the_whole_holds():
    attack("old"), attack("new", bias=(0.0, 0, -99))
    assert "2, from 4 to 0 of 4 images right" in gate("--margin", 0.05, status=3)


@pytest.mark.parametrize("conditions", ["contrast", "contrast,fog,snow,brightness,pixelate,frost,zoom_blur"])
def test_a_lost_class_fails_among_any_number_of_conditions(conditions):
    attack("old", "--only", conditions), attack("new", "--only", conditions, bias=(0.0, -99, 0))
    assert "1, from 198 to 0 of 198 images right" in gate(status=1)


@pytest.mark.parametrize(("old", "new"), [("contrast,fog", "contrast"), ("contrast", "contrast,fog")])
def test_a_condition_of_one_run_alone_is_inconclusive(old, new):
    attack("old", "--only", old), attack("new", "--only", new)
    assert "fog. It could not be compared" in gate(status=3)
    assert sorted(tag for tag, _ in junit_cases(Path("new")).values()) == ["error", "system-out", "system-out"]


@pytest.mark.parametrize("sample", ["--limit", "--corruption-images"])
def test_the_printed_commands_settle_it_and_reuse_what_is_stored(sample, monkeypatch):
    attack("old", "--only", "contrast", sample, 50), attack("new", "--only", "contrast", sample, 50)
    commands = re.findall(r"^  robustsign (.*)", gate(status=3), re.MULTILINE)
    corrupted, apply = [], BenchmarkCorruption.apply
    monkeypatch.setattr(
        BenchmarkCorruption, "apply", lambda self, batch: corrupted.extend(batch.ids) or apply(self, batch)
    )
    first_50 = set(load_results(Path("old")).figures[1].images.tolist())
    printed = [cli(*shlex.split(command)) for command in commands]
    assert len(commands) == 3 and "PASS" in printed[-1] and 160 <= figures("new").n.contrast < len(LABELS)
    assert len(first_50.intersection(corrupted)) < 10  # a few are drawn again for the report's pictures


def test_the_printed_commands_do_not_test_a_replaced_model_as_the_old_one():
    attack("old", "--only", "contrast", "--limit", 50), attack("new", "--only", "contrast", "--limit", 50)
    assert "OLD_MODEL" not in gate(status=3)
    save_onnx(Shifted((0.0, -99, 0)), "old.onnx", torch.zeros(1, 3, 8, 8))
    printed = gate(status=3)
    assert "attack --model OLD_MODEL" in printed and "Put its file in place of OLD_MODEL" in printed


@pytest.mark.parametrize("flags", [("--fail-if-worse", "--margin", "2"), ("--margin", "0.02")])
def test_a_margin_that_cannot_be_meant_is_refused(flags):
    attack("old"), attack("new")
    assert "--margin" in cli("report", "old", "new", *flags, status=2)


def test_the_documented_job_passes_an_export_in_half_precision():
    guide = (Path(__file__).parents[2] / "docs/guides/gate.md").read_text(encoding="utf-8")
    commands = [shlex.split(line) for line in re.findall(r"^    - robustsign (.*)", guide, re.MULTILINE)]
    commands = [["d.npz" if word == "photos/" else word for word in command] for command in commands]
    Path("requirements.toml").write_text('[[requirement]]\ncondition = "contrast"\nat_least = 0.9')
    save_onnx(ColourModel(), "model.onnx", torch.zeros(1, 3, 8, 8))
    cli(*commands[1][:-1], "accepted")
    half = onnx.load(save_onnx(HalfPrecision(), "model.onnx", torch.zeros(1, 3, 8, 8)))
    assert any(one.i == onnx.TensorProto.FLOAT16 for node in half.graph.node for one in node.attribute)
    assert [command[0] for command in commands if cli(*command)] == ["verify", "attack", "report"]


def would_pass(signs, margin, changed):
    """With that share of the answers changed, as many for the better as for the worse."""
    each_way = round(signs * changed / 2)
    differences = np.repeat([1, -1, 0], [each_way, each_way, signs - 2 * each_way])
    return Loss(differences, np.arange(signs)).bound() <= margin


def test_the_documented_power():
    rows = re.findall(r"^\| (\d+) points? \| ([\d,]+) \| ([\d,]+) \| ([\d,]+) \|", DOCS, re.MULTILINE)
    assert len(rows) == 4
    for points, *counts in ([int(cell.replace(",", "")) for cell in row] for row in rows):
        margin = points / 100
        assert stats.binom.cdf(0, counts[0], margin) <= BOUND_TAIL < stats.binom.cdf(0, counts[0] - 1, margin)
        for signs, changed in zip(counts, (0, 0.02, 0.1), strict=True):
            assert would_pass(signs, margin, changed) and not would_pass(int(0.7 * signs), margin, changed)
