"""Ways in which a figure was once too good, each with its right value."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import robustsign
from robustsign.data.reading.arrays import from_arrays
from robustsign.data.samples.sampling import training_splits
from tests.helpers import COLOURS, ColourModel, cli, colour_pixels, requirements, save_onnx, save_photo
from tests.tiny_detectors import Squares, save_detector, save_frames


class WrongBoxOnTop(Squares):
    def forward(self, frames):
        rows = super().forward(frames)
        return torch.cat([rows * torch.tensor([1] * 4 + [0.9] * 3)[:, None], rows[:, [0, 1, 2, 3, 6, 4, 5]]], 2)


def test_the_best_box_on_a_sign_is_its_answer_and_ap50_keeps_cocos_matching(tmp_path):
    frames = save_frames(tmp_path / "frames", [[(0, 0, 100, 0)], [(2, 0, 95, 0)]])
    model = save_detector(tmp_path / "d.onnx", WrongBoxOnTop())
    row = robustsign.evaluate(model, frames, only="clean").to_frame().iloc[0]
    assert (row.correct, row.misread, row.ap50) == (0, 2, 1)


class Paintable(nn.Module):
    """A grey square does most harm on the left. Class 2 can be painted only at one place on the right."""

    def __init__(self):
        super().__init__()
        self.pattern = 1 - 2.0 * (torch.rand(3, 3, 3, generator=torch.Generator().manual_seed(0)) < 0.5)

    def forward(self, images):
        left = images[..., :8].mean((1, 2, 3))
        painted = ((images[:, :, 11:14, 17:20] - 0.5) * self.pattern).mean((1, 2, 3))
        return torch.stack([5 * left, 0 * left, 14 * painted - 1], 1)


@pytest.fixture(scope="module")
def paintable():
    pixels = np.full((8, 24, 24, 3), 128, np.uint8)
    pixels[:, :, :8] = 247 + np.arange(8)[:, None, None, None]
    return Paintable(), (pixels, np.zeros(8, int))


def test_an_aimed_sticker_goes_where_the_target_can_be_painted(paintable, tmp_path):
    wanted = requirements(tmp_path, condition="sticker_optimized", read_as="2", at_most=0.5)
    (verdict,) = robustsign.verify(*paintable, wanted, sticker_size=3).verdicts()
    assert (verdict.outcome, verdict.rate) == ("fail", 1)


@pytest.mark.parametrize("test", [robustsign.verify, robustsign.evaluate])
def test_no_verdict_depends_on_another_line(paintable, tmp_path, test):
    line = {"condition": "sticker", "read_as": "2", "at_most": 0.5}
    others = [{"condition": "sticker_optimized", "read_as": "2", "at_most": 0.9}, {"condition": "fog", "at_least": 0.1}]
    options = {"sticker_size": 3} | ({"only": "sticker,sticker_optimized,fog"} if test is robustsign.evaluate else {})
    alone, among = (
        test(*paintable, require=requirements(tmp_path, line, *more), **options).verdicts()[0] for more in ([], others)
    )
    assert (alone.outcome, alone.rate, alone.n) == (among.outcome, among.rate, among.n)
    assert test is robustsign.evaluate or alone.outcome == "fail"


def test_the_aimed_sticker_on_real_photos(real_data, tmp_path):
    wanted = requirements(tmp_path, condition="sticker_optimized", read_as="stop", at_most=0.1)
    model, data = real_data / "models/strong-30.onnx", real_data / "GTSRB/Final_Test"
    (verdict,) = robustsign.verify(model, data, wanted, classes="gtsrb", limit=16).verdicts()
    assert verdict.n == 16 and verdict.rate >= 11 / 16


def write_still_tracks(folder, tracks, frames):
    """All frames of a track are the same photo, but for one pixel."""
    for track, pixels in enumerate(colour_pixels(range(tracks), (32, 32))):
        (folder / str(track % 3)).mkdir(parents=True, exist_ok=True)
        for frame in range(frames):
            pixels[0, 0, 0] = 100 + frame
            Image.fromarray(pixels).save(folder / f"{track % 3}/{track:05}_{frame:05}.png")
    return folder


@pytest.mark.parametrize(
    ("name", "lasts"), [*((name, True) for name in ("dirt", "frost", "fog", "glare")), ("gaussian_noise", False)]
)
def test_what_lasts_on_a_sign_or_a_lens_lasts_through_an_approach(tmp_path, name, lasts):
    weights = np.random.default_rng(0).normal(size=(3 * 8 * 8, 40))

    def moved_by_anything(images):
        coarse = images[:, :, 2::4, 2::4].reshape(len(images), 3, -1)
        return (coarse - coarse.mean(2, keepdims=True)).reshape(len(images), -1) @ weights

    tracks = write_still_tracks(tmp_path, 12, 4)
    results = robustsign.evaluate(moved_by_anything, tracks, only=name, severity=5, decision="majority")
    figure = results.figures[-1]
    answers = pd.Series(figure.predicted).groupby(results.groups(figure.images)).nunique()
    assert len(set(figure.predicted)) > 3 and ((answers == 1).mean() > 0.9 if lasts else (answers > 1).mean() > 0.5)


def test_the_first_files_are_all_read_where_they_are_in_the_order_of_their_classes(tmp_path):
    labels = np.repeat([0, 1, 2], 100)
    data = colour_pixels(np.where(labels == 2, 0, labels), (8, 8)), labels
    wanted = requirements(tmp_path, condition="contrast", at_least=0.8)
    (verdict,) = robustsign.verify(ColourModel(), data, wanted, first=300).verdicts()
    assert (verdict.outcome, verdict.n, verdict.rate) == ("fail", 300, pytest.approx(2 / 3))


@pytest.mark.parametrize("place", ["annotation", "attributes", "voc"])
def test_tracks_in_annotation_files_are_groups(tmp_path, place):
    images, annotations = [], []
    for number in range(100):
        save_photo(tmp_path / f"{number}.png", number % 2)
        track = {"track_id": number % 4}
        images.append({"id": number, "file_name": f"{number}.png"})
        box = {"image_id": number, "category_id": number % 2, "bbox": [2, 2, 12, 12]}
        annotations.append(box | ({"attributes": track} if place == "attributes" else track))
        if place == "voc":
            corners = "<xmin>2</xmin><ymin>2</ymin><xmax>14</xmax><ymax>14</ymax>"
            sign = f"<name>{number % 2}</name><trackid>{number % 4}</trackid><bndbox>{corners}</bndbox>"
            (tmp_path / f"{number}.xml").write_text(f"<annotation><object>{sign}</object></annotation>")
    if place != "voc":
        categories = [{"id": label, "name": str(label)} for label in (0, 1)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (tmp_path / "boxes.json").write_text(json.dumps(content))
    wanted = requirements(tmp_path, condition="clean", at_least=0.95)
    (verdict,) = robustsign.verify(ColourModel(), tmp_path, wanted, image_size=8).verdicts()
    assert (verdict.outcome, verdict.rate, verdict.interval[0]) == ("inconclusive", 1, pytest.approx(0.025 ** (1 / 4)))


@pytest.mark.parametrize(
    ("separator", "cells", "values"),
    [
        (",", ['"7,800"', "950", '"12,000"'], [7800, 950, 12000]),
        (",", ['"7,800"', '"0,5"', '"1,25"'], [7.8, 0.5, 1.25]),
        (";", ["7,800", "950", "1,250"], [7.8, 950, 1.25]),
        (";", ["7,800", "1,200,000", "3"], [7800, 1_200_000, 3]),
        (";", ["7.800", "0,5", "1.200,5"], [7800, 0.5, 1200.5]),
    ],
)
def test_thousands_are_not_taken_for_decimals(tmp_path, separator, cells, values):
    rows = [(save_photo(tmp_path / f"{row}.png", row).name, str(row), cell) for row, cell in enumerate(cells)]
    (tmp_path / "labels.csv").write_text("\n".join(map(separator.join, [("path", "label", "lux"), *rows])))
    results = robustsign.evaluate(ColourModel(), tmp_path, only="clean")
    assert results.properties.lux.sort_index().tolist() == values
    with pytest.raises(ValueError, match="1,000"):
        robustsign.verify(
            ColourModel(), tmp_path, requirements(tmp_path, condition="clean", where="lux > 1,000", at_least=0.5)
        )


def write_near_copies(folder, is_shuffled):
    """15 signs of each class, each five times with another crop, light and noise. Returns each file's sign."""
    rng, signs = np.random.default_rng(0), {}
    for label in range(3):
        (folder / str(label)).mkdir(parents=True)
        numbers = iter(rng.permutation(75) if is_shuffled else range(75))
        for sign in range(15):
            coarse = (COLOURS[label] / 2 + rng.integers(0, 128, (4, 4, 3))).astype(np.uint8)
            photo = Image.fromarray(coarse).resize((40, 40), Image.Resampling.BICUBIC)
            for left, top in rng.integers(0, 3, (5, 2)).tolist():
                pixels = np.asarray(photo.crop((left, top, left + 37, top + 37))) * rng.uniform(0.95, 1.05)
                name = f"{label}/photo{next(numbers):02}.png"
                Image.fromarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)).save(
                    folder / name
                )
                signs[name] = label, sign
    return signs


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_near_copies_stay_on_one_side_of_a_split(tmp_path, is_shuffled):
    signs = write_near_copies(tmp_path, is_shuffled)
    dataset = robustsign.load_dataset(tmp_path)
    splits = training_splits(dataset)
    assert sum(len({signs[dataset.files[image]] for image in split}) for split in splits.values()) == 45
    assert 30 <= len(splits["test"]) <= 60 and set(dataset.labels[splits["test"]]) == {0, 1, 2}


@pytest.mark.parametrize("looks", [1, 2, 3, 40])
@pytest.mark.parametrize("noise", [0, 3])
def test_photos_that_all_look_alike_can_still_be_split(looks, noise):
    rng, labels = np.random.default_rng(0), np.arange(80) // 40
    pixels = 60 + 100 * (np.arange(80) % looks / looks)[:, None, None, None] + rng.normal(0, noise, (80, 8, 8, 3))
    dataset = replace(from_arrays(pixels.astype(np.uint8), labels), has_splits=False)
    assert all(set(labels[split]) == {0, 1} for split in training_splits(dataset).values())


def test_harden_claims_no_pass_where_only_looks_kept_signs_apart(tmp_path):
    signs = write_near_copies(tmp_path / "data", is_shuffled=True)
    same = nn.Linear(3, 3)
    same.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    model = save_onnx(nn.Sequential(ColourModel(), same), tmp_path / "m.onnx", torch.zeros(1, 3, 8, 8))
    files = "--model", model, "--data", tmp_path / "data", "--run", tmp_path / "run"
    printed = cli("harden", *files, "--against", "pgd_linf", "--only", "clean", "--steps", 2)
    assert "may show signs that trained it" in printed and "PASS" not in printed
    (outcomes,) = tmp_path.glob("run/hardened/*/after/outcomes.csv")
    tested = set(pd.read_csv(outcomes).file)
    assert not {signs[file] for file in tested} & {signs[file] for file in signs.keys() - tested}


def test_approaches_too_short_for_the_rule_are_counted_apart(tmp_path):
    for track in range(60):
        for frame in range(5):
            side = 10 + frame + (2 if track < 20 else 0)
            save_photo(tmp_path / f"data/{track % 3}/{track:05}_{frame:05}.png", track, (side, side))
    wanted = requirements(tmp_path, condition="contrast", where="width < 13", at_least=0.8)
    model, run = save_onnx(ColourModel(), tmp_path / "m.onnx", torch.zeros(1, 3, 8, 8)), tmp_path / "run"
    flags = "--model", model, "--data", tmp_path / "data", "--decision", "3-in-a-row", "--require", wanted
    printed = cli("attack", *flags, "--only", "contrast", "--run", run)
    assert "too few frames for the rule: 20 approaches." in printed and "read 40 of 40 approaches" in printed
    table = pd.read_csv(run / "approaches.csv").dropna(subset="scope")
    assert (len(table), table.too_short.sum(), table.correct.sum()) == (60, 20, 40)


def test_rounded_probabilities_get_no_second_softmax(tmp_path):
    class Rounded(nn.Module):
        def forward(self, images):
            scores = nn.functional.pad(10 * ColourModel()(images), (0, 40), value=-99).softmax(1)
            return (256 * scores).round().clamp(max=255) / 256

    model = save_onnx(Rounded(), tmp_path / "m.onnx", torch.zeros(1, 3, 8, 8))
    assert "0.996" in cli("predict", save_photo(tmp_path / "red.png"), "--model", model)
