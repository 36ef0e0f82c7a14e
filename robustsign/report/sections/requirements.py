"""Each requirement's verdict with its reason, and the images that fail it."""

from dataclasses import dataclass

from robustsign.report.failures import FailureCard, Link
from robustsign.report.report import Report
from robustsign.report.wording import bounded
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, PASS, Verdict

TITLE = "Requirements"
_PICTURES, _FILE_NAMES = 4, 1000  # of a failed verdict, in the page's own text; its script shows all


@dataclass(frozen=True)
class VerdictRow:
    verdict: Verdict
    anchor: str
    title: str
    demand: str  # in words, where the title is the user's own
    found: str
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
    requirement, demand, has_failed = verdict.requirement, _demand(report, verdict), verdict.outcome == FAIL
    title = requirement.traced(requirement.name or demand) + verdict.title_suffix
    examples = report.failures.examples_of(verdict) if has_failed else []
    return VerdictRow(
        verdict,
        f"verdict-{number}",
        title,
        demand if requirement.name else "",
        _found(verdict),
        report.failures.link_to_verdict(verdict, title) if verdict.failures else None,
        [report.failures.card(example) for example in examples[:_PICTURES]],
        sorted(report.results.images.file.loc[list(verdict.failures)])[:_FILE_NAMES] if has_failed else [],
    )


def _demand(report: Report, verdict: Verdict) -> str:
    requirement = verdict.requirement
    threat = requirement.threat(report.results.threats)
    severity = threat.default_for(verdict.model) if requirement.severity is None else requirement.severity
    # Earlier results do not know a drive or a combination that a later requirement names.
    title = report.title(threat.name, severity) if threat.name in report.results.threats else threat.name
    return f"{title}; {requirement.subject()}: {requirement.limit()}"


def _found(verdict: Verdict) -> str:
    if not verdict.figure:
        return ""
    if verdict.requirement.at_most is not None:  # a bound on the accuracy is the opposite bound on a confusion
        bound = {"upper": "lower", "lower": "upper"}.get(verdict.figure.shown_bound, "measured")
        return f"{bounded(verdict.rate, bound)} {verdict.requirement.count or 'read that way'}"
    return f"{bounded(verdict.rate, verdict.figure.shown_bound)} correct"
