"""What follows from several of one model's figures together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustsign.attacks import validity
from robustsign.results import names
from robustsign.results.results import Figure


def cross_checked(figures: list[Figure]) -> list[Figure]:
    """A plain attack is unreliable where the cascade beats it, and the cascade where another does."""
    linf = [figure for figure in figures if names.threat_of(figure.condition) == "linf"]
    worst = next((figure for figure in linf if figure.condition == "linf_worst"), None)

    def checked(figure: Figure) -> Figure:
        rivals = [rival for rival in linf if rival.condition.startswith(names.EXTERNAL)] if figure is worst else [worst]
        beaten = [
            validity.compare_with(rival.condition, int((figure.correct & ~rival.correct).sum()), len(figure.images))
            for rival in rivals
            if rival
        ]
        return replace(figure, findings=[*figure.findings, *beaten])

    return [checked(figure) if figure in linf else figure for figure in figures]


def every_threat(figures: Sequence[Figure]) -> Figure:
    """On the images that met every condition: those that were never read wrongly."""
    curves = names.LINF_CURVE, names.STICKER_CURVE
    faced = [figure for figure in figures if figure.condition not in curves and figure.bound != "lower"]
    count = min(len(figure.images) for figure in faced)  # samples are beginnings of one order
    correct = np.stack([figure.correct[:count] for figure in faced])
    survives = correct.min(axis=0)
    first_wrong = np.stack([figure.predicted[:count] for figure in faced])[correct.argmin(0), np.arange(count)]
    strongest = {names.threat_of(f.condition): f for f in faced if not f.condition.startswith(names.EXTERNAL)}.values()
    doubts = [finding for figure in strongest for finding in figure.findings if not finding.passed and survives.any()]
    bound = "upper" if any(figure.bound == "upper" for figure in faced) else "measured"
    images = faced[0].images[:count]
    return Figure(faced[0].model, names.EVERY_THREAT, 0, bound, images, survives, first_wrong, findings=doubts)
