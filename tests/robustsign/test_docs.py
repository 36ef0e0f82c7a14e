"""The manual: its guides run, its links lead somewhere, and it stays short."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests import guides
from tests.helpers import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
ON_THE_WHEEL = ("first-verdict", "comparison")  # .ci/run follows these outside the checkout


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides") / "example"
    cli("example", folder)
    return folder


@pytest.mark.parametrize("name", sorted({path.stem for path in guides.GUIDES.glob("*.md")} - set(ON_THE_WHEEL)))
def test_a_guide_runs_as_it_is_written(example, tmp_path, monkeypatch, name):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    guides.follow(name, shutil.copytree(example, tmp_path / "example"))


def test_the_example_replaces_nothing(example, tmp_path):
    assert "exists" in cli("example", tmp_path, status=2)
    (example / "notes.txt").write_text("mine")
    cli("example", example)
    assert (example / "notes.txt").exists()


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (*PAGES, ROOT / "CHANGELOG.md", ROOT / "results/README.md", ROOT / "results/recipes/README.md"):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_manual_stays_short():
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES) <= 24_000


def test_threats_lists_every_condition_with_its_unit_its_suites_and_what_it_runs_on():
    rows = {line.split()[0]: " ".join(line.split()) for line in cli("threats").splitlines()}
    assert rows["shadow"] == "shadow Worst shadow 57 percent darker road, audit classifiers, detectors"
    assert rows["phantom"].endswith("audit detectors") and rows["fog"].endswith("classifiers, detectors, rigs")
