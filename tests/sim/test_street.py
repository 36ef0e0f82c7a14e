"""Street scenes, users' artwork, and stickers on the sign's face."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

import robustsign
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.stickers.on_face import face_placements
from robustsign.attacks.target import Target
from robustsign.data.synthetic import street as street_data
from robustsign.models.model import Classifier
from robustsign.sim.canvas import Canvas
from robustsign.sim.street.faces import TEXELS, standard_designs
from robustsign.sim.street.scene import opened
from robustsign.sim.street.shots import Street
from robustsign.sim.street.speed_limits import SpeedLimit
from robustsign.threats.sticker_3d import projected, search_renderings, with_sticker
from tests.helpers import TINY, cli, figures

STREET = Street(standard_designs(), 96, 0)


def render(run, train, test, *flags, status=0):
    counts = "--train-scenes", train, "--val-scenes", 0, "--test-scenes", test
    printed = cli("render", "--run", run, "--workers", 1, *counts, *flags, status=status)
    return printed if status else robustsign.load_dataset(run)


def pixels(dataset, split):
    return dataset.pixels(dataset.indices(split), (96, 96))


@pytest.fixture
def artwork(tmp_path):
    """A red ring, which has a hole, and a green cross, which is concave."""
    (folder := tmp_path / "signs").mkdir()
    ring, cross = Image.new("RGBA", (300, 300)), Image.new("RGBA", (200, 260))
    ImageDraw.Draw(ring).ellipse((20, 20, 280, 280), outline=(200, 60, 60), width=100)
    for box in ((50, 30, 150, 230), (0, 80, 200, 180)):
        ImageDraw.Draw(cross).rectangle(box, (60, 200, 60))
    ring.save(folder / "Ring.PNG")
    cross.save(folder / "cross.png")
    text = '\ufeff[[Sign]]\r\nFile = "ring.png"\r\nWidth-cm = 60\r\n\r\n'
    text += '[[Sign]]\r\nfile = "cross.png"\r\nname = "=<b>"\r\n'
    (folder / "signs.toml").write_text(text, newline="")
    return folder


def test_scenes_follow_from_seed_split_and_number_alone(tmp_path):
    small, large, other = (
        render(tmp_path / name, *given) for name, given in {"a": (1, 1), "b": (2, 2), "c": (1, 1, "--seed", 1)}.items()
    )
    assert np.array_equal(pixels(small, "test"), pixels(large, "test")[:8])
    images = np.concatenate([pixels(large, "train"), pixels(large, "test"), pixels(other, "test")])
    assert len(np.unique(images.reshape(40, -1), axis=0)) == 40
    assert large.labels.tolist() == list(range(8)) * 4 and large.groups.tolist() == np.repeat(range(4), 8).tolist()
    assert all(
        np.ptp(large.attributes[name]) for name in ("distance", "yaw", "pitch", "light", "wear", "shadow", "occlusion")
    )


def test_a_killed_render_resumes_where_it_was(tmp_path, monkeypatch):
    whole, work, done = render(tmp_path / "whole", 2, 1), street_data._render, []

    def failing_once(*arguments):
        done.append(arguments[-1][0])
        if len(done) == 3:
            raise KeyboardInterrupt
        return work(*arguments)

    monkeypatch.setattr(street_data, "_render", failing_once)
    render(tmp_path / "run", 2, 1, status=4)
    with next(tmp_path.glob("run/checkpoints/*/images.npy")).open("ab") as file:
        file.write(b"half an image")
    assert render(tmp_path / "run", 2, 1).digest == whole.digest and done == [0, 1, 2, 2]


def test_the_appendix_preset_is_a_grid_of_1960_images(tmp_path):
    (tmp_path / "c.toml").write_text("render.size = 32")
    cli("render", "--preset", "appendix-f", "--run", tmp_path, "--config", tmp_path / "c.toml", "--workers", 1)
    dataset = robustsign.load_dataset(tmp_path)
    assert len(dataset) == len(np.unique(np.stack(list(dataset.factors.values()), 1), axis=0)) == 35 * 7 * 8
    assert not set(dataset.groups[dataset.indices("test")]) & set(dataset.groups[dataset.indices("train")])
    flags = "--run", tmp_path, "--config", TINY
    cli("train-encoder", *flags)
    cli("attack", "--only", "fog", "--no-baselines", *flags)
    report = (tmp_path / "report.html").read_text()
    assert "Table 8, as reported" in report and "Table 3" not in report and "rendered, not real" in report


def test_the_projection_agrees_with_pybullet_to_within_a_pixel():
    """Each texel's colour says where it is, so every pixel of the face can be checked."""
    down, right = np.indices((TEXELS, TEXELS))
    coded, checked = np.stack([right, down, 0 * down], -1) / 255, 0
    with opened(STREET, "val", 0) as scene:
        for shot in (STREET.shot("val", number, number % 8) for number in range(24)):
            unlit = replace(shot, shade=1, view=replace(shot.view, sunshine=0))
            raw, visible = scene.raw(unlit, coded)
            expected = STREET.designs[shot.label].in_texels(shot.view.on_face(96))
            texels_per_pixel = np.abs(np.gradient(expected, axis=(0, 1))).max(0)
            # PyBullet cuts off at whole texels and grey levels.
            error = (np.abs(raw[..., :2] + 0.5 - expected) - 1.5).clip(0) / texels_per_pixel
            assert error[visible].max() < 0.25
            checked += visible.sum()
    assert checked > 50_000


def test_a_projected_sticker_looks_like_a_rendered_one():
    renderings = search_renderings(STREET, 1)
    model = Classifier(
        name="m", target=Target(None, (64, 48)), outputs=8, digest="", card={}, device=torch.device("cpu")
    )
    views = projected(STREET, renderings, model)
    sticker = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    found = to_bytes(
        views.stickered(torch.arange(8), to_floats(sticker[None]).expand(8, -1, -1, -1), torch.tensor([[75, 60]] * 8))
    )
    with opened(STREET, "search", 0) as scene:
        for (shot, raw, *_), image in zip(renderings, found, strict=True):
            clean, stuck = (
                np.asarray(Image.fromarray(shot.view.developed(each)).resize((48, 64), Image.Resampling.BILINEAR), int)
                for each in (raw, scene.raw(shot, with_sticker(shot.face, sticker, (75, 60)))[0])
            )
            changed = (clean != stuck).any(-1)
            assert np.abs(image - stuck)[changed].mean() < 0.2 * np.abs(clean - stuck)[changed].mean()


def test_placements_are_all_those_that_lie_on_the_face():
    outline = standard_designs()[1].outline
    fitting = {
        (t, left)
        for t in range(TEXELS - 14)
        for left in range(TEXELS - 14)
        if outline[t : t + 15, left : left + 15].all()
    }
    assert set(map(tuple, face_placements(torch.from_numpy(outline), 15).tolist())) == fitting
    assert not len(face_placements(torch.from_numpy(outline), 120)) and not len(
        face_placements(torch.from_numpy(outline), 200)
    )


def test_outlines_come_from_the_transparency_and_photos_from_one_split_each(artwork, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for name, colour in (("a.png", "blue"), ("b.jpg", "black")):
        Image.new("RGB", (80, 60), colour).save(photos / name)
    dataset = render(tmp_path / "run", 3, 3, "--signs", artwork, "--backgrounds", photos)
    assert dataset.class_names == ["Ring", "=<b>"]
    clear = np.flatnonzero(dataset.attributes["occlusion"] == 0)
    for label, mask in zip(dataset.labels[clear], dataset.regions(clear, (96, 96)), strict=True):
        assert (ndimage.binary_fill_holes(mask) != mask).any() == (label == 0)
    blue = {
        split: set((np.median(pixels(dataset, split)[:, [0, -1]][:, :, [0, -1]][..., 2], (1, 2)) > 2).tolist())
        for split in ("train", "test")
    }
    assert sorted(map(tuple, blue.values())) == [(False,), (True,)]
    (photos / "b.jpg").unlink()
    assert "needs 2 or more" in render(tmp_path / "run", 3, 3, "--backgrounds", photos, status=2)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: Image.new("RGB", (50, 50)).save(path), "has no transparency"),
        (lambda path: Image.new("RGBA", (50, 50)).save(path), "has nothing opaque"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "is not a readable image"),
        (lambda path: path.unlink(), "is missing"),
    ],
)
def test_bad_artwork_is_named(artwork, tmp_path, spoil, cause):
    spoil(artwork / "cross.png")
    assert f"cross.png {cause}" in render(tmp_path / "run", 1, 1, "--signs", artwork, status=2)


class RedOrGreen(torch.nn.Module):
    """Red or green by the middle of the image, which a large sticker of the other colour overturns."""

    def forward(self, images):
        return 50 * images[:, :2, 6:-6, 6:-6].mean((2, 3))


def test_a_3d_sticker_is_found_confirmed_and_exported(artwork, tmp_path, rendered):
    (photos := tmp_path / "photos").mkdir()
    Image.new("RGB", (80, 60), "grey").save(photos / "grey.png")
    dataset = render(tmp_path / "data", 0, 10, "--signs", artwork, "--backgrounds", photos)
    options = {"only": "sticker_3d", "image_size": 24, "effort": 0.15, "sticker_cm": 35, "classes": dataset.class_names}
    (results := robustsign.evaluate(RedOrGreen(), dataset, **options)).save(tmp_path / "run")
    table, stickers = figures(tmp_path / "run"), pd.read_csv(tmp_path / "run/stickers_3d.csv")
    # The ring is too narrow for it.
    assert stickers["class"].tolist() == ["'=<b>"] and "fits nowhere" in table.reason.sticker_3d
    assert 0 < stickers.fooled[0] == table.correct.clean - table.correct.sticker_3d
    assert stickers.fooled_at_random[0] == table.correct.clean - table.correct.sticker_3d_random
    to_print = Image.open(tmp_path / "run" / stickers["print"][0])
    assert to_print.width / to_print.info["dpi"][0] * 2.54 == pytest.approx(35, abs=0.1)
    assert np.asarray(to_print).mean((0, 1))[:2] == pytest.approx((255, 0), abs=30)
    examples = [example for example in results.evidence.examples if example["condition"] == "sticker_3d"]
    for example in examples:
        stuck, clean = (np.array(Image.open(tmp_path / "run" / example[key])) for key in ("file", "clean"))
        near_face = ndimage.binary_dilation(dataset.regions([example["image"]], (24, 24))[0], iterations=3)
        assert RedOrGreen()(to_floats(stuck[None])).argmax() == 0 and near_face[(stuck != clean).any(-1)].all()
    report = (tmp_path / "run/report.html").read_text()
    assert "Stickers on the sign itself" in report and "Operating envelope" in report and "=<b>" not in report
    with pytest.raises(ValueError, match="render --scene street"):
        robustsign.evaluate(RedOrGreen(), rendered, only="sticker_3d")


class NeedsLight(torch.nn.Module):
    def forward(self, images):
        return torch.nn.functional.pad(images.mean((1, 2, 3))[:, None] - 0.2, (0, 7))


def test_the_envelope_splits_the_clean_outcomes_by_their_conditions(tmp_path):
    dataset = render(tmp_path, 0, 4)
    robustsign.evaluate(NeedsLight(), dataset, only="clean", classes="studio").save(tmp_path)
    outcomes = pd.read_csv(tmp_path / "outcomes.csv")
    bands = json.loads((tmp_path / "results.json").read_text())["envelope"]
    assert pd.DataFrame(bands).groupby("attribute").n.sum().to_dict() == dict.fromkeys(
        ("distance", "light", "occlusion", "yaw"), 32
    )
    for band in bands:
        values = np.abs(dataset.attributes[band["attribute"]][outcomes.image])
        assert band["accuracy"] == outcomes.correct[(band["from"] <= values) & (values < band["to"])].mean()
    lines = (tmp_path / "report.md").read_text().splitlines()
    header = next(index for index, line in enumerate(lines) if line.startswith("| Light, where"))
    shown = dict(zip(lines[header].split("|")[2:-1], lines[header + 2].split("|")[2:-1], strict=True))
    for band in (band for band in bands if band["attribute"] == "light"):
        cell = shown[f" {band['from']} to {band['to']} "]
        assert float(cell.split("%")[0]) == pytest.approx(100 * band["accuracy"], abs=0.1)
        assert cell.endswith(f"n = {band['n']}) ")


def test_each_speed_limit_has_a_text_of_its_own_and_older_streets_keep_theirs():
    varied, older = (Street(standard_designs(), 32, 0, varies_limits=varies) for varies in (True, False))
    for slot, design in enumerate(standard_designs()):
        new, old = (street.shot("test", 0, slot) for street in (varied, older))
        assert new.view == old.view and np.array_equal(new.face, old.face) == (design.name != "speed_limit")
    limits = [SpeedLimit.drawn(np.random.default_rng(seed), seed % 2 == 0) for seed in range(200)]
    assert {digit for limit in limits for digit in limit.number} == set("0123456789")
    for limit in limits[:20]:
        limit.draw(Canvas((255, 255, 255)))
