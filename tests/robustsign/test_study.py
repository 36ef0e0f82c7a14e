import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from robustsign.study import summary
from robustsign.study.plan import read_study, trials_of
from tests.helpers import TINY, cli

SHIPPED = sorted((Path(__file__).parents[2] / "studies").glob("*.toml"))
STUDY = """
Title = "<b>Mine</b>"
methods = "beta-vae-h"
seeds = [0, 1]
[variants]
"=sound | one" = { attack.only = "fog, sticker" }
wild = { encoder.learning_rate = 1e30 }
[reported]
wild = { mig = 0.777 }
"""


def test_a_study_resumes_runs_in_parallel_and_keeps_its_failures(rendered, tmp_path):
    (tmp_path / "s.toml").write_text(STUDY)
    command = "study", tmp_path / "s.toml", "--run", tmp_path / "run", "--out", tmp_path / "out", "--config", TINY
    command += "--data", rendered
    assert "1 of 2 (1 not run)" in cli(*command, "--trials", 1)
    assert "(3 of 3)" in cli(*command, "--workers", 2)
    table, report = pd.read_csv(tmp_path / "out/s/results.csv"), (tmp_path / "out/s/report.md").read_text()
    assert table.row.tolist() == ["'=sound | one", "wild"] * 2 and table.status.tolist() == ["finished", "failed"] * 2
    assert table.mig[0] != table.mig[2] and f"{table.mig.mean():.3f} ± {table.mig.std():.3f}" in report
    assert table.robust[0] == pytest.approx((table.corruptions[0] + table.sticker[0]) / 2)
    for text in ("| wild | 0 of 2 (2 failed) |", "diverged at step", "0.777", "&lt;b&gt;Mine", r"\=sound \| one"):
        assert text in report
    pictures = re.findall(r"\]\((.+\.png)\)", report)
    assert len(pictures) == 4 and all((tmp_path / "out/s" / picture).is_file() for picture in pictures)
    shutil.rmtree(tmp_path / "run")  # the records alone are enough
    assert "Finished" not in cli(*command)
    assert (tmp_path / "out/s/report.md").read_text() == report
    (tmp_path / "all.toml").write_text('combines = ["s.toml"]')
    assert "Finished" not in cli("study", tmp_path / "all.toml", *command[2:])
    assert pd.read_csv(tmp_path / "out/all/results.csv").drop(columns="row").equals(table.drop(columns="row"))


def test_the_table_has_the_steps_that_were_trained(rendered, tmp_path):
    (path := tmp_path / "s.toml").write_text(
        'methods = "filter-vae-hardened"\nseeds = [0]\nattack = false\n[variants.short]\nhardening.steps = 3'
    )
    cli("study", path, "--run", tmp_path / "run", "--out", tmp_path / "out", "--config", TINY, "--data", rendered)
    assert pd.read_csv(tmp_path / "out/s/results.csv").steps.tolist() == [3]


def test_a_trial_that_combined_studies_share_counts_once(tmp_path):
    (tmp_path / "a.toml").write_text("seeds = [0, 1]")
    (tmp_path / "b.toml").write_text("[sweep.encoder]\nomega = [0.4, 1]")  # 0.4 is the default
    (path := tmp_path / "both.toml").write_text('Combines = "a.toml, b.toml"')
    found = [(trial.row, trial.settings.seed) for trial in trials_of(read_study(path), path, None, {})]
    assert found == [("a: filter-vae", 0), ("a: filter-vae", 1), ("b: omega = 1", 0)]


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_shipped_studies_have_one_budget_and_a_row_for_each_reported_figure(path):
    study = read_study(path)
    trials = trials_of(study, path, None, {})
    steps = {"dsprites-grid": 6000, "hardening": 4000}.get(path.stem, 10_000)
    assert {(trial.settings.encoder.steps, trial.settings.encoder.pair_share) for trial in trials} == {(steps, 0.1)}
    assert study.reported.keys() <= {trial.row for trial in trials} and len(trials) > 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('methods = ["filter-vea"]', "Did you mean 'filter-vae'"),
        ("seed = 1", "Did you mean 'seeds'"),
        ("[sweep.encoder]\nomegaa = [1]", "Did you mean 'encoder.omega'"),
        ("[variants.a]\nencoder.steps = 0", "encoder.steps = 0"),
        ('combines = ["s.toml"]', "combines studies itself"),
        ('combines = ["gone.toml"]', "gone.toml"),
        ('combines = ["other.toml"]\nseeds = [1]', "cannot set seeds"),
        (f"seeds = {list(range(10_001))}", "limit of 10,000"),
    ],
    ids=range(8),
)
def test_a_bad_study_is_refused_before_any_work(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    assert cause in cli("study", tmp_path / "s.toml", "--run", tmp_path / "run", status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("robust", "answer"),
    [
        ([1, 2, 3, 4, 5, 6], "the more robust"),
        ([6, 5, 4, 3, 2, 1], "the less robust"),
        ([3, 6, 1, 5, 2, 4], "no clear link"),
    ],
)
def test_the_answer_follows_the_data_whichever_way_it_falls(robust, answer):
    table = pd.DataFrame(dict.fromkeys(("row", "mig", "dci", "clean"), np.arange(6)) | {"robust": robust})
    assert answer in summary.answer(table) and "Too few" in summary.answer(table[:3])
