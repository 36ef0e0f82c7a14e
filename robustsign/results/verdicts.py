"""Whether results meet requirements. A bound can only ever decide in its own direction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustsign.results.requirements import Requirement, check_names, classes_named, threat_named
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.statistics import images_to_settle, interval

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
EXIT_STATUS = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}


@dataclass(frozen=True)
class Verdict:
    requirement: Requirement
    model: str
    outcome: str
    explanation: str
    figure: AccuracyFigure | None = None  # that decided it
    rate: float = 0  # the accuracy, or the share of the named confusion
    interval: tuple[float, float] = (0, 1)
    n: int = 0
    images_needed: int | None = None

    @property
    def wording(self) -> str:
        bound = self.figure.bound if self.figure and self.outcome == PASS else ""
        return {"upper": "not refuted", "lower": "proven"}.get(bound, self.outcome)


def overall(verdicts: Sequence[Verdict]) -> str:
    outcomes = {verdict.outcome for verdict in verdicts}
    return next((outcome for outcome in (FAIL, INCONCLUSIVE) if outcome in outcomes), PASS)


def judge(results: Results, requirements: Sequence[Requirement] | None = None) -> list[Verdict]:
    """Without `requirements`, by those that were stored with the results."""
    if requirements is None:
        requirements = [Requirement.model_validate(entry) for entry in results.info.get("requirements", [])]
    check_names(requirements, results.models, results.classes, results.info["data"]["class_ids"], results.threats)
    return [_verdict(results, r, model) for r in requirements for model in ([r.model] if r.model else results.models)]


def _verdict(results: Results, requirement: Requirement, model: str) -> Verdict:
    threat = threat_named(requirement.condition, results.threats)
    figures = [
        figure
        for figure in results.figures
        if figure.model == model
        and figure.threat.family == threat.family
        and (results.is_headline(figure) if requirement.severity is None else figure.severity == requirement.severity)
    ]
    certificates = [figure for figure in figures if figure.bound == "lower"]
    others = [figure for figure in figures if figure.bound != "lower"]
    verdicts = [
        _by_figure(results, requirement, figure)
        for figure in (*certificates, *([_strongest(others)] if others else ()))
    ]
    if threat.kind == "certificate":  # asks for proof, so surviving an attack is not enough
        verdicts = [verdict for verdict in verdicts if verdict.wording != "not refuted"]
    if not verdicts:
        return Verdict(requirement, model, INCONCLUSIVE, "This condition was not measured.")
    return min(verdicts, key=lambda verdict: (FAIL, PASS, INCONCLUSIVE).index(verdict.outcome))


def _strongest(figures: Sequence[AccuracyFigure]) -> AccuracyFigure:
    """The strongest of our attacks, with every image broken that any other attack on the threat broke."""
    main = max(figures, key=lambda figure: len(figure.threat.includes))
    for other in figures:
        if np.array_equal(other.images, main.images):
            predicted = np.where(main.correct, other.predicted, main.predicted)
            main = replace(main, correct=main.correct & other.correct, predicted=predicted)
    return main


def _by_figure(results: Results, requirement: Requirement, figure: AccuracyFigure) -> Verdict:
    def indices(patterns: Sequence[str]) -> list[int]:
        return classes_named(patterns, results.classes, results.info["data"]["class_ids"])

    chosen = np.isin(results.labels(figure.images), indices(requirement.classes)) | (not requirement.classes)
    if not chosen.any():
        return Verdict(
            requirement, figure.model, INCONCLUSIVE, "No image of this class was tested under this condition."
        )
    groups, correct = results.groups(figure.images[chosen]), figure.correct[chosen]
    # Both kinds become one: the share of good images must reach a threshold.
    is_confusion = requirement.at_least is None
    good = correct | ~np.isin(figure.predicted[chosen], indices(requirement.read_as)) if is_confusion else correct
    threshold = 1 - (requirement.at_most or 0) if requirement.at_least is None else requirement.at_least
    low, high = interval(good, groups)
    outcome, explanation, needed = INCONCLUSIVE, "", None
    if high < threshold and figure.bound == "lower":
        explanation = "The certificate is too low to prove it, which does not refute it."
    elif high < threshold:
        outcome, explanation = FAIL, "The whole interval misses the threshold."
    elif figure.status != "ok":
        explanation = f"The figure is unreliable, so it cannot pass: {figure.reason}."
    elif low < threshold:
        needed = images_to_settle(good, groups, lambda low, high: low >= threshold or high < threshold)
        explanation = "The interval spans the threshold. " + (
            f"At this rate, about {needed:,} such images would settle it."
            if needed
            else "No number of images would settle it at this rate."
        )
    elif is_confusion and figure.bound != "measured" and interval(correct, groups)[0] < threshold:
        explanation = (
            "The attack did not aim for this confusion, and broke enough images that it could be steered there."
        )
    else:
        outcome = PASS
        explanation = {
            "measured": "The whole interval meets the threshold.",
            "upper": "The attack did not refute it; a better attack may exist.",
            "lower": "The certificate proves it, up to sampling error.",
        }[figure.bound]
    rate, bounds = (1 - good.mean(), (1 - high, 1 - low)) if is_confusion else (good.mean(), (low, high))
    return Verdict(requirement, figure.model, outcome, explanation, figure, float(rate), bounds, len(good), needed)
