"""The parts of the recipe for photos, and the input layer that all our models share."""

import json

import pytest
import torch

import robustsign
from robustsign.classifiers.layers import Normalise, Standardise
from robustsign.training.muon import Muon
from robustsign.training.photo_views import rephotographed
from tests.helpers import class_folders, cli


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (8, 3, 3, 3)])
def test_muon_steps_along_the_gradient_with_its_singular_values_made_alike(shape):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = gradient = torch.randn(shape)
    Muon([{"params": [weight], "is_orthogonal": True}], 1.0).step()
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    step = left.T @ -weight.detach().flatten(1) @ right.T
    assert torch.allclose(step, step.diag().diag(), atol=1e-3) and step.diag().min() > step.diag().max() / 2 > 0


def test_another_photo_of_a_sign_keeps_its_range_even_from_black():
    torch.manual_seed(0)
    varied = rephotographed(torch.cat([torch.rand(6, 3, 9, 14), torch.zeros(2, 3, 9, 14)]))
    assert varied.shape == (8, 3, 9, 14) and 0 <= varied.min() < varied.max() <= 1


def test_every_model_of_a_run_starts_with_the_same_layer(finished_run):
    for folder in (finished_run / "models").iterdir():
        judge = robustsign.load_model(folder, device="cpu").target.judge
        assert any(isinstance(layer, Normalise) for layer in judge.modules()), folder.name


def test_both_hardened_models_train_by_the_recipe_for_photos(tmp_path):
    (tmp_path / "c.toml").write_text(
        "heads.steps = 5\n[hardening]\nnetwork = 'strided'\noptimiser = 'muon'\nwidth = 4\nsteps = 40\nbatch_size = 8\n"
        "rephotograph = true\nnoise_per_contrast = 0.4\nsticker_share = 0\nmask_share = 0"
    )
    flags = "--data", class_folders(tmp_path / "data", each=10), "--config", tmp_path / "c.toml", "--run", tmp_path
    cli("train-baseline", "cnn-hardened", *flags)
    cli("train-encoder", "--method", "filter-vae-hardened", "--head", "linear", *flags)
    for name in ("cnn-hardened", "filter-vae-hardened+linear"):
        judge = robustsign.load_model(tmp_path / "models" / name, device="cpu").target.judge
        assert any(isinstance(layer, Standardise) for layer in judge.modules())
        assert (
            "other light and backgrounds"
            in json.loads((tmp_path / "models" / name / "model.json").read_text())["exposure"]["views"]
        )
