"""What each threat does to a small fixed problem, pinned under the threat's revision.

Stored outcomes are reused, and runs are compared, wherever the revision is the same. So a change of outcomes must raise
it. Then `python -m tests.pinned_outcomes` pins the new ones.
"""

import json
import sys
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import nn

import robustsign
from robustsign.core.storage import digest
from robustsign.sim.street.faces import Design
from robustsign.threats.registry import built_in
from tests.helpers import cli, requirements
from tests.tiny_detectors import NAMES, SIDE, Squares, save_frames

FILE = Path(__file__).parent / "stored/outcomes.json"
# A curve or a control is its threat at another strength, and a held form runs with its threat.
THREATS = {name: one for name, one in built_in().items() if one.about.is_offered}
_APART = ("sticker_3d", "sticker_certified", "phantom", "phantom_optimized")
_SIDE, _CLASSES = 16, 6
_BUDGETS = {"eps": 2 / 255, "l2_eps": 0.15, "sticker_size": 2, "effort": 0.1, "pgd_steps": 5, "device": "cpu"}
_DRIVE = {"drive": "distance=50,speed=100,light=30", "camera": {"focal_length": 500}}  # for signs of 16 px


class Network(nn.Module):
    """In double precision, so that another processor's rounding changes no answer."""

    def __init__(self):
        super().__init__()
        rng = np.random.default_rng(0)
        self.first = torch.from_numpy(rng.normal(size=(3 * _SIDE**2, 32)) / 8)
        self.second = torch.from_numpy(rng.normal(size=(32, _CLASSES)))

    def forward(self, images):
        return (torch.tanh((images.double().flatten(1) - 0.5) @ self.first) @ self.second).float()


class ByMeanImage(nn.Module):
    """Reads a street's signs by their distance to each class's mean test image."""

    def __init__(self, folder):
        super().__init__()
        data = robustsign.load_dataset(folder)
        test = data.indices("test")
        images = torch.from_numpy(data.pixels(test, (_SIDE, _SIDE)) / 255).permute(0, 3, 1, 2).flatten(1)
        self.means = torch.stack([images[data.labels[test] == label].mean(0) for label in range(8)])

    def forward(self, images):
        return -(images.double().flatten(1)[:, None] - self.means).square().sum(2).float()


def found_now(folder):
    """By threat: its revision, a digest of its answers, and a number that sums up its sample picture."""
    with mock.patch.object(Design, "with_other_limit", lambda design, rng: design):  # the data is not what is pinned
        return _found(folder)


def _found(folder):
    tracks, street = _tracks(folder / "tracks"), _street(folder / "street")
    frames = save_frames(folder / "frames", [[(0, colour, 120, colour)] for colour in range(3)])
    together = [name for name, one in THREATS.items() if name not in _APART and not one.about.held_form_of]
    aimed = requirements(
        folder, *({"condition": name, "read_as": "0", "at_most": 0.1} for name in ("linf", "sticker_optimized"))
    )
    (folder / "helper.py").write_text("from tests.pinned_outcomes import Network\ndef load(): return Network()")
    common = {"image_size": _SIDE, **_BUDGETS}
    helper = f"{folder / 'helper.py'}:load"
    runs = [
        robustsign.evaluate(
            Network(), tracks, only=together, surrogate=helper, decision="majority", **common, **_DRIVE
        ),
        robustsign.evaluate(Network(), tracks, only="linf_worst,sticker_optimized", require=aimed, limit=8, **common),
        robustsign.evaluate(Network(), tracks, only="sticker_certified", **common),
        robustsign.evaluate(ByMeanImage(street), street, only="sticker_3d", classes="studio", sticker_cm=40, **common),
        robustsign.evaluate(
            Squares(),
            frames,
            only="phantom,phantom_optimized",
            classes=NAMES,
            image_size=SIDE,
            effort=0.1,
            device="cpu",
        ),
    ]
    assert not any("could not be made" in warning for run in runs for warning in run.info["warnings"])
    return {name: _summed_up(name, runs) for name in THREATS}


def has_changed(pinned, found):
    # Another processor may round a few pixels the other way.
    return pinned["answers"] != found["answers"] or abs(pinned["picture"] - found["picture"]) > 0.02


def _summed_up(name, runs):
    figures = [figure for run in runs for figure in run.figures if figure.condition == name]
    assert figures, f"{name} did not run here"
    answers = [
        (figure.predicted.tolist(), [(one.get("attack"), one.get("position")) for one in figure.details or ()])
        for figure in figures
    ]
    picture = 0.0
    if THREATS[name].kind == "measured":
        pixels = np.asarray(Image.open(BytesIO(runs[0].pictures[f"pictures/threats/{name}.png"])), float)
        picture = round(float((pixels * np.random.default_rng(0).normal(size=pixels.shape)).mean()), 4)
    return {"revision": THREATS[name].revision, "answers": digest(answers)[:16], "picture": picture}


def _tracks(folder):
    """Twelve approaches of two frames, each labelled as the network reads its first."""
    rng = np.random.default_rng(0)
    for track in range(12):
        sign = rng.integers(40, 216, (4, 4, 3)).repeat(_SIDE // 4, 0).repeat(_SIDE // 4, 1)
        label = int(Network()(torch.from_numpy(sign / 255).permute(2, 0, 1)[None]).argmax())
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        for frame in range(2):
            pixels = (sign + rng.integers(-8, 9, sign.shape)).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{label}/{track:05}_{frame:05}.png")
    return folder


def _street(folder):
    folder.mkdir()
    (folder / "c.toml").write_text("render = { size = 32, train_scenes = 1, val_scenes = 0, test_scenes = 3 }")
    cli("render", "--run", folder, "--config", folder / "c.toml", "--workers", 1)
    return folder


if __name__ == "__main__":
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        now = found_now(Path(scratch))
    before = json.loads(FILE.read_text()) if FILE.exists() else {}
    same_revision = [name for name in before.keys() & now.keys() if before[name]["revision"] >= now[name]["revision"]]
    if unraised := sorted(name for name in same_revision if has_changed(before[name], now[name])):
        sys.exit(f"Raise the revision of these first, as their outcomes have changed: {', '.join(unraised)}.")
    FILE.write_text(json.dumps(now, indent=1) + "\n")
