"""Each class on clean images, under the threats without an attacker, and under each attack. The worst come first."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robustsign.report.failures import Link
from robustsign.report.report import TOO_FEW_TO_RANK, Cell, Report

TITLE = "Classes"


@dataclass(frozen=True)
class ClassRow:
    name: str
    link: Link | None
    cells: dict[str, Cell | None]  # by heading, starting with clean images
    worst: Cell | None  # of the threats without an attacker
    worst_titles: list[str]  # all that tie for it

    def failing(self) -> Iterator[tuple[str, Cell]]:
        return ((heading, cell) for heading, cell in self.cells.items() if cell and cell.rate < 1)


class Table(NamedTuple):
    rows: list[ClassRow]
    has_worst: bool


def content(report: Report) -> dict[str, object]:
    return {"tables": {model: table(report, model) for model in report.results.models}, "fewest": TOO_FEW_TO_RANK}


def worst_first(row: ClassRow) -> tuple[object, ...]:
    """Sort by the first column, and by the next where that ties. A handful of images ranks after any real sample."""
    clean = next(iter(row.cells.values()))
    return bool(clean and clean.n < TOO_FEW_TO_RANK), [cell.rate if cell else 1 for cell in row.cells.values()]


def table(report: Report, model: str) -> Table:
    results, clean, threats = report.results, report.headline["clean"][model], report.threats_to(model)
    measured = {
        figure: results.labels(figure.images) for figure in threats if figure.bound == "measured" and figure.is_headline
    }
    labels = np.unique(results.labels(np.concatenate([figure.images for figure in (clean, *threats)]))).tolist()
    has_mean, everything = len(measured) > 1, dict.fromkeys([clean, *threats])
    columns = {clean.threat.title: {label: report.cell(clean, label) for label in labels}}
    if has_mean:
        means = report.mean_cells(list(measured), "All threats without an attacker")
        columns[f"Mean of {len(measured)} threats without an attacker"] = dict(means)
    for figure in (figure for figure in threats if not (has_mean and figure in measured)):
        heading = figure.threat.title if figure.is_headline else report.heading(figure)
        columns[heading] = {label: report.cell(figure, label) for label in labels}
    rows = []
    for label in labels:
        rates = {f: f.correct[own == label].mean() for f, own in measured.items() if label in own}
        tied = [figure for figure, rate in rates.items() if rate == min(rates.values()) < 1]
        cells = {heading: column.get(label) for heading, column in columns.items()}
        has_failures = any(cell and cell.link for cell in cells.values())
        link = report.failures.link("All threats", everything, label) if has_failures else None
        worst = report.cell(tied[0], label) if tied else None
        rows.append(ClassRow(results.class_name(label), link, cells, worst, [figure.threat.title for figure in tied]))
    return Table(sorted(rows, key=worst_first), has_mean)
