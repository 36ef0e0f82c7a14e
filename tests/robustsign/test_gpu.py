"""These run on a CUDA GPU where there is one, and else on a pretend one."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch

import robustsign
from benchmarks import syncs
from benchmarks.pretend_cuda import some_cuda
from robustsign.attacks.corruptions.tables import NAMES
from robustsign.attacks.pixels import to_floats
from robustsign.cli.selftest import run_selftest
from robustsign.config.training import Schedule
from robustsign.core.errors import DivergedError
from robustsign.threats.registry import built_in
from robustsign.training.baselines.objectives import BASELINES
from robustsign.training.encoders.methods import METHODS
from robustsign.training.loop import Objective, train
from tests.helpers import cli, figures, own_answers, random_pixels, replayed, save_onnx, small_cnn

IS_REAL = torch.cuda.is_available()
real_only = pytest.mark.skipif(not IS_REAL, reason="this needs a real GPU")
# What the GPU is compared with. The default device is the GPU, so each test also checks where its reference ran.
REFERENCE = "cpu"
BRIEF = """
workers = 1
render = { size = 32, colours = 2, angles = 10 }
data = { training_size = 32 }
encoder = { steps = 10, batch_size = 16, attempts = 1 }
heads = { steps = 5 }
cnn = { width = 4, steps = 40, batch_size = 16 }
kemlp = { width = 4, steps = 3, batch_size = 8, attack_steps = 1, sticker_candidates = 2 }
fsr = { steps = 2, batch_size = 4, attack_steps = 1 }
attack = { limit = 8, map_images = 1, pgd_steps = 2, effort = 0.05 }
"""


@pytest.fixture
def cuda():
    with some_cuda() as pretended:
        yield pretended
    assert not (pretended and pretended.unrepeatable)


def test_a_whole_run_repeats_and_holds_on_the_cpu(cuda, tmp_path):
    def cnn_card(run):
        return json.loads((tmp_path / run / "models/cnn/model.json").read_text())

    def cnn_trained_again(run, device):
        shutil.copytree(tmp_path / "a/dataset", tmp_path / run / "dataset")
        cli("train-baseline", "cnn", "--run", tmp_path / run, "--config", config, "--device", device)
        return cnn_card(run)

    (config := tmp_path / "c.toml").write_text(BRIEF)
    flags = "--run", tmp_path / "a", "--config", config, "--device", "cuda"
    cli("run", *flags, "--only", "fog")
    assert figures(tmp_path / "a").model.nunique() == 7
    for folder in (tmp_path / "a/models").iterdir():
        model = robustsign.load_model(folder, device="cuda")
        reference = robustsign.load_model(folder, device=REFERENCE)
        assert model.device.type == "cuda" and reference.device.type == "cpu"
        probes = to_floats(random_pixels(2, 32))
        torch.testing.assert_close(model(probes.cuda()).cpu(), reference(probes), atol=1e-3, rtol=1e-3)
        for surrogate in model.target.surrogates:
            images = to_floats(random_pixels(2, 32), "cuda").requires_grad_()
            assert torch.autograd.grad(surrogate(images)[:, 0].sum(), images)[0].is_cuda
    cli("attack", *flags, "--model", "filter-vae+spn", "--only", "linf_worst,sticker")
    assert replayed(tmp_path / "a", "--device", "cuda") == replayed(tmp_path / "a", "--device", REFERENCE) > 0
    assert "could not be made" not in (tmp_path / "a/report.md").read_text()
    first = cnn_card("a")
    assert first["training"]["hardware"] == torch.cuda.get_device_name()
    assert cnn_trained_again("repeat", "cuda")["sha256"] == first["sha256"]
    if not IS_REAL:  # a real GPU draws other random numbers than the CPU, so it trains other weights
        on_cpu = cnn_trained_again("reference", REFERENCE)
        assert "CPU" in on_cpu["training"]["hardware"] and on_cpu["sha256"] == first["sha256"]


ATTACKS = [
    name
    for name, threat in built_in().items()
    if threat.kind != "measured" and isinstance(threat.sample.batch, int)
    if not (threat.about.curve_of or threat.about.held_form_of)
]


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_finds_what_it_finds_on_the_cpu(tmp_path, name):
    def outcomes(device, hardware):
        options = {"eps": 2 / 255, "sticker_size": 1, "effort": 0.1, "pgd_steps": 12, "surrogate": model}
        options |= {"exposure": {"severity": 2}, "haze": {"severity": 2}, "shift": {"severity": 13}}.get(name, {})
        results = robustsign.evaluate(model, data, only=name, device=device, **options)
        assert hardware in results.info["hardware"]
        assert not any("could not be made" in warning for warning in results.info["warnings"])
        return [(figure.correct.tolist(), figure.predicted.tolist(), figure.status) for figure in results.figures]

    pixels = random_pixels(6, 8)
    data = pixels, own_answers(small_cnn(side=8), pixels)
    model = save_onnx(small_cnn(side=8), tmp_path / "model.onnx", torch.zeros(1, 3, 8, 8))
    with some_cuda():
        assert outcomes("cuda", torch.cuda.get_device_name()) == outcomes(REFERENCE, "CPU")


def test_a_drive_and_an_attack_under_it_find_what_they_find_on_the_cpu():
    def outcomes(device):
        options = {"drive": "distance=100,light=30", "pgd_steps": 3, "effort": 0.05, "device": device}
        results = robustsign.evaluate(small_cnn(side=8), data, only=only, **options)
        return [(figure.predicted.tolist(), figure.legible.tolist()) for figure in results.figures]

    # Within an attack, a condition runs with torch's function modes off, and the pretend GPU is one of them.
    only = "drive,pgd_linf+drive" if IS_REAL else "drive"
    pixels = random_pixels(3, 8)
    data = pixels, own_answers(small_cnn(side=8), pixels)
    with some_cuda():
        assert outcomes("cuda") == outcomes(REFERENCE)


@real_only
def test_attacks_find_the_known_answers():
    assert [case for case in run_selftest("cuda") if not case.passed] == []


@pytest.mark.parametrize("name", NAMES)
def test_corruptions_equal_the_cpus(cuda, name):
    images = to_floats(random_pixels(4, 32))
    found = robustsign.corrupt(images.cuda(), name, 3)
    expected = robustsign.corrupt(images.to(REFERENCE), name, 3)
    assert found.is_cuda and expected.is_cpu
    assert torch.equal(found.cpu(), expected)


@pytest.mark.parametrize("name", [*METHODS, *BASELINES])
def test_only_a_review_makes_training_wait(cuda, rendered, name):
    data = syncs.training_set(rendered)
    assert syncs.training_syncs(name, data, 2) == syncs.training_syncs(name, data, 1) <= 100 * syncs.MOST_IN_TRAINING


@pytest.mark.parametrize("name", ["pgd_linf", "sticker_optimized"])
def test_an_attack_waits_at_most_once_a_step(cuda, name):
    count, steps = syncs.attack_syncs(name)
    assert count <= syncs.MOST_IN_ATTACKS * steps


def test_a_divergence_is_found_late_but_named_by_its_step(cuda):
    class Diverging(Objective):
        def loss(self, done):
            return self.weight.sum() * (torch.nan if done >= 0.5 else 1)

    objective = Diverging()
    objective.weight = torch.nn.Parameter(torch.ones(1, device="cuda"))
    with pytest.raises(DivergedError, match="at step 4:"):
        train("it", objective, Schedule(steps=6), 0)


@pytest.mark.parametrize(("device", "half", "expected"), [("cuda", False, 1), ("cuda", True, 0), ("cpu", False, 0)])
def test_float32_onnx_files_are_judged_by_the_cuda_provider(cuda, monkeypatch, tmp_path, device, half, expected):
    def session(model, options, providers):
        asked.append(providers[0])
        return real_session(model, options, providers=["CPUExecutionProvider"])

    asked, real_session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    dtype = torch.half if half else torch.float
    path = save_onnx(small_cnn().to(dtype), tmp_path / "model.onnx", torch.zeros(1, 3, 12, 12, dtype=dtype))
    robustsign.load_model(path, device=device)
    on_cuda = [provider for provider in asked if provider != "CPUExecutionProvider"]
    assert [(name, options["use_tf32"]) for name, options in on_cuda] == [("CUDAExecutionProvider", 0)] * expected


def test_the_paper_profile_launches(cuda, tmp_path):
    """With its own networks, optimisers and attacks. Only the steps, the batches and the images are few."""
    few = "steps = 2, batch_size = 4, attack_steps = 1"
    sections = "".join(f"{section} = {{ {few} }}\n" for section in ("cnn", "kemlp", "fsr"))
    (config := tmp_path / "c.toml").write_text(f"{sections}encoder = {{ steps = 2 }}\nheads = {{ steps = 2 }}")
    photos = tmp_path / "photos.npz"
    np.savez(photos, images=random_pixels(12, 32), labels=np.arange(12) % 2)
    flags = "--profile", "paper", "--config", config, "--only", "clean", "--device", "cuda"
    cli("run", "--run", tmp_path / "run", "--data", photos, *flags)
    cards = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.glob("run/models/*/model.json")}
    assert len(cards) == 7 and {card["training"]["profile"] for card in cards.values()} == {"paper"}
    assert cards["fsr"]["architecture"]["width"] == 64


@real_only
@pytest.mark.parametrize("setting", ["mixed_precision", "compile"])
def test_speed_settings_still_train(tmp_path, setting):
    (config := tmp_path / "c.toml").write_text(f"{BRIEF}speed = {{ {setting} = true }}")
    for command in (["render"], ["train-baseline", "cnn", "--device", "cuda"]):
        cli(*command, "--run", tmp_path, "--config", config)
    assert json.loads((tmp_path / "models/cnn/model.json").read_text())["validation_accuracy"] > 0.2
