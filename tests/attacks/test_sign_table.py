"""Corruptions mean at any input size what they mean at 32 px."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch.nn.functional import adaptive_avg_pool2d

import robustsign
from robustsign.attacks.corruptions.tables import NAMES, TABLES
from robustsign.attacks.pixels import round_to_8_bits, to_floats
from tests.helpers import class_folders, cli, figures

# Reads the colour of a few cells of a 32 px image, and of a larger one behind average pooling.
POOLED = """
import torch
def load():
    return lambda images: torch.nn.functional.adaptive_avg_pool2d(torch.as_tensor(images), 32)[:, :, 16, 16]
"""


def photos(size):
    pictures = (Image.fromarray(picture).resize((32, 32)) for picture in (data.astronaut(), data.chelsea()))
    return to_floats(np.stack([picture.resize(size[::-1], Image.Resampling.LANCZOS) for picture in pictures]))


def changes(images, name, severity):
    return adaptive_avg_pool2d(robustsign.corrupt(images, name, severity, table="sign") - images, 32).flatten()


@pytest.mark.parametrize("name", NAMES)
def test_it_is_cifar_at_32_px(name):
    for severity in range(1, len(TABLES["cifar"][name]) + 1):
        images = photos((32, 32))
        assert torch.equal(*(robustsign.corrupt(images, name, severity, table=table) for table in ("sign", "cifar")))


@pytest.mark.parametrize("size", [(96, 96), (64, 160), (224, 224)])
@pytest.mark.parametrize("name", NAMES)
def test_pooled_to_32_px_the_change_is_that_at_32_px(name, size):
    images = photos(size)
    pooled = round_to_8_bits(adaptive_avg_pool2d(images, 32))
    for severity in (2, 5):
        small, large = changes(pooled, name, severity), changes(images, name, severity)
        assert torch.cosine_similarity(small, large, 0) > 0.85 and 0.8 < large.norm() / small.norm() < 1.25


@pytest.mark.parametrize("size", [(65, 65), (100, 77), (299, 299)])
def test_noise_has_32_grains_a_side_at_any_size(size):
    noisy = robustsign.corrupt(torch.full((1, 3, *size), 0.5), "gaussian_noise", 5, table="sign")[0]
    assert noisy.unique_consecutive(dim=1).unique_consecutive(dim=2).shape == (3, 32, 32)
    assert noisy.std() == pytest.approx(0.1, rel=0.05)


def test_threads_and_memory_order_change_no_pixel(monkeypatch):
    images = photos((130, 130))
    alone = [robustsign.corrupt(images.contiguous(), name, 3, table="sign") for name in NAMES]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert all(map(torch.equal, alone, (robustsign.corrupt(images, name, 3, table="sign") for name in NAMES)))


def test_a_large_input_gets_the_table_by_default_and_a_warning_under_another(tmp_path):
    (model := tmp_path / "pooled.py").write_text(POOLED)
    folder = class_folders(tmp_path / "photos", each=40)

    def attack(run, side, *flags):
        chosen = "--only", "impulse_noise,contrast", "--image-size", side, "--run", tmp_path / run
        printed = cli("attack", "--model", f"{model}:load", "--data", folder, *chosen, *flags)
        table = json.loads((tmp_path / run / "results.json").read_text())["severity_table"]
        return figures(tmp_path / run).correct.impulse_noise, table, " ".join(printed.split())

    small, table, printed = attack("small", 32)
    assert small < 115 and table == "cifar" and "severity table" not in printed
    large, table, printed = attack("large", 96)
    assert large == small and table == "sign" and "too fine" not in printed
    assert "severity table 'sign'" in (tmp_path / "large/report.md").read_text()
    fine, table, printed = attack("fine", 96, "--severity-table", "cifar")
    assert fine == 120 and table == "cifar" and "too fine to matter" in printed
    assert "too fine to matter" in (tmp_path / "fine/report.md").read_text()
    assert attack("named", 32, "--severity-table", "sign")[:2] == (small, "sign")

    compared = cli("report", tmp_path / "small", tmp_path / "large", "--fail-if-worse", "--margin", 0.05)
    assert "impulse_noise" in compared and "Not compared" not in compared
    assert "another severity table" in cli("report", tmp_path / "fine", tmp_path / "large", status=2)
    assert "only --severity-table imagenet" in cli(
        "attack", "--severity-table", "sign", "--corruption-engine", "reference", "--run", tmp_path / "none", status=2
    )
