import pytest
import torch

import robustsign
from robustsign.attacks.corruptions.tables import NAMES
from robustsign.attacks.pixels import to_floats
from robustsign.cli.selftest import run_selftest
from tests.helpers import TINY, cli, figures, random_pixels, replayed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU is available")


def test_training_and_attacks_run_and_repeat(tmp_path):
    for name in ("a", "b"):
        cli("run", "--run", tmp_path / name, "--config", TINY, "--device", "cuda")
    assert len(figures(tmp_path / "a")) == 7 * 20 and figures(tmp_path / "a").equals(figures(tmp_path / "b"))
    assert replayed(tmp_path / "a", "--device", "cuda") > 0


def test_attacks_find_the_known_answers():
    assert [case for case in run_selftest("cuda") if not case.passed] == []


@pytest.mark.parametrize("name", NAMES)
def test_corruptions_equal_the_cpus(name):
    images = to_floats(random_pixels(4, 32))
    assert (
        robustsign.corrupt(images.cuda(), name, 3).cpu() - robustsign.corrupt(images, name, 3)
    ).abs().mean() < 0.1 / 255


@pytest.mark.parametrize("setting", ["mixed_precision", "compile"])
def test_speed_settings_still_train(tmp_path, setting):
    (tmp_path / "c.toml").write_text(f"{TINY.read_text()}speed = {{ {setting} = true }}")
    cli("run", "--run", tmp_path, "--config", tmp_path / "c.toml", "--device", "cuda", "--only", "clean")
    assert figures(tmp_path).query("model == 'cnn'").accuracy.clean > 0.25
