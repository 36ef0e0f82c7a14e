"""Paired comparisons on the same images: between the models of a run, and between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from robustsign.results.aspects import Aspect, aspects_of
from robustsign.results.gate import Gate, clearly_worse, run_gate
from robustsign.results.pairing import Mismatch, Pair, Unpaired, pair_figures, refusal
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.sides import Difference, sides_of
from robustsign.results.statistics import holm, paired_p_value

_LEVEL = 0.05


@dataclass(frozen=True)
class Comparison:
    first: AccuracyFigure
    second: AccuracyFigure
    n: int
    first_accuracy: float  # on the images that both met
    second_accuracy: float
    p_value: float  # corrected for the number of comparisons

    @property
    def significant(self) -> bool:
        return self.p_value < _LEVEL

    @property
    def reliable(self) -> bool:
        return self.first.status == self.second.status == "ok"

    @property
    def second_is_better(self) -> bool:
        return self.significant and self.second_accuracy > self.first_accuracy

    @property
    def second_is_worse(self) -> bool:
        return self.significant and not self.second_is_better

    @property
    def change(self) -> str:
        """How the second compares with the first, in words."""
        if not self.significant:
            return "no clear change"
        return "better" if self.second_is_better else "worse"


def _compared(results: Results, pairs: Sequence[tuple[AccuracyFigure, AccuracyFigure]]) -> list[Comparison]:
    found = []
    for first, second in pairs:
        images = np.intersect1d(first.images, second.images)
        if len(images):
            first_correct = first.correct_on(images)
            second_correct = second.correct_on(images)
            repeats = results.repeats_in(second, np.isin(second.images, images))
            p_value = paired_p_value(first_correct, second_correct, results.groups(images), repeats)
            found.append(Comparison(first, second, len(images), first_correct.mean(), second_correct.mean(), p_value))
    return [replace(one, p_value=p) for one, p in zip(found, holm([one.p_value for one in found]), strict=True)]


def compare_models(results: Results) -> list[Comparison]:
    return _compared(results, [pair for row in results.headline().values() for pair in combinations(row.values(), 2)])


class WorsePart(NamedTuple):
    """A class or a kind of image that is read less often than before."""

    figure: AccuracyFigure
    aspect: Aspect
    is_clear: bool  # whether chance cannot explain it


def _worse_parts(pair: Pair, results: Results) -> list[WorsePart]:
    """Return the clear ones first, then classes, and then those that lost most images."""
    parts = [one for one in aspects_of(pair, results) if one.kind in ("class", "slice") and one.unit == "images"]
    clear = {id(aspect) for aspect in clearly_worse(parts, 0)}
    worse = [WorsePart(pair.shown, aspect, id(aspect) in clear) for aspect in parts if aspect.loss.mean > 0]
    return sorted(worse, key=lambda part: (not part.is_clear, part.aspect.kind, -part.aspect.loss.differences.sum()))


@dataclass(frozen=True)
class Changes:
    earlier_run: str
    comparisons: list[Comparison]  # of the headline figures
    unpaired: list[Unpaired]
    gate: Gate | None
    sides: list[Difference]
    worse_parts: list[WorsePart]
    command: str = ""  # that made the comparison
    settling: Sequence[str] = ()  # the commands that may settle an inconclusive gate
    old_model_is_gone: bool = False  # whether those commands hold a placeholder for its file


def compare_runs(old: Results, new: Results, earlier_run: str = "", margin: float | None = None) -> Changes:
    """Compare two runs, with the gate if there is a `margin`. Without one, refuse runs that were set up differently."""
    pairing = pair_figures(old, new)
    mistakes = [one for one in pairing.unpaired if one.mismatch is Mismatch.OTHER_SETTINGS]
    if mistakes and margin is None:
        raise refusal(f"for {mistakes[0].figure.condition}, {mistakes[0].reason}")
    comparisons = _compared(new, [(pair.old, pair.shown) for pair in pairing.pairs if pair.shown.is_headline])
    gate = None if margin is None else run_gate(pairing, old, new, margin)
    parts = [part for pair in pairing.pairs if pair.shown.is_headline for part in _worse_parts(pair, new)]
    return Changes(earlier_run, comparisons, pairing.unpaired, gate, sides_of(old, new), parts)
