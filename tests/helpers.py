"""Small models, images and files that many tests need."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from robustsign.attacks.batch import Batch
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import Target
from robustsign.attacks.trial import Trial
from robustsign.cli.app import app

TINY = Path(__file__).parents[1] / "robustsign/example/assets/rehearsal.toml"
COLOURS = np.array([(200, 40, 30), (40, 200, 30), (30, 40, 200)])


def cli(*arguments, status=0):
    """Run a command in this process, and return all that it printed."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code in np.atleast_1d(status), result.output
    assert "Traceback" not in result.output
    return result.output


def requirements(folder, *entries, **entry):
    """Writes r.toml, with several requirements as dicts or with one as keywords."""
    tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in one.items()) for one in entries or [entry])
    (folder / "r.toml").write_text("".join(f"[[requirement]]\n{table}" for table in tables))
    return folder / "r.toml"


def junit_cases(run):
    """By name: the tag of each case's result, and its text."""
    cases = ElementTree.parse(run / "junit.xml").iter("testcase")
    return {case.get("name"): (case[0].tag, case[0].text) for case in cases}


def replayed(run, *flags):
    """How many of a run's examples `replay` confirms, which must be all of them."""
    if "nothing to confirm" in (printed := cli("replay", run, *flags)):
        return 0
    confirmed, total = re.search(r"(\d+) of (\d+) examples confirmed", printed).groups()
    assert confirmed == total
    return int(confirmed)


def figures(run):
    return pd.read_csv(Path(run) / "results.csv", keep_default_na=False).set_index("condition")


def small_cnn(classes=3, side=12, seed=0):
    torch.manual_seed(seed)
    layers = [nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(6 * (side // 2) ** 2, classes))
    with torch.no_grad():  # so that the answers differ between random images
        model[-1].bias -= model.eval()(torch.rand(64, 3, side, side)).mean(0)
    return model


def random_pixels(count, side=12, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, side, side, 3), np.uint8)


@torch.no_grad()
def own_answers(model, pixels):
    return model(to_floats(pixels).contiguous()).argmax(1).numpy()


def trial_for(model, pixels, labels, budget, regions=None):
    target = Target(model, pixels.shape[1:3], (model,), traceable=model)
    return Trial(target, Batch(to_floats(pixels), torch.as_tensor(labels), range(len(pixels)), 0, regions), budget)


class ColourModel(nn.Module):
    """Answers 0, 1 or 2 for an image that is mostly red, green or blue."""

    def forward(self, images):
        return 10 * images.mean((2, 3))


class PrefersRed(ColourModel):
    """Answers red where the colours are faint."""

    def forward(self, images):
        return super().forward(images) + torch.tensor([3.0, 0, 0])


def colour_pixels(labels, size=(16, 16), seed=0):
    noise = np.random.default_rng(seed).integers(-25, 25, (len(labels), *size, 3))
    return (COLOURS[np.asarray(labels) % 3][:, None, None] + noise).astype(np.uint8)


def save_photo(path, label=0, size=(16, 16)):
    """Its noise follows from its path within the test's folder, whose own name changes from run to run."""
    path.parent.mkdir(parents=True, exist_ok=True)
    name = re.sub(r".*/pytest-\d+/(popen-gw\d+/)?[^/]+/", "", path.as_posix())
    Image.fromarray(colour_pixels([label], size, seed=list(name.encode()))[0]).save(path)
    return path


def class_folders(root, names=("0", "1", "2"), each=4):
    for label, name in enumerate(names):
        for index in range(each):
            save_photo(root / name / f"{index}.png", label)
    return root


def save_onnx(model, path, example, **options):
    torch.onnx.export(model, (example,), path, dynamo=False, **options)
    return path
