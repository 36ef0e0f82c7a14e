"""A rerun equals a fresh run, no image that trained a model tests it, and nothing of the user's is lost."""

import errno
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from tests.helpers import (
    TINY,
    class_folders,
    cli,
    figures,
    own_answers,
    random_pixels,
    requirements,
    save_onnx,
    save_photo,
    small_cnn,
)


def test_a_model_is_never_tested_on_what_trained_it_however_the_data_changes(tmp_path):
    data, run = class_folders(tmp_path / "data", ("red", "green", "blue"), each=20), tmp_path / "run"
    cli("train-baseline", "cnn", "--data", data, "--run", run, "--config", TINY)
    cli("export", "--run", run)

    def tested(model, source):
        cli("attack", "--model", model, "--data", source, "--only", "clean", "--run", run)
        return {Path(file).stem for file in pd.read_csv(run / "outcomes.csv").file}, figures(run).n.clean

    held_out, count = tested("cnn", data)
    assert count == 12
    next(file for file in data.glob("red/*") if file.stem not in held_out).unlink()
    assert tested("cnn", data) == tested(run / "exports/cnn.onnx", data) == (held_out, 12)
    for file in list(data.glob("*/*.png")):  # the same pixels under other names, in another format and a test split
        (tmp_path / "other/test" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).save(tmp_path / "other/test" / file.parent.name / f"copy-{file.stem}.bmp")
    save_photo(tmp_path / "other/test/red/new.png")
    assert tested("cnn", tmp_path / "other") == ({"new", *(f"copy-{name}" for name in held_out)}, 13)


@pytest.fixture
def attack(tmp_path):
    pixels = random_pixels(12)
    np.savez(tmp_path / "d.npz", images=pixels, labels=own_answers(small_cnn(), pixels))
    save_onnx(small_cnn(), tmp_path / "m.onnx", torch.zeros(1, 3, 12, 12))
    return "attack", "--data", tmp_path / "d.npz", "--model", tmp_path / "m.onnx", "--only", "fog,sticker"


@pytest.mark.parametrize("seed", range(3))
def test_any_series_of_edits_and_reruns_ends_as_a_fresh_run_does(tmp_path, seed):
    rng, flags = np.random.default_rng(seed), {}
    code = "import torch, beside\nfrom tests.helpers import small_cnn\ndef load():\n    net = small_cnn()\n"
    code += f"    net.load_state_dict(torch.load({str(tmp_path / 'w.pt')!r}))\n"
    (tmp_path / "m.py").write_text(code + "    return lambda x: net(torch.tensor(x) * beside.GAIN).argmax(1).numpy()")

    def new_data(number):
        np.savez(
            tmp_path / "d.npz",
            images=random_pixels(9, seed=number),
            labels=own_answers(small_cnn(), random_pixels(9, seed=number)),
        )

    edits = [
        new_data,
        lambda number: torch.save(small_cnn(seed=number).state_dict(), tmp_path / "w.pt"),
        lambda number: (tmp_path / "beside.py").write_text(f"GAIN = 1.{number}"),
        lambda number: Image.new("RGB", (3, 3), (120 * number, 0, 0)).save(tmp_path / "patch.png"),
        lambda number: (tmp_path / "classes.txt").write_text("\n".join(map(str, np.roll([0, 1, 2], number)))),
        lambda number: requirements(tmp_path, condition="fog", severity=number + 1, at_least=0.01, **{"class": number}),
        lambda number: flags.update(limit=5 + number),
        lambda number: flags.update(seed=number),
    ]

    def run(folder):
        files = {
            "model": "m.py:load",
            "data": "d.npz",
            "classes": "classes.txt",
            "sticker-image": "patch.png",
            "require": "r.toml",
            "run": folder,
        }
        options = (
            {name: tmp_path / file for name, file in files.items()} | flags | {"only": "fog,sticker", "sticker-size": 3}
        )
        cli("attack", *(f"--{name}={value}" for name, value in options.items()), status=(0, 1, 3))
        kept = ("results.csv", "outcomes.csv", "junit.xml", "examples/**/*.png")
        return {
            file.relative_to(tmp_path / folder): file.read_bytes()
            for name in kept
            for file in (tmp_path / folder).glob(name)
        }

    for edit in edits:
        edit(0)
    for index in rng.permutation(len(edits)):
        run("old")
        edits[index](int(rng.integers(1, 3)))
        if index in (1, 2, 3):
            shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
            assert run("old") == run("fresh")
    shutil.rmtree(tmp_path / "fresh")
    assert run("old") == run("fresh")


def test_the_users_files_in_a_run_folder_stay_where_they_are(attack, tmp_path):
    cli(*attack, "--run", run := tmp_path / "run")
    example = next(run.glob("examples/*/sticker/*.png"))
    mine = [
        save_photo(run / "examples/mine.png"),
        save_photo(run / "pictures/threats/mine.png"),
        example.with_name("notes.txt"),
    ]
    mine[-1].write_text("mine")
    annotated = save_photo(example).read_bytes()
    for flags in ((), ("--seed", 1), (), ("--seed", 1)):
        cli(*attack, "--run", run, *flags)
        assert all(file.is_file() for file in mine)
    assert annotated in [file.read_bytes() for file in run.glob("superseded/**/*.png")]


@pytest.mark.parametrize("full_at", ["outcomes.csv", "results.csv", "results.json", "report.html"])
def test_a_retry_after_a_full_disk_blames_nothing_else(attack, tmp_path, monkeypatch, full_at):
    def opened(path, mode="r", *arguments, really=Path.open, **options):
        if "w" in mode and path.name.endswith(full_at):
            raise OSError(errno.ENOSPC, "No space left on device")
        return really(path, mode, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", opened)
        assert "disk is full" in cli(*attack, "--run", tmp_path / "run", status=4)
    assert "settings" not in cli(*attack, "--run", tmp_path / "run") and not (tmp_path / "run/superseded").exists()


def test_a_locked_store_is_called_locked(attack, tmp_path):
    cli(*attack, "--run", tmp_path)
    with closing(sqlite3.connect(tmp_path / "outcomes.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        printed = cli(*attack, "--run", tmp_path, status=4)
    assert "locked" in printed and "full" not in printed


def test_runs_with_other_sticker_pictures_are_not_compared(attack, tmp_path):
    for name, file, colour in (("a", "p.png", "red"), ("b", "p.png", "blue"), ("c", "moved.png", "red")):
        Image.new("RGB", (5, 5), colour).save(tmp_path / file)
        cli(*attack, "--sticker-image", tmp_path / file, "--run", tmp_path / name)
    assert "cannot be compared" in cli("report", tmp_path / "a", tmp_path / "b", status=2)
    cli("report", tmp_path / "a", tmp_path / "c")


def test_models_of_one_name_are_paired_by_what_they_are(attack, tmp_path):
    for seed in range(2):
        (tmp_path / f"v{seed}").mkdir()
        save_onnx(small_cnn(seed=seed), tmp_path / f"v{seed}/model.onnx", torch.zeros(1, 3, 12, 12))
    for run, order in (("a", (0, 1)), ("b", (1, 0))):
        models = (f"--model={tmp_path}/v{seed}/model.onnx" for seed in order)
        cli("attack", "--data", tmp_path / "d.npz", *models, "--only", "clean", "--run", tmp_path / run)
    assert figures(tmp_path / "a").correct.nunique() == 2
    rows = [
        line.split("clean")[1].split()
        for line in cli("report", tmp_path / "a", tmp_path / "b").splitlines()
        if " clean " in line
    ]
    assert len(rows) == 2 and all(old == new for _, old, new, *_ in rows)
