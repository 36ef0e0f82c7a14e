"""Derives an unpacked bundle's figures and verdicts again from its outcomes, and says what differs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np

from robustsign.core import storage
from robustsign.core.release import release
from robustsign.report.bundle import MANIFEST, stated_facts
from robustsign.report.writing import write_report
from robustsign.results.files import load_results, pictures_digest, read_content, write_tables
from robustsign.results.ownership import EVIDENCE_TABLES, JUNIT, REPORTS
from robustsign.results.results import MISSED, AccuracyFigure, Results
from robustsign.results.verdicts import Verdict

_DERIVED_TABLES = ("results.csv", "approaches.csv", "range.csv", *(f"{name}.csv" for name in EVIDENCE_TABLES))
_PICTURES_OF_AN_EXAMPLE = ("file", "clean", "attacked", "region", "surroundings")
_STATED = ("n", "correct", "accuracy", "ci_low", "ci_high", "status")
_DRAWN = re.compile(rb"data:image/[^\"]*")  # other releases of the libraries compress and draw otherwise
_JUNIT_OUTCOME = re.compile(rb"<(failure|error|system-out)\b")


@dataclass(frozen=True)
class Checked:
    results: Results
    verdicts: list[Verdict]
    differences: list[str]
    other_release: str  # that wrote it, if this one did not


def check(folder: Path, scratch: Path) -> Checked:
    """What is derived is written to `scratch`, to compare it with the bundle's own."""
    manifest = storage.read_json(folder / MANIFEST, "bundle")
    differences = list(_of_files(folder, manifest["files"]))
    content = read_content(folder)
    results = load_results(folder, checks_hashes=False)
    write_tables(results, scratch)
    verdicts = write_report(results, scratch)
    is_same_release = manifest["written_by"] == release()
    differences += _of_inner_hashes(folder, content, results)
    for figure, stated in zip(results.figures, content["figures"], strict=True):
        differences += _of_figure(figure, stated, results)
    differences += _of_manifest(manifest, stated_facts(results, verdicts))
    differences += _of_verdicts(folder, scratch)
    # Another release has other columns and other words.
    if is_same_release:
        has_own_tables = release().endswith("+" + results.info["versions"].get("source", ""))
        differences += _of_texts(folder, scratch, has_own_tables)
    return Checked(results, verdicts, differences, "" if is_same_release else manifest["written_by"])


def _of_files(folder: Path, hashes: Mapping[str, str]) -> Iterator[str]:
    present = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    for name in sorted({*hashes, *present} - {MANIFEST}):
        if name not in present:
            yield f"{name} is missing."
        elif name not in hashes:
            yield f"{name} was added."
        elif storage.file_digest(present[name]) != hashes[name]:
            yield f"{name} was changed: its hash is not the manifest's."


def _of_inner_hashes(folder: Path, content: Mapping[str, Any], results: Results) -> Iterator[str]:
    for name in ("outcomes", "properties"):
        if (expected := content.get(f"{name}_sha256")) and storage.file_digest(folder / f"{name}.csv") != expected:
            yield f"{name}.csv is not the file that results.json was made from."
    if content.get("evidence_sha256") not in (None, pictures_digest(results.pictures)):
        yield "The pictures are not those that results.json was made with."
    named = (example.get(key) for example in results.evidence.examples for key in _PICTURES_OF_AN_EXAMPLE)
    for path in sorted({str(path) for path in named if path} - results.pictures.keys()):
        yield f"results.json names the picture {path}, which the bundle lacks."


def _of_figure(figure: AccuracyFigure, stated: Mapping[str, Any], results: Results) -> Iterator[str]:
    name = f"{figure.model} under {figure.described_as(figure.condition)}"
    derived = results.row(figure)
    for key in _STATED:
        is_close = isinstance(stated[key], float) and isclose(stated[key], derived[key], abs_tol=1e-6)
        # A later `report --frames-per-sign` widens the intervals, and leaves those of results.json as they were.
        is_widened = key.startswith("ci_") and "later_commands" in results.info
        if stated[key] != derived[key] and not is_close and not is_widened:
            yield f"{name}: {key} is stated as {stated[key]}, and the outcomes give {derived[key]}."
    if miscounted := _miscounted(figure, results).sum():
        yield f"{name}: {miscounted:,} outcomes count as correct, though their answer is not."


def _miscounted(figure: AccuracyFigure, results: Results) -> np.ndarray:
    if figure.scope.read_as:
        is_wrong = np.isin(figure.predicted, figure.scope.read_as) & (figure.predicted != results.labels(figure.images))
    elif figure.is_of_signs and len(results.class_table.rows_of_outputs(figure.model)) == 1:
        is_wrong = figure.predicted == MISSED  # it only finds signs
    else:
        is_wrong = figure.predicted != results.labels(figure.images)
    # An attack that is held through an approach is graded by the decision, and not by each frame.
    return figure.correct & is_wrong & (not figure.threat.held_form_of) & figure.is_of_signs


def _of_manifest(manifest: Mapping[str, Any], derived: Mapping[str, Any]) -> Iterator[str]:
    for key in ("models", "data", "versions", "requirements"):
        if manifest[key] != derived[key]:
            yield f"The manifest and results.json differ in the {key}."
    if len(manifest["verdicts"]) != len(derived["verdicts"]):
        yield "The manifest has another number of verdicts than the requirements give."
    for number, (stated, found) in enumerate(zip(manifest["verdicts"], derived["verdicts"], strict=False), 1):
        if stated != found:
            name = found["id"] or found["name"] or number
            yield f"Requirement {name} is stated as {stated['outcome']}, and the outcomes give {found['outcome']}."


def _of_verdicts(folder: Path, scratch: Path) -> Iterator[str]:
    """Compare what every release writes alike."""
    patterns = {JUNIT: _JUNIT_OUTCOME, "report.html": re.compile(rb'class="verdict (\w+)"')}
    for name, pattern in patterns.items():
        if pattern.findall(_bytes(folder / name)) != pattern.findall(_bytes(scratch / name)):
            yield f"{name} shows other verdicts than the outcomes give."


def _of_texts(folder: Path, scratch: Path, has_own_tables: bool) -> Iterator[str]:
    for name in (*REPORTS, JUNIT, *(_DERIVED_TABLES if has_own_tables else ())):
        if _comparable(folder / name) != _comparable(scratch / name):
            yield f"{name} is not what the outcomes give."


def _comparable(path: Path) -> bytes:
    """The last digits of an interval depend on the release of SciPy."""
    return re.sub(rb"(\.\d{6})\d+", rb"\1", _DRAWN.sub(b"", _bytes(path)))


def _bytes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
