"""What has changed since an earlier run, and whether the regression gate holds."""

from dataclasses import replace
from typing import NamedTuple

from robustsign.report.failures import Link
from robustsign.report.report import Cell, Report
from robustsign.results.comparisons import Comparison
from robustsign.results.verdicts import PASS

TITLE = "Changes since the earlier run"


class Row(NamedTuple):
    comparison: Comparison
    before: Cell
    now: Cell | None
    lost: int  # images that were read correctly before, and are not now
    link: Link | None


def content(report: Report) -> dict[str, object]:
    if not (changes := report.changes):
        return {}
    shown = [c for c in changes.comparisons if c.change == "worse" or c.second not in report.replaced]
    shown.sort(key=lambda c: (c.change != "worse", c.second_accuracy - c.first_accuracy))
    return {
        "changes": changes,
        "rows": [_row(report, comparison) for comparison in shown],
        # The earlier run may have had a threat that this one does not know.
        "unmet": [
            (check, report.title(check.condition) if check.condition in report.results.threats else check.condition)
            for check in changes.gate
            if check.outcome != PASS
        ],
    }


def _row(report: Report, comparison: Comparison) -> Row:
    old, new = comparison.first, comparison.second
    old = replace(old, images=new.images, correct=old.correct_on(new.images))
    before = Cell(old, old.accuracy, report.results.interval(new, outcomes=old.correct), len(old.images))
    lost = new.images[old.correct & ~new.correct].tolist()
    link = report.failures.link(f"New failures: {report.title(new.condition)}", {new: lost}) if lost else None
    return Row(comparison, before, report.cell(new), len(lost), link)
