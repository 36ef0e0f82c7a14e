"""Run folders as released versions wrote them must open whole. Never rewrite one: add the next release's."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import pytest

import robustsign
from robustsign.config.recipes import stated
from robustsign.config.training import HeadSettings
from robustsign.core.run import Run
from robustsign.moved import MOVED
from robustsign.study.plan import read_study, trials_of
from robustsign.study.running import Runner
from robustsign.threats.keys import key_of
from robustsign.threats.noise import Pgd
from robustsign.threats.registry import built_in
from tests.helpers import cli, figures, replayed, requirements

ROOT = Path(__file__).parents[2]
OLDEST_SETTINGS = """
device = "cpu"
workers = 1
render = { size = 32, colours = 2, angles = 10 }
data = { training_size = 32 }
encoder = { steps = 300, batch_size = 16 }
heads = { steps = 200 }
cnn = { width = 4, steps = 60, batch_size = 16 }
kemlp = { width = 4, steps = 150, batch_size = 16, attack_steps = 1, sticker_candidates = 2 }
fsr = { width = 8, steps = 8, batch_size = 8, attack_steps = 1 }
attack = { corruption_images = 8, linf_images = 4, sticker_images = 2, map_images = 1, pgd_steps = 4, effort = 0.1 }
"""
# Each run of 291cdf9.tar.xz, with the command that made it and its exit status.
RUNS = {
    "studio": ("run --require requirements.toml", 1),
    "trained": ("attack --data photos --model cnn --only fog,sticker", 0),
    "supplied": (
        "attack --data photos --model model.onnx --classes gtsrb --suite audit --first 24 --require requirements.toml",
        1,
    ),
}
COUNTS = ["model", "severity", "n", "correct", "bound", "clean_correct"]


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/stored/291cdf9.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)


def stored_outcomes(run):
    with closing(sqlite3.connect(Path(run, "outcomes.sqlite"))) as database:
        return database.execute("SELECT key, count(*) FROM jobs JOIN outcomes ON job = id GROUP BY key").fetchall()


def released_rows(run):
    """An audit has gained the suite road since, which also counts in every_threat."""
    road = [name for name, threat in built_in().items() if threat.about.suite == "road"]
    return figures(run).drop([*road, "every_threat"], errors="ignore")


def has_only_gained_the_road(run, outcomes):
    """In jobs: six attacks, and four conditions at five severities."""
    gained = 26 if "shadow" in figures(run).index else 0
    return set(outcomes) <= set(stored_outcomes(run)) and len(stored_outcomes(run)) == len(outcomes) + gained


def again(name, run):
    command, status = RUNS[name]
    return cli(*command.split(), "--run", run, "--config", "settings.toml", status=status)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_opens_replays_and_resumes_with_no_work_done_again(released, name):
    table, outcomes = released_rows(name), stored_outcomes(name)
    assert "Report:" in cli("report", name, status=RUNS[name][1])
    assert replayed(name, "--device", "cpu") > 0
    printed = again(name, name)
    assert "Saved" not in printed and Path(name, "superseded").exists() == (name == "supplied")
    assert has_only_gained_the_road(name, outcomes) and released_rows(name)[COUNTS].equals(table[COUNTS])


def test_a_fresh_run_has_the_released_keys_and_outcomes(released):
    again("supplied", "fresh")
    assert has_only_gained_the_road("fresh", stored_outcomes("supplied"))
    fresh, stored = (
        pd.read_csv(f"{run}/outcomes.csv").set_index("condition").loc[released_rows(run).index.unique()].reset_index()
        for run in ("fresh", "supplied")
    )
    columns = ["condition", "severity", "file", "correct"]
    assert fresh[columns].equals(stored[columns]) and 0 < stored.correct.mean() < 1
    assert released_rows("fresh")[[*COUNTS, "status"]].equals(released_rows("supplied")[[*COUNTS, "status"]])


def test_a_released_study_runs_no_trial_again(released):
    printed = cli("study", "study.toml", "--run", "run", "--out", "studies", "--config", "settings.toml", "--trials", 0)
    assert "1 of 1 " in printed and "not run" not in printed


def test_the_oldest_run_opens_and_resumes_with_no_model_trained_again(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/format-1.tar.xz", run := tmp_path / "run")
    (tmp_path / "c.toml").write_text(OLDEST_SETTINGS)
    stored = figures(run)
    assert "Report:" in cli("report", run)
    assert replayed(run, "--device", "cpu") > 0
    assert "Saved" not in cli("run", "--run", run, "--config", tmp_path / "c.toml", "--only", "fog,sticker")
    assert figures(run)[COUNTS].equals(stored[COUNTS]) and not (run / "superseded").exists()
    cli("attack", "--run", run, "--only", "clean", "--seed", 1, "--device", "cpu")  # a new seed, so afresh
    assert figures(run).correct.tolist() == stored.correct.clean.tolist() and stored.correct.clean.nunique() > 2


def test_a_new_setting_or_field_changes_a_key_only_when_it_is_used():
    class LaterHeads(HeadSettings):
        dropout: float = 0

    @dataclass(frozen=True)
    class LaterPgd(Pgd):
        restarts: int = 1
        decay: tuple = field(default_factory=tuple)

    assert stated("heads", LaterHeads()) == stated("heads", HeadSettings()) != stated("heads", LaterHeads(dropout=0.1))
    assert key_of(LaterPgd("pgd_linf", 8)) == "Pgd(name='pgd_linf', severity=8, after=(), steps=40)"
    assert key_of(LaterPgd("pgd_linf", 8, restarts=2)) != key_of(LaterPgd("pgd_linf", 8))
    LaterPgd.revision = 2
    assert key_of(LaterPgd("pgd_linf", 8)) != key_of(Pgd("pgd_linf", 8))


def test_released_import_paths_give_the_same_modules():
    from robustsign.encoders.vae import Vae
    from robustsign.errors import InputError

    assert Vae is robustsign.Vae
    with pytest.raises(InputError):
        robustsign.load_dataset("nowhere")
    for old, new in MOVED.items():
        assert import_module(f"robustsign.{old}") is import_module(f"robustsign.{new}")


def test_released_results_get_their_classes_names_back(released):
    """Format 1 left the data's classes as numbers, which a pattern then missed."""
    limit = requirements(Path(), condition="linf", severity=16, read_as="*_*", at_most=0.1)
    assert "37.5%" in cli("report", "supplied", "--require", limit, status=1)


def test_the_published_study_trials_are_all_found(tmp_path):
    """The full studio set takes too long to render here, so its digest stands in for it."""
    path, names = ROOT / "studies/robustness.toml", {file.stem for file in ROOT.glob("results/studies/trials/*.json")}
    data = json.loads((ROOT / "results/studio/models/cnn/model.json").read_text())["trained_on"]
    training_set = SimpleNamespace(recipe=lambda: {"data": data, "size": 64})
    with mock.patch.object(Runner, "_data", lambda *_: training_set):
        runner = Runner(Run(tmp_path), tmp_path, trials_of(read_study(path), path, None, {}), attack=True)
    assert len(runner.trials) == 66 and {name for _, name in runner.trials} <= names
