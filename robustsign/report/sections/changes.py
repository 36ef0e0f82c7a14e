"""What has changed since an earlier run, and whether the regression gate holds."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from robustsign.report.failures import Link
from robustsign.report.report import Cell, Report
from robustsign.results.comparisons import Changes, Comparison, WorsePart
from robustsign.results.results import AccuracyFigure
from robustsign.results.verdicts import FAIL, PASS

TITLE = "Changes since the earlier run"
_SLICES = 2  # of a threat. They overlap, so more would repeat these


class WorseRow(NamedTuple):
    figure: AccuracyFigure
    classes: list[tuple[WorsePart, Link]]
    slices: list[WorsePart]


class ChangeRow(NamedTuple):
    comparison: Comparison
    before: Cell
    now: Cell | None
    lost: int  # images that were read correctly before, and are not now
    link: Link | None
    outcome: str  # of the gate, if it ran


def content(report: Report) -> dict[str, object]:
    if not (changes := report.changes):
        return {}
    checks = changes.gate.checks if changes.gate else []
    outcomes = {check.figure: check.outcome for check in checks}
    shown = [c for c in changes.comparisons if c.second_is_worse or c.second not in report.replaced]
    shown.sort(key=lambda c: (not c.second_is_worse, c.second_accuracy - c.first_accuracy))
    unmet = sorted((check for check in checks if check.outcome != PASS), key=lambda check: check.outcome != FAIL)
    return {
        "changes": changes,
        "rows": [_row(report, comparison, outcomes.get(comparison.second, "")) for comparison in shown],
        "worse": list(_worse(report, changes)),
        "unmet": [(check, _title(check.figure)) for check in unmet],
        "left_out": [] if changes.gate else [f"{_title(one.figure)}, as {one.reason}" for one in changes.unpaired],
    }


def _worse(report: Report, changes: Changes) -> Iterator[WorseRow]:
    for figure, group in groupby(changes.worse_parts, lambda part: part.figure):
        parts = list(group)
        if figure not in report.replaced:
            classes = [
                (part, report.failures.link_to_figure(figure, part.aspect.class_row))
                for part in parts
                if part.aspect.kind == "class"
            ]
            yield WorseRow(figure, classes, [part for part in parts if part.aspect.kind == "slice"][:_SLICES])


def _title(figure: AccuracyFigure) -> str:
    """Take the title from the figure itself, as the earlier run may have had a threat that this one does not know."""
    return figure.described_as(figure.threat.title)


def _row(report: Report, comparison: Comparison, outcome: str) -> ChangeRow:
    old, new = comparison.first, comparison.second
    shared = np.isin(new.images, old.images)
    was_right = old.correct_on(new.images[shared])
    before = Cell(old, old.accuracy, report.results.interval(new, shared, was_right), len(old.images))
    title = report.title(new.condition)
    now = report.cell(new) if shared.all() else report.cell_of_part(new, shared, title)
    lost = new.images[shared][was_right & ~new.correct[shared]].tolist()
    link = report.failures.link(f"New failures: {title}", {new: lost}) if lost else None
    return ChangeRow(comparison, before, now, len(lost), link, outcome)
