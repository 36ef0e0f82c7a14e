"""`robustsign harden`, on a model that reads a faint tint where it could read a plain bar."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from torch import nn

import robustsign
from robustsign.attacks.batch import Batch
from robustsign.attacks.certificates.patch_cleanser import PatchCleanser
from robustsign.attacks.pixels import to_floats, to_levels
from robustsign.config.attack import AttackSettings
from robustsign.harden import fine_tuning
from robustsign.harden.keeping import Keeper, Marks
from robustsign.threats.registry import built_in
from robustsign.threats.request import Request
from robustsign.training import loop
from robustsign.training.perturbations import with_l2_noise, with_searched_masks
from tests.helpers import cli, figures, random_pixels, save_onnx, small_cnn

SIDE = 12
QUICK = ("--steps", 6, "--only", "clean", "--limit", 3, "--device", "cpu")


def write_photos(root, splits=("train", "test"), names=("0", "1", "2"), each=10, seed=0):
    """A class has a white bar in its own third of the image, and three more levels of its own colour."""
    rng = np.random.default_rng(seed)
    for split in splits:
        for label, name in enumerate(names):
            (root / split / name).mkdir(parents=True, exist_ok=True)
            for index in range(each):
                pixels = rng.integers(60, 100, (SIDE, SIDE, 1)).repeat(3, 2)
                pixels[4 * label : 4 * label + 4] += 120
                pixels[..., label] += 3
                Image.fromarray(pixels.astype(np.uint8)).save(root / split / name / f"{index}.png")
    return root


def tint_reader():
    layer = nn.Linear(3 * SIDE**2, 3)
    layer.weight.data, layer.bias.data = torch.eye(3).repeat_interleave(SIDE**2, 1) - 1 / 3, torch.zeros(3)
    return nn.Sequential(nn.Flatten(), layer)


class FromKeras(nn.Module):
    """Takes NHWC in 0..255, and gives probabilities and features."""

    def __init__(self):
        super().__init__()
        self.inner = small_cnn()

    def forward(self, pixels):
        features = self.inner[:-1](pixels.permute(0, 3, 1, 2) / 255)
        return features, self.inner[-1](features).softmax(1)


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def model(tmp_path):
    return save_onnx(tint_reader(), tmp_path / "tint.onnx", torch.zeros(1, 3, SIDE, SIDE))


def harden(model, data, output, *flags, against="linf_worst", status=0):
    run = output.parent / f"run-{output.stem}"
    arguments = ("--model", model, "--data", data, "--against", against, "--output", output, "--run", run)
    return cli("harden", *arguments, *(flags or QUICK), status=status)


def folder_of(output):
    (folder,) = (output.parent / f"run-{output.stem}" / "hardened").iterdir()
    return folder


def weights(path):
    return [onnx.numpy_helper.to_array(tensor).tobytes() for tensor in onnx.load(path).graph.initializer]


def test_it_mends_a_model_and_tells_what_that_cost(model, photos, tmp_path):
    original, output = model.read_bytes(), tmp_path / "hard.onnx"
    printed = harden(model, photos, output, "--steps", 60, "--only", "contrast")
    before, after = (figures(folder_of(output) / name) for name in ("before", "after"))
    assert (before.correct["clean"], before.correct["linf_worst"]) == (30, 0)  # 3 levels of tint against 8 of noise
    assert (after.correct["clean"], after.correct["linf_worst"], after.status["linf_worst"]) == (30, 30, "ok")
    rows = {line.split()[0]: line.split() for line in printed.splitlines() if line.strip()}
    assert rows["linf_worst"][1] == "yes" and rows["linf_worst"][-2:] == ["+100.0", "better"]
    assert rows["contrast"][1] == rows["clean"][1] == "30"
    assert model.read_bytes() == original

    # Later tests read from the file what it trained on.
    printed = cli("attack", "--model", output, "--data", photos, "--only", "pgd_linf,fog", "--run", tmp_path / "later")
    assert [line.split()[0] for line in printed.splitlines() if "%" in line and "†" in line] == ["pgd_linf"]
    report = (tmp_path / "later" / "report.md").read_text()
    assert "hard trained on: crafted noise (8 of 255 brightness levels), recrops and other light" in report
    assert "tint trained on: not known." in (folder_of(output) / "before" / "report.md").read_text()


def test_the_file_differs_in_its_weights_alone(tmp_path):
    photos = write_photos(tmp_path / "photos", names=("yield", "stop", "ahead"))
    names = {"input_names": ["pixels:0"], "output_names": ["features", "probabilities"]}
    path = save_onnx(FromKeras(), tmp_path / "keras.onnx", torch.zeros(2, SIDE, SIDE, 3), **names)
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, {"names": "yield,stop,ahead", "author": "a supplier"})
    onnx.save(graph, path)
    harden(path, photos, output := tmp_path / "hard.onnx", *QUICK, "--input-range", 255, against="sticker")

    written = onnx.load(output)
    for part in ("input", "output", "node"):
        assert getattr(written.graph, part) == getattr(graph.graph, part)
    assert written.opset_import == graph.opset_import and written.metadata_props[:2] == graph.metadata_props[:]
    assert len(weights(path)) == 4 and not set(weights(output)) & set(weights(path))
    pixels = random_pixels(2)
    scores = onnxruntime.InferenceSession(output).run(["probabilities"], {"pixels:0": pixels.astype(np.float32)})[0]
    opened = robustsign.load_model(output, device="cpu")  # it remembers --input-range
    assert np.allclose(opened(to_floats(pixels)), scores, atol=1e-6)
    assert opened.class_names == ["yield", "stop", "ahead"]


@pytest.mark.parametrize("form", ["module", "TorchScript", "pt2"])
def test_a_torch_model_comes_out_as_onnx(form, photos, tmp_path):
    network, example = small_cnn(), torch.rand(2, 3, SIDE, SIDE)
    if form == "module":
        code = "from tests.helpers import small_cnn\ndef load():\n    return small_cnn()\n"
        (tmp_path / "net.py").write_text(code)
        source = f"{tmp_path / 'net.py'}:load"
    elif form == "TorchScript":
        torch.jit.trace(network, example).save(source := tmp_path / "net.pt")
    else:
        torch.export.save(torch.export.export(network, (example,)), source := tmp_path / "net.pt2")
    flags = ("--trust", "--mean", 0.4, "--std", 0.2, "--learning-rate", 1e-4)
    harden(source, photos, output := tmp_path / "hard.onnx", *QUICK, *flags)
    found = onnxruntime.InferenceSession(output).run(None, {"images": example.numpy()})[0]
    assert 1e-6 < np.abs(found - network(example).detach().numpy()).max() < 1e-2


def test_test_images_have_no_effect_on_the_weights(model, photos, tmp_path):
    others = shutil.copytree(photos, tmp_path / "others")
    write_photos(others, ["test"], names=("2", "0", "1"), seed=1)
    for data in (photos, others):
        harden(model, data, tmp_path / f"{data.name}.onnx")
    assert weights(tmp_path / "photos.onnx") == weights(tmp_path / "others.onnx") != weights(model)


def test_data_without_splits_is_tested_on_the_same_held_out_images(model, tmp_path):
    photos = write_photos(tmp_path, ["signs"]) / "signs"
    harden(model, photos, output := tmp_path / "hard.onnx", "--steps", 4, "--only", "clean", against="sticker")
    assert [figures(folder_of(output) / name).n["clean"] for name in ("before", "after")] == [6, 6]
    next(photos.glob("0/*.png")).rename(photos / "0" / "renamed.png")
    cli("attack", "--model", output, "--data", photos, "--only", "clean", "--run", tmp_path / "later")
    assert figures(tmp_path / "later").n["clean"] == 6


def test_a_killed_training_resumes_and_a_finished_one_is_not_repeated(model, photos, tmp_path, monkeypatch):
    harden(model, photos, tmp_path / "whole.onnx")
    loss, calls = fine_tuning.FineTuning.loss, []

    def dying(self, done):
        calls.append(done)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return loss(self, done)

    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", -1)
    monkeypatch.setattr(fine_tuning.FineTuning, "loss", dying)
    harden(model, photos, output := tmp_path / "killed.onnx", status=range(1, 256))
    assert not output.exists()
    for _ in range(2):
        harden(model, photos, output)
        assert len(calls) == 7 and output.read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_the_certificate_is_tested_on_the_wrapped_model_and_the_rest_on_the_bare(model, photos, tmp_path):
    printed = harden(model, photos, output := tmp_path / "hard.onnx", against="PatchCleanser")
    assert set(figures(folder_of(output) / "after").model) == {"hard"}
    assert figures(folder_of(output) / "after-wrapped").model["sticker_certified"] == "hard+patchcleanser"
    assert f"export --model {output}+patchcleanser --sticker-size 5" in printed


class Binarized(nn.Sequential):
    def forward(self, images):
        return super().forward((images - 0.5).sign())


def test_what_cannot_be_hardened_is_refused_before_any_work(model, photos, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model, quantised := tmp_path / "int8.onnx")
    binarized = save_onnx(Binarized(*tint_reader()), tmp_path / "signs.onnx", torch.zeros(1, 3, SIDE, SIDE))
    (tmp_path / "box.py").write_text("def load():\n    return lambda images: images.mean((2, 3))\n")
    only_test = write_photos(tmp_path / "only", ["test"])
    usual = {"model": model, "data": photos, "output": tmp_path / "hard.onnx"}
    files = {file: file.read_bytes() for file in (model, binarized)}
    for change, message in (
        ({"against": "fog"}, "one of the 15 test corruptions"),
        ({"against": "sticker_3d"}, "Train against sticker_optimized"),
        ({"against": "linf_wurst"}, "Did you mean 'linf_worst'"),
        ({"against": ""}, "Name the threats"),
        ({"data": only_test}, "has only test images"),
        ({"data": only_test / "test"}, "has only test images"),
        ({"model": quantised}, "int8 is quantised"),
        ({"model": binarized}, "signs is binarized"),
        ({"model": f"{tmp_path / 'box.py'}:load"}, "is a black box, so"),
        ({"model": f"{model}+patchcleanser"}, "the bare model"),
        ({"output": model}, "never overwritten"),
        ({"output": binarized}, "harden did not write it"),
        ({"output": tmp_path / "hard.pt"}, "ends in .onnx"),
    ):
        assert message in " ".join(harden(**usual | change, status=2).split())
    assert all(file.read_bytes() == content for file, content in files.items())
    assert not list(tmp_path.glob("run-*/hardened/*")) and not usual["output"].exists()


@pytest.mark.parametrize("name", ["linf_worst", "sticker_optimized", "shadow", "geometry", "sticker_set"])
def test_training_views_keep_to_the_budget_and_do_harm(name):
    threat, network = built_in()[name].set_up(Request(AttackSettings(eps=4 / 255, sticker_size=3))), small_cnn()
    images = to_floats(random_pixels(32))
    labels, regions = network(images).argmax(1), torch.ones(32, SIDE, SIDE, dtype=torch.bool)
    regions[:, :2] = False
    batch = Batch(images, labels, range(32), regions=None if threat.inputs.regions == "none" else regions)
    views = threat.training_views(network, batch)
    assert threat.allows(to_levels(views) - to_levels(images), batch.regions).all()
    assert nn.functional.cross_entropy(network(views), labels) > nn.functional.cross_entropy(network(images), labels)


def test_searched_masks_are_a_pair_of_the_certificate_and_harm_more_than_most():
    network, images = small_cnn(), to_floats(random_pixels(32))
    labels, wrapper = network(images).argmax(1), PatchCleanser(network, 3, (SIDE, SIDE), 2)
    torch.manual_seed(0)
    views = with_searched_masks(network, images, labels, 2)
    shares_beaten = []
    for image, view, label in zip(images, views, labels, strict=True):
        every = image.masked_fill(wrapper.masks[wrapper.pairs].any(1, True), 128 / 255)
        losses = nn.functional.cross_entropy(network(every), label.expand(len(every)), reduction="none")
        (found, *_) = (every == view).flatten(1).all(1).nonzero()
        shares_beaten.append((losses <= losses[found]).float().mean())
    assert torch.stack(shares_beaten).mean() > 0.85  # one random pair beats half


def test_l2_noise_reaches_a_linear_models_worst_case():
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIDE**2, 2)), torch.full((1, 3, SIDE, SIDE), 0.5)
    towards_rival = nn.functional.normalize(network[1].weight.diff(dim=0)).view_as(images)
    views = with_l2_noise(network, images, torch.tensor([0]), steps=2, epsilon=0.5)
    assert torch.allclose(views, images + 0.5 * towards_rival, atol=1e-5)


def test_a_users_attack_is_trained_on_through_its_search(model, photos, tmp_path):
    flags = ("--threat", "examples/dark_bar.py:DarkBar")
    harden(model, photos, output := tmp_path / "hard.onnx", *QUICK, *flags, against="DarkBar")
    assert "DarkBar" in figures(folder_of(output) / "after").index
    assert "DarkBar" in robustsign.load_model(output).card["exposure"]["views"].values()


def test_a_users_quick_views_take_the_place_of_its_search(model, photos, tmp_path):
    quick = """
    def training_views(self, model, batch):
        open(__file__ + ".calls", "a").write("v")
        return batch.images / 2
"""
    (tmp_path / "mine.py").write_text(Path("examples/dark_bar.py").read_text() + quick)
    harden(model, photos, tmp_path / "hard.onnx", *QUICK, "--threat", f"{tmp_path}/mine.py:DarkBar", against="DarkBar")
    assert len((tmp_path / "mine.py.calls").read_text()) >= int(QUICK[QUICK.index("--steps") + 1])


def test_the_weights_that_are_kept_lose_no_more_clean_accuracy_than_allowed():
    """One weight, along which the clean accuracy falls and that under the threat rises."""
    weight = nn.Parameter(torch.zeros(()))
    keeper = Keeper([weight])
    keeper.least_clean.fill_(0.965)

    def marks():
        return Marks(1 - weight.item() / 10, {"shadow": weight.item()})

    for checkpoint, kept in ((0.2, 0.3), (0.34, 0.34)):
        for value in (checkpoint, 1):
            weight.data.fill_(value)
            keeper.consider(marks())
        keeper.settle(lambda: marks().clean, marks)
        assert weight.item() == pytest.approx(kept)
