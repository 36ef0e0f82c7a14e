"""A user's model or threat cannot end a command as a pass, spoil other figures, or leave a stale outcome."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import robustsign
from robustsign.core.errors import RunError
from robustsign.core.storage import file_digest
from tests.helpers import ColourModel, cli, colour_pixels, figures, requirements, save_onnx
from tests.tiny_detectors import NAMES, Squares, save_detector, save_frames

LABELS = np.arange(30) % 3
DATA = colour_pixels(LABELS, (8, 8)), LABELS
FILES = "--model", "m.onnx", "--data", "d.npz", "--run", "run"
ATTACK = """
import robustsign
from pathlib import Path
class Mine(robustsign.Threat):
    about = robustsign.Description("Mine", "A change of {{n}} rows.", unit="rows")
    severity = {rows}
    def allows(self, change, regions):
        return change.any((1, 3)).sum(1) <= self.severity
    def search(self, trial, tools):
        rows = trial.survivors()
        {search}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", images=DATA[0], labels=LABELS)
    save_onnx(ColourModel(), "m.onnx", torch.zeros(1, 3, 8, 8))


@pytest.mark.parametrize("ending", ["sys.exit()", "sys.exit(0)", "sys.exit(3)", "raise GeneratorExit"])
@pytest.mark.parametrize("place", ["threat", "forward", "import"])
def test_only_a_written_verdict_gives_exit_0(place, ending):
    module = f"class Model(torch.nn.Module):\n  def forward(self, x): {ending}\ndef load(): return Model()"
    code = {"threat": f"def load(x): {ending}", "forward": module, "import": ending}[place]
    Path("mine.py").write_text(f"import sys, torch\n{code}")
    is_threat = place == "threat"
    flags = (*FILES, "--threat", "mine.py:load") if is_threat else ("--model", "mine.py:load", *FILES[2:])
    wanted = requirements(Path(), condition="load" if is_threat else "clean", at_least=0.5)
    assert "Error:" in cli(
        "verify", *flags, "--require", wanted, status=2 if place == "import" and "exit" in ending else 4
    )


def test_an_exit_that_no_handler_sees_is_a_failure_too():
    Path("mine.py").write_text("import os\ndef leave(x): os._exit(0)")
    command = [sys.executable, "-m", "robustsign", "attack", *FILES, "--only", "leave", "--threat", "mine.py:leave"]
    assert subprocess.run(command, capture_output=True).returncode == 4


def test_an_exit_does_not_end_the_calling_program():
    with pytest.raises(RunError, match="ended the program"):
        robustsign.evaluate(lambda images: sys.exit(), DATA, only="clean")


def test_an_attack_that_reads_a_file_only_while_it_searches_is_not_reused():
    search = "trial.submit(rows, trial.batch.images[rows].roll(int(Path('turn.txt').read_text()), 1) * 0.9, 'mine')"
    Path("mine.py").write_text(ATTACK.format(rows=8, search=search))
    for turn, correct in (("0", 30), ("1", 0)):
        Path("turn.txt").write_text(turn)
        cli("attack", *FILES, "--only", "mine", "--threat", "mine.py:Mine")
        assert figures("run").correct.Mine == correct


def test_a_model_that_reads_a_file_now_and_then_is_not_reused():
    """The descriptor is opened as a C library would open it, out of Python's sight."""
    Path("mine.py").write_text(
        "import ctypes, os\n"
        "def load():\n"
        "    def scores(x):\n"
        "        file = ctypes.CDLL(None).open(b'turn.txt', 0)\n"
        "        turn = int(os.read(file, 1))\n"
        "        os.close(file)\n"
        "        dim = x.std((1, 2, 3))[:, None] < 0.15\n"
        "        means = x.mean((2, 3))\n"
        "        return means * ~dim + means[:, [turn, (turn + 1) % 3, (turn + 2) % 3]] * dim\n"
        "    return scores\n"
    )
    found = []
    for turn, run in (("0", "run"), ("1", "run"), ("1", "fresh")):
        Path("turn.txt").write_text(turn)
        cli("attack", "--model", "mine.py:load", "--data", "d.npz", "--only", "fog", "--run", run)
        found.append(figures(run).correct.fog)
    assert found[0] > found[1] == found[2]


@pytest.mark.parametrize(
    "spoil", ["trial.batch.images[:] = 0", "trial.batch.images.numpy()[:] = 0", "trial.batch.images.data.zero_()"]
)
def test_an_attack_that_paints_on_the_clean_images_is_stopped_and_spoils_nothing(spoil):
    search = f"{spoil}; trial.submit(rows, trial.batch.images[rows], 'mine')"
    Path("mine.py").write_text(ATTACK.format(rows=2, search=search))
    printed = cli("attack", *FILES, "--only", "mine,contrast", "--threat", "mine.py:Mine", status=(2, 4))
    assert "exceeded its budget" in printed
    cli("attack", *FILES, "--only", "contrast")
    assert figures("run").correct.tolist() == [30, 30]


def test_a_function_that_works_in_place_spoils_nothing():
    def blacken(images):
        images[:] = 0
        return images

    results = robustsign.evaluate(ColourModel(), DATA, only="blacken,contrast,pgd_linf", threat=blacken)
    assert results.to_frame().set_index("condition").correct.to_dict() == {
        "clean": 30,
        "contrast": 30,
        "pgd_linf": 30,
        "blacken": 10,
    }


def test_two_threats_of_one_name_are_refused():
    def dimmed_by(factor):
        def dim(images):
            return images * factor

        return dim

    with pytest.raises(ValueError, match="dim"):
        robustsign.evaluate(ColourModel(), DATA, only="clean", threat=[dimmed_by(1), dimmed_by(0)])


def test_the_report_has_the_hash_of_each_part_and_claims_no_more():
    frames = save_frames(Path("frames"), [[(0, 0, 100, 0)]])
    finder = save_detector(Path("finder.onnx"), Squares("one-class"), ["sign"])
    Path("names.txt").write_text("\n".join(NAMES))
    parts = "--model", finder, "--classifier", "m.onnx", "--classes", "names.txt"
    cli("attack", *parts, "--data", frames, "--only", "clean", "--run", "two")
    for report in ("two/report.html", "two/report.md"):
        assert all(file_digest(Path(file)) in Path(report).read_text() for file in (finder, "m.onnx"))

    Path("service.py").write_text("def load(): return lambda x: x.mean((2, 3))")
    cli("attack", "--model", "service.py:load", *FILES[2:], "--only", "clean")
    (line,) = (
        line for line in Path("run/report.md").read_text().splitlines() if file_digest(Path("service.py")) in line
    )
    assert "that file alone" in line
