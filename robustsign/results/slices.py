"""Finds the kinds of image on which a model is weakest, with a correction for having searched."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import special

from robustsign.results import where
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.statistics import effective_size, holm

_FEWEST_IMAGES = 10
_MOST_VALUES = 30
_LEVEL = 0.05
_TESTED_UNDER_A_THREAT = 6  # slices. The correction still counts all, and testing all would slow every report
_SIZES = ("width", "height")
_SIZE_EDGES = (16, 24, 32, 48, 64, 96, 128, 256)


@dataclass(frozen=True)
class Slice:
    clause: str  # as a requirement's `where` takes it
    figure: AccuracyFigure
    rows: np.ndarray  # which of the figure's images
    accuracy: float
    interval: tuple[float, float]
    accuracy_of_rest: float
    p_value: float  # corrected for the number of slices that were tried

    @property
    def n(self) -> int:
        return int(self.rows.sum())

    @property
    def gap(self) -> float:
        return self.accuracy_of_rest - self.accuracy

    @property
    def significant(self) -> bool:
        return self.p_value < _LEVEL


def weakest_slices(results: Results, figure: AccuracyFigure) -> list[Slice]:
    """Return, for each property, the slice that most clearly trails the other images. Significant ones come first."""
    return _weakest_among(_candidates(results, figure.images), results, figure)


@lru_cache(1)  # the terminal and the report both ask
def weakest_under_threats(results: Results) -> list[Slice]:
    """Return the clearest weak slice under each threat that has one, the largest gap first.

    The correction covers all the threats that a model faced.
    """
    found = []
    candidates: dict[bytes, dict[str, np.ndarray]] = {}  # most figures share their images
    for model in results.models:
        headline = [figure for figure in results.figures if figure.model == model and figure.is_headline]
        faced = [figure for figure in headline if figure.condition != "clean" and 0 < figure.accuracy < 1]
        faced = [figure for figure in faced if figure.is_of_signs]
        for figure in faced:
            sample = figure.images.tobytes()
            if sample not in candidates:
                candidates[sample] = _candidates(results, figure.images)
            if slices := _weakest_among(candidates[sample], results, figure, _TESTED_UNDER_A_THREAT):
                clearest = min(slices, key=lambda one: one.p_value)
                found.append(replace(clearest, p_value=min(1, clearest.p_value * len(faced))))
    return sorted((one for one in found if one.significant), key=lambda one: -one.gap)


def _candidates(results: Results, images: np.ndarray) -> dict[str, np.ndarray]:
    """Return which of the images each clause selects, for the clauses that leave enough on both sides."""
    properties = results.properties.reindex(images)
    selections = {clause: where.select([clause], properties).to_numpy() for clause in clauses_for(properties)}
    return {
        clause: rows
        for clause, rows in selections.items()
        if _FEWEST_IMAGES <= rows.sum() <= len(rows) - _FEWEST_IMAGES
    }


def _weakest_among(
    candidates: Mapping[str, np.ndarray], results: Results, figure: AccuracyFigure, most_tested: int | None = None
) -> list[Slice]:
    correct = figure.correct
    shortfalls = {clause: _shortfall(correct, rows) for clause, rows in candidates.items()}
    ranked = sorted(candidates, key=lambda clause: -shortfalls[clause])[:most_tested]
    trailing = {clause: rows for clause, rows in candidates.items() if clause in ranked and shortfalls[clause] > 0}
    p_values = {clause: _p_value(results, figure, rows, where.parse(clause)[0]) for clause, rows in trailing.items()}
    corrected = dict(zip(candidates, holm([p_values.get(clause, 1) for clause in candidates]), strict=True))
    best: dict[str, Slice] = {}
    for clause in sorted(trailing, key=p_values.__getitem__):
        column = where.parse(clause)[0]
        if column not in best:
            rows = trailing[clause]
            accuracy = float(correct[rows].mean())
            of_rest = float(correct[~rows].mean())
            interval = results.interval(figure, rows)
            best[column] = Slice(clause, figure, rows, accuracy, interval, of_rest, corrected[clause])
    return sorted(best.values(), key=lambda one: (not one.significant, one.accuracy))


def _shortfall(correct: np.ndarray, rows: np.ndarray) -> float:
    """Return how far these rows trail the others, weighted by their numbers as a z-test would."""
    inside = rows.sum()
    return float((correct[~rows].mean() - correct[rows].mean()) * np.sqrt(inside * (len(rows) - inside)))


def clauses_for(properties: pd.DataFrame) -> Iterator[str]:
    """Yield each value of a column of text, and both sides of a few cuts of a column of numbers."""
    for column in filter(_is_plain, properties):
        values = properties[column].dropna()
        if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
            quantiles = values.quantile([0.1, 0.25, 0.5, 0.75, 0.9])
            for edge in _SIZE_EDGES if column in _SIZES else sorted({float(f"{q:.2g}") for q in quantiles}):
                yield from (f"{column} < {edge:g}", f"{column} >= {edge:g}")
        elif values.nunique() <= _MOST_VALUES:
            yield from (f"{column} = {value}" for value in values.unique() if _is_plain(value))


def _is_plain(name: object) -> bool:
    """Return whether a clause can hold this name or value."""
    return bool(str(name).strip()) and not set(str(name)) & set("<>=!≤≥≠'\"")


def _p_value(results: Results, figure: AccuracyFigure, rows: np.ndarray, column: str) -> float:
    """Test whether these rows trail the others: Fisher's one-sided test, on the effective numbers of images."""
    counts = []
    for part in (rows, ~rows):
        repeats = results.repeats_in(figure, part)
        if column in _SIZES:  # a sign grows from frame to frame, so a range of sizes holds only its share of them
            repeats = 1 + (repeats - 1) * part.mean()
        size = effective_size(figure.correct[part], results.groups(figure.images[part]), repeats)
        counts.append((round(size), int(figure.correct[part].mean() * size + 0.5)))
    (inside, inside_right), (rest, rest_right) = counts
    right = inside_right + rest_right
    possible = np.arange(inside_right + 1)
    ways = _log_choose(inside, possible) + _log_choose(rest, right - possible) - _log_choose(inside + rest, right)
    return float(min(1, np.exp(ways).sum()))


def _log_choose(count: int, chosen: np.ndarray | int) -> np.ndarray:
    return special.gammaln(count + 1) - special.gammaln(chosen + 1) - special.gammaln(count - chosen + 1)
