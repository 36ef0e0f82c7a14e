"""The first screen's answer: the verdict, each requirement that is not met, and what was not tested."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from robustsign.report import coverage, verdict_words
from robustsign.report.report import Report
from robustsign.report.wording import bounded, counted
from robustsign.results.approaches import decision_of, decisions_in
from robustsign.results.reading_distance import curves_of
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, PASS

TITLE = ""
_IN_FULL = 3  # unmet requirements. Any others are named, so that what was not tested still fits on a phone


class Unmet(NamedTuple):
    outcome: str
    title: str
    words: str
    anchor: str


def content(report: Report) -> dict[str, object]:
    unmet = sorted(_unmet(report), key=lambda one: one.outcome != FAIL)
    results = report.results
    by_model = {
        model: coverage.untried(results, [figure for figure in results.figures if figure.model == model])
        for model in results.models
    }
    untried = list(dict.fromkeys(kind for kinds in by_model.values() for kind in kinds))
    first_curves = {curve.model: curve for curve in reversed(curves_of(results))}
    in_full = _IN_FULL if len(unmet) > _IN_FULL + 1 else len(unmet)
    return {
        "sentences": list(_sentences(report)),
        "unmet": unmet[:in_full],
        "further": unmet[in_full:],
        "covered": list(dict.fromkeys(report.heading(v.figure) for v in report.verdicts if v.figure)),
        "untried": untried,
        "is_untried_on_all": all(kinds == untried for kinds in by_model.values()),
        "reading_distances": [first_curves[model].in_words() for model in results.models if model in first_curves],
        "approaches": [words for model in results.models if (words := _per_approach(report, model))],
    }


def _unmet(report: Report) -> Iterator[Unmet]:
    has_several = len(report.results.models) > 1
    for number, verdict in enumerate(report.verdicts, 1):
        if verdict.outcome != PASS:
            # Why it is undecided matters more than its rate, which may well meet the threshold.
            reason = verdict.explanation.partition(". ")[0].removesuffix(".") + "." if verdict.outcome != FAIL else ""
            words = " ".join(filter(None, (verdict_words.needed(verdict), verdict_words.found(verdict), reason)))
            title = report.name_of(verdict) + f", for {verdict.model}" * has_several
            yield Unmet(verdict.outcome, title, report.with_titles(words), f"verdict-{number}")
    for check in report.gate.checks if report.gate else ():
        if check.outcome == FAIL or check.outcome == report.outcome == INCONCLUSIVE:
            title = f"No worse than before: {check.figure.described_as(check.figure.threat.title)}"
            words = check.explanation.partition("; ")[0].partition(". ")[0].removesuffix(".") + "."
            yield Unmet(check.outcome, title + f", for {check.model}" * has_several, words, "changes")


def _sentences(report: Report) -> Iterator[str]:
    if report.verdicts:
        outcomes = Counter(verdict.outcome for verdict in report.verdicts)
        total = counted(len(report.verdicts), "requirement" if len(report.results.models) == 1 else "requirement check")
        if outcomes[FAIL]:
            yield f"{outcomes[FAIL]} of {total} failed."
        if outcomes[INCONCLUSIVE]:
            yield f"{outcomes[INCONCLUSIVE]} of {total} could not be decided."
        if not (outcomes[FAIL] or outcomes[INCONCLUSIVE]):
            yield f"{len(report.verdicts)} of {total} passed."
        if unrefuted := sum(verdict.passing_bound == "upper" for verdict in report.verdicts):
            yield f"{unrefuted} only withstood our attacks, which is no proof."
    if report.gate:
        yield report.gate.conclusion()
    if not (report.verdicts or report.gate):
        yield "No requirements were given, so there is no verdict."


def _per_approach(report: Report, model: str) -> str:
    if not decision_of(report.results):
        return ""
    figures = [report.headline["clean"][model], *(one for one in report.threats_to(model) if not one.scope.read_as)]
    clean, *others = decisions_in(report.results, figures)
    if not len(clean.per_approach.images):
        return ""
    right = (
        f"{clean.per_approach.correct.sum():,} of {counted(len(clean.per_approach.images), 'approach', 'approaches')}"
    )
    who = model if len(report.results.models) > 1 else "it"
    words = f"When clean, {who} decides {right} rightly, {clean.wrong:,} wrongly and {clean.undecided:,} not at all."
    if decided := [one.per_approach for one in others if len(one.per_approach.images)]:
        worst = min(decided, key=lambda figure: figure.accuracy)
        words += f" Its worst is {bounded(worst.accuracy, worst.shown_bound)} rightly, under “{report.heading(worst)}”."
    return words
