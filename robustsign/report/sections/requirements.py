"""Each requirement's verdict with its reason, and the images that fail it."""

from dataclasses import dataclass

from robustsign.report import verdict_words
from robustsign.report.failures import FailureCard, Link
from robustsign.report.report import Report
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, PASS, Verdict

TITLE = "Requirements"
_PICTURES, _FILE_NAMES = 4, 1000  # of a failed verdict, in the page's own text; its script shows all


@dataclass(frozen=True)
class VerdictRow:
    verdict: Verdict
    anchor: str
    title: str
    demand: str  # in words, where the title is the user's own
    found: str  # after what was needed
    shown_by: str  # where that is another threat than it names
    link: Link | None
    cards: list[FailureCard]
    files: list[str]


def content(report: Report) -> dict[str, object]:
    rows = [_row(report, verdict, number) for number, verdict in enumerate(report.verdicts, 1)]
    grid: dict[str, dict[str, VerdictRow]] = {}
    for row in rows:
        grid.setdefault(row.verdict.title, {})[row.verdict.model] = row
    rows.sort(key=lambda row: (FAIL, INCONCLUSIVE, PASS).index(row.verdict.outcome))
    return {"rows": rows, "grid": grid} if rows else {}


def _row(report: Report, verdict: Verdict, number: int) -> VerdictRow:
    has_failed = verdict.outcome == FAIL
    title = report.name_of(verdict)
    examples = report.failures.examples_of(verdict) if has_failed else []
    figure = verdict.figure
    is_by_another = figure and figure.condition != verdict.requirement.threat(report.results.threats).name
    return VerdictRow(
        verdict,
        f"verdict-{number}",
        title,
        report.demand_of(verdict) if verdict.requirement.name else "",
        f"{verdict_words.needed(verdict)} {verdict_words.found(verdict)}".strip(),
        f"This was shown by “{figure.threat.title}”." if figure and is_by_another else "",
        report.failures.link_to_verdict(verdict, title) if verdict.failures else None,
        [report.failures.card(example) for example in examples[:_PICTURES]],
        sorted(report.results.images.file.loc[list(verdict.failures)])[:_FILE_NAMES] if has_failed else [],
    )
