"""What must hold for every threat on every kind of sign: it keeps its promises, or is refused with a reason."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import robustsign
from robustsign.threats.registry import built_in
from robustsign.threats.users import load_threat
from tests.helpers import cli, replayed, save_onnx
from tests.tiny_detectors import NAMES, SIGN, save_frames

DARK_BAR = f"{Path(__file__).parents[2]}/examples/dark_bar.py:DarkBar"
THREATS = {name: one for name, one in built_in().items() if one.about.is_offered} | {"DarkBar": load_threat(DARK_BAR)}
SMALL = {"eps": 3 / 255, "effort": 0.05, "pgd_steps": 3, "device": "cpu"}
HELD = {"sticker_held", "sticker_optimized_held", "shadow_held"}
PHANTOMS = {"phantom", "phantom_optimized"}
NOT_ON_CROPS = dict.fromkeys(PHANTOMS, "is for detectors")
NOT_ON_FRAMES = {"pgd_main": "no main network", "sticker_certified": "for a classifier", "sticker_3d": "needs street"}
# By source: the threats that it refuses, each with the reason that it must give.
REFUSED = {
    "crops": dict.fromkeys(HELD, "needs --decision") | NOT_ON_CROPS,
    "approaches": {"sticker_3d": "needs street scenes"} | NOT_ON_CROPS,
    "frames": dict.fromkeys(HELD, "needs --decision") | NOT_ON_FRAMES,
    "approaches in frames": NOT_ON_FRAMES,
}
# What each unit of budget allows, written apart from the threats' own code. A new unit needs its line.
WITHIN = {
    "grey levels": lambda change, n: np.abs(change).max() <= n,
    "pixels a side": lambda change, n: side(change) <= n,
    "cm a side": lambda change, n: 0 < change.any(2).mean() < 0.6,
    "grey levels in all": lambda change, n: (change**2).sum() <= n**2,
    "percent darker": lambda change, n: change.max() <= 0,
    "percent opaque": lambda change, n: 0 <= change.min() <= change.max() <= 2.55 * n + 0.5,
    "percent of each colour": lambda change, n: np.abs(change).max() <= 2.55 * n + 0.5,
    "percent of the sign": lambda change, n: change.any(2).mean() <= n / 100,
    "percent of the sign's box": lambda change, n: np.abs(change).max(2).mean() <= 2.55 * n,
    "percent of the sign's side": lambda change, n: side(change) - 1 < n * SIGN / 100,
    "percent of a usual sign's side": lambda change, n: side(change) <= n * SIGN / 100 and np.abs(change).max() <= 64,
    "severity": lambda change, n: side(change) <= 6 * SIGN,
    "rows": lambda change, n: change.any((1, 2)).sum() <= n,
    "percent of its limits": lambda change, n: change.any(),  # test_road.py holds it to its limits
    "percent": lambda change, n: change.any(),  # and test_proofs.py these
}
NO_BUDGET = dict.fromkeys(["eps", "l2_eps", "sticker_cm", "sticker_area", "shadow", "light_spot"], 0)
NO_BUDGET |= dict.fromkeys(["colour_cast", "crop_shift", "crop_turn", "crop_scale"], 0)


def side(change):
    return np.ptp(np.argwhere(change.any(2)), axis=0).max() + 1


def street(folder):
    """Data that suits every threat, and a model that reads most of it by remembering each class's mean image."""
    (folder / "c.toml").write_text("render = { size = 32, train_scenes = 1, val_scenes = 0, test_scenes = 1 }")
    cli("render", "--run", folder, "--config", folder / "c.toml", "--workers", 1)
    data = robustsign.load_dataset(folder)
    features = torch.nn.Sequential(torch.nn.AvgPool2d(2), torch.nn.Flatten())
    test = data.indices("test")
    means = features(torch.tensor(data.pixels(test[np.argsort(data.labels[test])], (12, 12))).permute(0, 3, 1, 2) / 255)
    dense = torch.nn.Linear(108, 8).requires_grad_(False)
    dense.weight.copy_(torch.linalg.pinv(means).T)
    dense.bias.copy_(torch.tensor([0.9] + [0.0] * 7))  # a narrow lead, so that small budgets break something
    save_onnx(torch.nn.Sequential(features, dense), folder / "model.onnx", torch.zeros(1, 3, 12, 12))
    return folder


def crops(folder):
    model = street(folder) / "model.onnx"
    return model, folder, {"classes": "studio", "surrogate": model, "sticker_size": 2, "sticker_cm": 40}


def approaches(folder):
    """Each of the street's signs becomes an approach of two frames that differ a little."""
    model = street(folder) / "model.onnx"
    data = robustsign.load_dataset(folder)
    test = data.indices("test")
    signs = list(zip(data.pixels(test, (12, 12)), data.labels[test], strict=True))
    signs += [(np.maximum(pixels, 3) - 2, label) for pixels, label in signs[:3]]  # a class's sticker needs two signs
    for track, (pixels, label) in enumerate(signs):
        (folder / "tracks" / data.class_names[label]).mkdir(parents=True, exist_ok=True)
        for frame in range(2):
            path = folder / "tracks" / data.class_names[label] / f"{track:05}_{frame:05}.png"
            Image.fromarray(np.maximum(pixels, 1) - frame).save(path)
    options = {"classes": "studio", "surrogate": model, "sticker_size": 2, "decision": "majority"}
    return model, folder / "tracks", options


def frames(folder):
    """Two squares that are only just seen, so that small budgets hide them."""
    (folder / "squares.py").write_text("from tests.tiny_detectors import Squares as load")
    save_frames(folder / "frames", [[(0, 0, 81, 0)], [(0, 0, 82, 0)]])
    options = {"classes": NAMES, "image_size": 224, "sticker_size": "40%", "sticker_positions": 9, "l2_eps": 1}
    return f"{folder}/squares.py:load", folder / "frames", options | {"surrogate": f"{folder}/squares.py:load"}


def approaches_in_frames(folder):
    model, data, options = frames(folder)
    table = pd.read_csv(data / "gt.txt", sep=";", names=["file", "x1", "y1", "x2", "y2", "label"])
    table.assign(track=0, frame=[0, 1]).to_csv(data / "tracks.csv", index=False)
    (data / "gt.txt").unlink()
    return model, data / "tracks.csv", options | {"decision": "majority"}


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    """Tests a source's model under some threats. Each such run is made once."""

    @cache
    def made(source):
        return globals()[source.replace(" ", "_")](tmp_path_factory.mktemp("source"))

    @cache
    def results(source, names, **changes):
        model, data, options = made(source)
        threat = [DARK_BAR] if "DarkBar" in names else []
        options = SMALL | options | changes
        if "drive" in names:  # with a lens so short that the smallest signs here are large enough at 30 m
            options |= {"drive": "distance=40,light=100", "range_distances": [30], "camera": {"focal_length": 200}}
        if source != "crops":
            options.pop("sticker_cm", None)
        return robustsign.evaluate(model, data, only=list(names), threat=threat, **options)

    return results


def run_together(source, name):
    """A certificate wraps the model, and so runs alone."""
    if name == "sticker_certified":
        return (name,)
    return tuple(other for other in THREATS if other not in REFUSED[source] and other != "sticker_certified")


@pytest.fixture(scope="module")
def saved(evaluate, tmp_path_factory):
    """Saves a run, and confirms all its examples on the model again."""

    @cache
    def folder(source, names):
        results, run = evaluate(source, names), tmp_path_factory.mktemp("run")
        results.save(run)
        assert replayed(run, "--device", "cpu", "--trust") == len(results.evidence.examples)
        return run

    return folder


def outcomes(results, name):
    figures = [figure for figure in results.figures if figure.condition == name]
    return [
        dict(zip(one.images.tolist(), zip(one.correct, one.predicted, strict=True), strict=True)) for one in figures
    ]


@pytest.mark.parametrize("name", THREATS)
@pytest.mark.parametrize("source", REFUSED)
def test_the_contract_of_every_threat(evaluate, saved, source, name):
    if name in REFUSED[source]:
        with pytest.raises(ValueError, match=REFUSED[source][name]):
            evaluate(source, (name,))
        return
    together = run_together(source, name)
    results = evaluate(source, together)
    about = results.threats[name]
    assert about.title and about.sentence.endswith(".") and (about.unit or about.kind == "measured")
    assert outcomes(results, name) and not [warning for warning in results.info["warnings"] if "not be made" in warning]
    again = evaluate(source, together, batch_size=1 if "frames" in source else 3)
    assert outcomes(again, name) == outcomes(results, name) and again.pictures == results.pictures
    run = saved(source, together)
    if about.kind == "attack":
        examples = [example for example in results.evidence.examples if example["condition"] == name]
        if (source, name) == ("approaches in frames", "sticker_universal"):  # its one sign has no other to be made on
            assert results.headline()[name][results.models[0]].status == "unreliable"
            return
        assert examples
        for example in examples:
            changed, clean = (np.array(Image.open(run / example[key]), int) for key in ("file", "clean"))
            assert WITHIN[about.unit](changed - clean, example["severity"])
    if about.kind == "attack" and name not in {
        "DarkBar",
        *PHANTOMS,
        "exposure",
        "haze",
        "shift",
    }:  # whose budget no setting gives
        nothing = evaluate(source, together, sticker_size="0%", **NO_BUDGET)
        assert outcomes(nothing, name) == outcomes(nothing, "clean")
