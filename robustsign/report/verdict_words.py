"""A verdict in a reviewer's words: what was needed, what was found, and what follows."""

from robustsign.report.wording import bounded, counted
from robustsign.results.verdicts import Verdict

_OPPOSITE = {"upper": "lower", "lower": "upper"}


def needed(verdict: Verdict) -> str:
    return f"Needed {verdict.requirement.limit()}."


def found(verdict: Verdict) -> str:
    """Return nothing where no figure decided it."""
    figure = verdict.figure
    requirement = verdict.requirement
    if verdict.tally or not figure:
        return verdict.tally
    signs = f"{round(verdict.rate * verdict.n):,} of {counted(verdict.n, *verdict.unit)}"
    if requirement.at_most is None:
        rate = bounded(verdict.rate, figure.shown_bound)
        return f"It {'accepted no false sign in' if not figure.is_of_signs else 'read'} {signs} ({rate})."
    # A bound on the accuracy is the opposite bound on a confusion.
    rate = bounded(verdict.rate, _OPPOSITE.get(figure.shown_bound, "measured"))
    if requirement.count:
        return f"It {requirement.count} {signs} ({rate})."
    answers = " or ".join(requirement.read_as)
    return (
        f"It read {signs} as {answers} ({rate})."
        if figure.is_of_signs
        else f"It imagined {answers} in {signs} ({rate})."
    )


def verdict_in_words(verdict: Verdict) -> str:
    sentences = [needed(verdict), found(verdict), verdict.explanation]
    if (figure := verdict.figure) and figure.condition != "clean":
        condition = figure.threat.full_name or figure.condition
        sentences.append(
            f"Tested under {' at '.join(filter(None, (condition, figure.threat.strength(figure.severity))))}."
        )
    return " ".join(filter(None, sentences))
