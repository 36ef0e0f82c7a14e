"""The real commands on a tiny budget: repeating, resuming, and failing well."""

import errno
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import robustsign
from robustsign.attacks.pixels import to_floats
from robustsign.core import storage
from robustsign.core.parallel import core_count
from robustsign.core.run import Run
from robustsign.training import loop
from tests.helpers import TINY, class_folders, cli, figures, replayed, save_photo

MODELS = ["cnn", "filter-vae+linear", "filter-vae+mlp", "filter-vae+spn", "fsr", "kemlp-advtrain", "kemlp-doa"]


def tiny(*arguments, run, status=0):
    return cli(*arguments, "--run", run, "--config", TINY, "--device", "cpu", status=status)


def weights(run):
    """As digests: pytest would take hours to print the difference of the bytes."""
    return {path.parent.name: storage.file_digest(path) for path in run.glob("models/*/weights.safetensors")}


def test_a_run_has_every_model_under_every_threat(finished_run):
    table = figures(finished_run)
    assert table.groupby("model").size().to_dict() == dict.fromkeys(MODELS, 20)
    assert ((table.ci_low <= table.accuracy) & (table.accuracy <= table.ci_high) & (table.n > 0)).all()
    attacks = table[table.bound == "upper"]
    assert set(attacks.index) == {"pgd_linf", "linf_worst", "sticker", "sticker_optimized"}
    assert (attacks.correct <= attacks.clean_correct).all()
    assert table.severity[["brightness", "pixelate", "fog"]].unique().tolist() == [8, 7, 5]
    report = (finished_run / "report.html").read_text()
    assert all(
        text in report for text in ("briefly trained", "interpolation", "Table 7, as reported", "Latent traversals")
    )
    assert "could not be made" not in report


def test_killed_again_and_again_it_ends_with_the_same_results(finished_run, tmp_path):
    script = "import robustsign.training.loop as t; t._SECONDS_BETWEEN_CHECKPOINTS = 0; "
    script += "import robustsign.cli.app as a; a.main()"
    command = [sys.executable, "-c", script, "run", "--run", tmp_path, "--config", TINY, "--device", "cpu", "--quiet"]
    for sign in (
        "checkpoints/dataset-*/images.npy",
        "checkpoints/filter-vae*",
        "checkpoints/kemlp-doa*",
        "outcomes.sqlite-journal",
    ):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while not any(tmp_path.glob(sign)):
                assert process.poll() is None, f"the run ended before {sign} appeared"
                time.sleep(0.002)
            process.kill()
    tiny("run", run=tmp_path)
    assert weights(tmp_path) == weights(finished_run)
    assert (tmp_path / "results.csv").read_bytes() == (finished_run / "results.csv").read_bytes()


def test_a_finished_run_trains_and_attacks_nothing_again(run, monkeypatch):
    before = (run / "results.csv").read_bytes()
    monkeypatch.setattr(loop, "_rate", None)
    monkeypatch.setattr("robustsign.attacks.trial.Trial.__init__", None)
    tiny("run", run=run)
    assert (run / "results.csv").read_bytes() == before and not (run / "superseded").exists()


def test_lost_pictures_are_made_again(run):
    lost = next(run.glob("examples/*/sticker/*.png"))
    picture = lost.read_bytes()
    lost.unlink()
    tiny("attack", run=run)
    assert lost.read_bytes() == picture


def test_models_trained_side_by_side_are_the_same(finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr("robustsign.training.scheduling._train", None)  # so not in this process
    workers = max(2, core_count())  # which leaves each one thread, as here
    tiny("train-baseline", "cnn", "kemlp-doa", "--data", finished_run, "--workers", workers, run=tmp_path)
    assert weights(tmp_path) == {name: weights(finished_run)[name] for name in ("cnn", "kemlp-doa")}


def test_other_settings_set_work_aside_and_the_old_ones_bring_it_back(run):
    original, results = weights(run)["cnn"], (run / "results.csv").read_bytes()
    assert "other settings (seed)" in tiny("train-baseline", "cnn", "--seed", 1, run=run)
    assert weights(run)["cnn"] != original
    assert "Took cnn back" in tiny("train-baseline", "cnn", run=run)
    assert weights(run)["cnn"] == original
    tiny("attack", "--only", "fog", run=run)
    assert next(run.glob("superseded/results-*/results.csv")).read_bytes() == results


def test_attack_trains_missing_baselines_unless_told_not_to(run):
    shutil.rmtree(run / "models/cnn")
    tiny("attack", "--only", "clean", "--no-baselines", run=run)
    assert "cnn" not in set(figures(run).model)
    assert "missing baselines first: cnn" in tiny("attack", "--only", "clean", run=run)
    assert sorted(figures(run).model) == MODELS


def test_a_model_scores_the_same_by_name_by_folder_and_alone(run, tmp_path):
    expected = figures(run).query("model == 'filter-vae+spn'")
    tiny("attack", "--model", run / "models/filter-vae+spn", "--data", run / "dataset", run=tmp_path / "other")
    assert figures(tmp_path / "other").equals(expected)


def test_stickers_can_be_held_to_the_sign(run):
    tiny("attack", "--model", "cnn", "--only", "sticker", "--sticker-region", "sign", "--limit", 16, run=run)
    dataset, examples = (
        robustsign.load_dataset(run / "dataset"),
        json.loads((run / "results.json").read_text())["examples"],
    )
    stickers = [example for example in examples if example["condition"] == "sticker"]
    assert stickers
    for example in stickers:
        stickered, clean = (
            np.array(robustsign.data.photos.decoding.open_photo(run / example[key])) for key in ("file", "clean")
        )
        assert dataset.regions([example["image"]], (32, 32))[0][(stickered != clean).any(-1)].all()


def test_exports_score_the_same_and_know_their_classes(run, tmp_path):
    tiny("export", run=run)
    dataset = robustsign.load_dataset(run / "dataset")
    images = to_floats(dataset.pixels(dataset.indices("test"), (32, 32)))
    for name in MODELS:
        ours, exported = (
            robustsign.load_model(path, device="cpu") for path in (run / "models" / name, run / f"exports/{name}.onnx")
        )
        assert np.allclose(exported(images), ours(images), rtol=1e-3, atol=1e-3), name
        assert exported.class_names == dataset.class_names
    dataset.read(0).save(tmp_path / "photo.png")
    answer = dataset.class_names[
        robustsign.load_model(run / "models/cnn")(to_floats(dataset.pixels([0], (32, 32)))).argmax()
    ]
    assert cli("predict", tmp_path / "photo.png", "--model", run / "exports/cnn.onnx").split()[-2] == answer


def test_saved_examples_of_our_models_replay(finished_run):
    assert replayed(finished_run, "--device", "cpu") > 0


def test_photos_without_splits_train_every_model_and_are_never_tested_on_what_they_trained_on(tmp_path):
    data, run = class_folders(tmp_path / "data", ("red", "green", "blue"), each=10), tmp_path / "run"
    save_photo(tmp_path / "more/blue/0.png", 2)
    for path in list(tmp_path.rglob("*.png")):  # the normalising layer sees nothing in one flat colour
        ImageOps.expand(Image.open(path), 6, "grey").save(path)
    assert "held out" in tiny("run", "--data", data, "--only", "fog", run=run)
    table = figures(run).loc["clean"].set_index("model")
    assert sorted(table.index) == MODELS and set(table.n) == {6} and table.accuracy["cnn"] == 1
    assert "needs data with factor labels" in tiny("train-encoder", "--method", "filter-vae-indexed", run=run, status=2)
    tiny("attack", "--data", tmp_path / "more", "--model", "cnn", "--only", "clean", run=run)
    assert figures(run).correct.clean == 1


def test_own_kemlp_rules(run, tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('[border.octagon]\nclasses = ["stopp"]\nkinds = ["permissive"]')
    assert "Did you mean 'stop'" in tiny("train-baseline", "kemlp-doa", "--rules", rules, run=run, status=2)
    rules.write_text(rules.read_text().replace("stopp", "stop"))
    tiny("train-baseline", "kemlp-doa", "--rules", rules, run=run)
    assert len(robustsign.load_model(run / "models/kemlp-doa").target.judge.weights) == 2


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train-encoder", "robustsign render"),
        ("attack", "robustsign render"),
        ("report", "robustsign attack"),
        ("replay", "robustsign attack"),
    ],
)
def test_a_missing_stage_is_named(tmp_path, command, advice):
    assert advice in tiny(command, run=tmp_path, status=2)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("dataset/images.npy", "train-encoder"),
        ("dataset/dataset.json", "render"),
        ("models/cnn/weights.safetensors", "attack"),
        ("models/fsr/model.json", "run"),
        ("outcomes.sqlite", "attack"),
        ("outcomes.csv", "report"),
        ("results.json", "report"),
    ],
)
def test_a_truncated_file_is_named(run, file, command):
    (run / file).write_bytes((run / file).read_bytes()[: (run / file).stat().st_size // 2])
    assert f"{file} is missing, truncated or damaged" in tiny(command, run=run, status=2)


@pytest.mark.parametrize(
    "file", ["dataset/dataset.json", "models/cnn/model.json", "results.json", "run.json", "outcomes.sqlite"]
)
def test_a_newer_format_is_refused_and_left_alone(run, file):
    if file.endswith("json"):
        (run / file).write_text(json.dumps(json.loads((run / file).read_text()) | {"format_version": 99}))
    else:
        sqlite3.connect(run / file).executescript("PRAGMA user_version = 99").connection.close()
    before = (run / file).read_bytes()
    assert "Upgrade robustsign" in tiny("run", run=run, status=2)
    assert (run / file).read_bytes() == before


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        ("[encoder]\nstepz = 3", (), "Did you mean 'encoder.steps'"),
        ("[encoder]\nsteps = -3", (), "encoder.steps = -3"),
        ("My settings\nseed = 1", (), "not valid TOML"),
        ("", ("--profile", "fast"), "Unknown profile"),
        ("", ("--only", "fogg"), "Did you mean 'fog'"),
        ("", ("--eps", "8"), "attack.eps"),
        ("", ("--sticker-fill", "blak"), "--sticker-fill"),
        ("", ("--require", "nowhere.toml"), "no file nowhere.toml"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, config, flags, cause):
    (tmp_path / "c.toml").write_text(config)
    assert cause in cli("run", "--run", tmp_path / "run", "--config", tmp_path / "c.toml", *flags, status=2)
    assert not (tmp_path / "run").exists()


def test_a_config_as_people_save_it(tmp_path):
    save_photo(tmp_path / "données/x/0/a.png")
    text = (
        "\ufeffSeed = 3\r\n\r\n[DATA]\r\nPath = 'données\\x'\r\n[Attack]\r\nSticker-Size = 2\r\nonly = \"Sticker\"\r\n"
    )
    (tmp_path / "c.toml").write_bytes(text.encode())
    cli("attack", "--model", "tests.helpers:ColourModel", "--config", tmp_path / "c.toml", "--run", tmp_path / "run")
    assert figures(tmp_path / "run").severity.sticker == 2


def test_a_full_disk_loses_nothing(run, monkeypatch):
    def half_written(path, content):
        with path.open("wb") as file:
            file.write(content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    before = storage.file_digest(run / "results.csv", run / "report.html")
    monkeypatch.setattr(Path, "write_bytes", half_written)
    assert "disk is full" in tiny("attack", run=run, status=4)
    assert storage.file_digest(run / "results.csv", run / "report.html") == before and not any(run.glob(".partial*"))


def test_a_diverged_baseline_is_reported_and_costs_no_other_results(run, tmp_path):
    (tmp_path / "c.toml").write_text(TINY.read_text().replace("cnn = {", "cnn = { learning_rate = 1e30,"))
    flags = "--run", run, "--config", tmp_path / "c.toml"
    assert "Lower its learning_rate" in cli("train-baseline", "cnn", *flags, status=4)
    assert "cnn is missing from these results" in cli("attack", "--only", "clean", *flags, status=4)
    assert sorted(figures(run).model) == MODELS[1:]


def test_a_second_process_is_turned_away(run):
    with Run(run).locked():
        assert "Another robustsign process" in tiny("attack", run=run, status=4)


def test_help_needs_no_torch_and_attacking_no_pybullet(run):
    def loaded_by(module, *arguments):
        script = f"import atexit, sys; atexit.register(lambda: print({module!r} in sys.modules)); "
        script += "import robustsign.cli.app as a; a.main()"
        return subprocess.run(
            [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
        ).stdout.split()[-1]

    assert loaded_by("torch", "--help") == loaded_by("torch", "attack", "--help") == "False"
    assert loaded_by("pybullet", "attack", "--run", run, "--model", "cnn", "--only", "clean") == "False"
