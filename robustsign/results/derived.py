"""What follows from several of one model's figures together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustsign.attacks import validity
from robustsign.results.results import AccuracyFigure
from robustsign.threats.description import Description

EVERY_THREAT = Description(
    "Every threat",
    "Images that were read correctly under all of the above, at every severity.",
    name="every_threat",
    family="every_threat",
)


def cross_checked(figure: AccuracyFigure, others: Sequence[AccuracyFigure]) -> AccuracyFigure:
    """An attack is unreliable where the one that checks it beats it, or one that it checks and does not include."""
    threat = figure.threat
    rivals = [
        other
        for other in others
        if other.condition == threat.checked_by
        or (other.threat.checked_by == threat.name and other.condition not in threat.includes)
    ]
    beaten = [
        validity.compare_with(rival.condition, int((figure.correct & ~rival.correct).sum()), len(figure.images))
        for rival in rivals
    ]
    return replace(figure, findings=[*figure.findings, *beaten])


def is_replaced(figure: AccuracyFigure, others: Sequence[AccuracyFigure]) -> bool:
    """Whether a stronger attack ran in its place."""
    return any(
        other.condition == figure.threat.checked_by or figure.condition in other.threat.includes for other in others
    )


def every_threat(figures: Sequence[AccuracyFigure]) -> AccuracyFigure:
    """On the images that met every condition: those that were never read wrongly."""
    faced = [figure for figure in figures if not figure.threat.curve_of and figure.bound != "lower"]
    count = min(len(figure.images) for figure in faced)  # samples are beginnings of one order
    correct = np.stack([figure.correct[:count] for figure in faced])
    survives = correct.min(axis=0)
    first_wrong = np.stack([figure.predicted[:count] for figure in faced])[correct.argmin(0), np.arange(count)]
    strongest = [figure for figure in faced if not is_replaced(figure, faced)]
    doubts = [finding for figure in strongest for finding in figure.findings if not finding.passed and survives.any()]
    threat = EVERY_THREAT if any(f.bound == "upper" for f in faced) else replace(EVERY_THREAT, kind="measured")
    return AccuracyFigure(faced[0].model, threat, 0, faced[0].images[:count], survives, first_wrong, findings=doubts)
