"""The tables in the docs say what the files in results/ say."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import robustsign
from robustsign.data.samples.repeats import Repeats
from tests.helpers import ColourModel, colour_pixels

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "results/tables.py"))


def test_the_tables_are_up_to_date():
    pages = [path.read_text("utf-8") for path in SCRIPT["PAGES"]]
    assert [SCRIPT["with_fresh_tables"](page) for page in pages] == pages, "Run python results/tables.py."
    edited = pages[-1].replace("| `cnn-hardened` | ", "| `cnn-hardened` | 1", 1)
    assert edited != pages[-1] and SCRIPT["with_fresh_tables"](edited) == pages[-1]


def test_the_stored_mean_under_corruption_is_that_of_the_run(tmp_path):
    labels = [0, 1, 2] * 4
    results = robustsign.evaluate(ColourModel(), (colour_pixels(labels) // 16, labels), "corruptions")
    results.save(tmp_path)
    SCRIPT["store_means"](tmp_path, tmp_path)
    stored = pd.read_csv(tmp_path / "corruption-means.csv").iloc[0]
    mean = results.to_frame().query("condition != 'clean'").accuracy.mean()
    assert stored.ci_low < mean < stored.ci_high and stored.accuracy == pytest.approx(mean)


def test_that_mean_allows_for_several_frames_of_one_sign(tmp_path):
    labels = [0, 1, 2] * 20
    results = robustsign.evaluate(ColourModel(), (colour_pixels(labels) // 16, labels), "corruptions")
    widths = []
    for repeats in (None, Repeats.declared(10, np.array(labels))):
        replace(results, repeats=repeats).save(tmp_path)
        SCRIPT["store_means"](tmp_path, tmp_path)
        stored = pd.read_csv(tmp_path / "corruption-means.csv").iloc[0]
        widths.append(stored.ci_high - stored.ci_low)
    assert widths[1] > 1.5 * widths[0]
