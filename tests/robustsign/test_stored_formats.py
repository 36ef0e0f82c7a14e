"""Run folders as released versions wrote them must open whole. Never rewrite one: add the next format's."""

import shutil
from pathlib import Path

import pytest

from tests.helpers import cli, figures

ARCHIVES = sorted((Path(__file__).parents[1] / "stored").glob("format-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_stored_run_opens_and_scores_as_it_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    stored = figures(tmp_path)
    assert "Report:" in cli("report", tmp_path)
    assert "examples confirmed" in cli("replay", tmp_path, "--device", "cpu")
    cli("attack", "--run", tmp_path, "--only", "clean", "--seed", 1, "--device", "cpu")  # a new seed, so afresh
    assert figures(tmp_path).correct.tolist() == stored.correct.clean.tolist()
    assert stored.correct.clean.nunique() > 2
