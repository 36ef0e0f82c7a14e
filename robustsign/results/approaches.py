"""One answer for each approach to a sign, derived from the outcomes of its frames."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robustsign.attacks.approaches.rules import NOTHING, flickers, rule_named, settling_frame
from robustsign.results import where
from robustsign.results.results import ALL, MISSED, NO_FAIR_SAMPLE, AccuracyFigure, Results, Rows


def decision_of(results: Results) -> str:
    """Return the name of the run's decision rule, or nothing where each image counts by itself."""
    return results.info["settings"]["attack"].get("decision") or ""


class Decisions:
    """One figure, approach by approach. Its tables are approaches×frames, with NOTHING before a shorter one starts."""

    def __init__(self, results: Results, figure: AccuracyFigure, rows: Rows = ALL) -> None:
        """Apply the run's rule to these rows of the figure, which lists whole approaches, frame after frame."""
        self.results = results
        self.per_frame = figure
        self._rule = rule_named(decision_of(results))
        approaches = results.info["approaches"]
        numbers = pd.Series(np.repeat(range(len(approaches)), list(map(len, approaches))), np.concatenate(approaches))
        approach_of_frame = numbers.loc[figure.images[rows]]
        lengths = approach_of_frame.groupby(approach_of_frame, sort=False).size()
        self._is_whole = lengths.to_numpy() == [len(approaches[number]) for number in lengths.index]
        self._is_frame = np.arange(lengths.max()) >= (lengths.max() - lengths.to_numpy())[:, None]
        # A detector of one class is right about any sign that it finds.
        is_right = figure.correct & (not figure.scope.read_as)
        readings = np.where(is_right, results.labels(figure.images), figure.predicted)
        self.images = self._table(figure.images[rows])
        self.readings = self._table(readings[rows])
        self._stands = self._table(figure.correct[rows])
        self._legible = None if figure.legible is None else self._table(figure.legible[rows])
        self.running = self._rule.running(self.readings)
        # Not even a perfect model could decide the others, so they are counted apart.
        self.is_long_enough = self._rule.decide(np.where(self._is_frame, 0, NOTHING)) != NOTHING
        self.too_short = int((~self.is_long_enough).sum())

    def _table(self, values: np.ndarray) -> np.ndarray:
        table = np.full(self._is_frame.shape, NOTHING)
        table[self._is_frame] = values
        return table

    @cached_property
    def every_approach(self) -> AccuracyFigure:
        """A figure like any other, in which an approach's last frame stands for it."""
        figure = self.per_frame
        last_frames = self.images[:, -1]
        decided = self.running[:, -1]
        correct = decided == self.results.labels(last_frames)
        if figure.scope.read_as:
            correct |= ~np.isin(decided, figure.scope.read_as)
        if figure.bound == "lower":
            correct = self._rule.withstands(self._stands)
        # A person who could read the sign in any one frame would know it.
        legible = None if self._legible is None else (self._legible == 1).any(1)
        return replace(figure, images=last_frames, correct=correct, predicted=decided, details=None, legible=legible)

    @cached_property
    def per_approach(self) -> AccuracyFigure:
        """The figure of the approaches that are long enough for the rule."""
        return self.every_approach.only(self.is_long_enough)

    @property
    def attacks_frames_singly(self) -> bool:
        """Whether the threat is an attack that seeks any wrong answer in each frame, and ignores the decision."""
        threat = self.per_frame.threat
        return self.per_frame.bound == "upper" and not (threat.held_form_of or threat.counts_frames)

    @cached_property
    def at_worst(self) -> AccuracyFigure:
        """The figure per approach, counting as lost those that an attack on the decision itself might break."""
        figure = self.every_approach
        aims = self.per_frame.scope.read_as
        if self.attacks_frames_singly:
            safe = self._table(~np.isin(self.images[self._is_frame], self._broken_frames()))
            if not aims:
                holds = self._rule.withstands(safe)
            elif aims == (MISSED,) and self._rule == rule_named("last"):
                holds = (safe == 1).any(1)
            else:  # an aimed attack says nothing of the other frames, which might be hidden or split their votes
                holds = (safe != 0).all(1)
        elif figure.threat.held_form_of:
            holds = self._is_whole  # it was chosen against the decision on all the frames
        else:
            return self.per_approach
        answers = np.where(holds, figure.predicted, aims[0]) if aims else figure.predicted
        return replace(figure, correct=figure.correct & holds, predicted=answers).only(self.is_long_enough)

    def _broken_frames(self) -> np.ndarray:
        """Return the frames that any attack within the same budget broke."""
        figure = self.per_frame
        budget = (figure.model, figure.threat.family, figure.severity)
        broken = []
        for other in self.results.figures:
            if other.bound == "upper" and (other.model, other.threat.family, other.severity) == budget:
                counts = np.isin(other.predicted, figure.scope.read_as) | (not figure.scope.read_as)
                broken.append(other.images[~other.correct & counts])
        return np.concatenate(broken)

    def wrong_frames(self, last_frame: int) -> list[int]:
        row = self.images[:, -1] == last_frame
        return self.images[row][self._stands[row] == 0].tolist()

    @property
    def has_readings(self) -> bool:
        """Whether a sign has readings that could settle or flicker. A certificate makes none."""
        return self.per_frame.bound != "lower" and self.per_frame.is_of_signs

    @cached_property
    def settling_widths(self) -> np.ndarray:
        """The sign's width in the frame from which each decision no longer changes. NaN where it ends wrong."""
        return self._when_settled("width")

    @cached_property
    def seconds_to_spare(self) -> np.ndarray:
        """In a video: how long before its sign leaves the view each decision settles. NaN where it ends wrong."""
        if not self.results.is_of_video:
            return np.full(len(self.images), np.nan)
        leaving = self.results.properties.time.reindex(self.images[:, -1]).to_numpy()
        return (leaving - self._when_settled("time")).round(6)

    def _when_settled(self, column: str) -> np.ndarray:
        frames = np.maximum(settling_frame(self.running), self._is_frame.argmax(1))
        values = self.results.properties[column].reindex(self.images[np.arange(len(frames)), frames]).to_numpy()
        return np.where(self.every_approach.correct & self.has_readings, values, np.nan)

    @property
    def wrong(self) -> int:
        """How many approaches end in a wrong class."""
        figure = self.per_approach
        return int((~figure.correct & (figure.predicted != NOTHING)).sum())

    @property
    def undecided(self) -> int:
        return int((~self.per_approach.correct).sum()) - self.wrong

    @property
    def median_seconds_to_spare(self) -> float | None:
        seconds = self.seconds_to_spare[~np.isnan(self.seconds_to_spare)]
        return float(np.median(seconds)) if len(seconds) else None

    @cached_property
    def flickers(self) -> np.ndarray:
        return flickers(self.running) if self.has_readings else np.full(len(self.running), np.nan)

    @property
    def median_settling_width(self) -> float | None:
        """The median over the decisions that end right. None if there is none."""
        widths = self.settling_widths[~np.isnan(self.settling_widths)]
        return float(np.median(widths)) if len(widths) else None

    @property
    def mean_flickers(self) -> float | None:
        return float(self.flickers.mean()) if self.has_readings else None

    def in_words(self) -> tuple[str, str]:
        """Return the median settling width and the changes of decision in 100 approaches, as cells of a table."""
        width = self.median_settling_width
        changes = self.mean_flickers
        return "–" if width is None else f"{width:g} px", "–" if changes is None else f"{100 * changes:.0f} in 100"

    def time_in_words(self) -> str:
        seconds = self.median_seconds_to_spare
        return "–" if seconds is None else f"{seconds:.1f} s"

    def columns(self) -> dict[str, Any]:
        """Return the columns that results.csv gains under a decision rule."""
        figure = self.per_approach
        low, high = self.results.interval(figure)
        return {
            "decision": decision_of(self.results),
            "approaches": len(figure.images),
            "approaches_correct": int(figure.correct.sum()),
            "approach_accuracy": figure.accuracy,
            "approach_ci_low": low,
            "approach_ci_high": high,
            "approach_accuracy_at_worst": self.at_worst.accuracy,
            "settling_width": pd.Series(self.settling_widths).dropna().median(),
            "flickers": self.flickers.mean(),
            "approaches_too_short": self.too_short,
        }

    def later_columns(self) -> dict[str, Any]:
        """Return those that come last, as a column never moves."""
        columns: dict[str, Any] = {"approaches_wrong": self.wrong, "approaches_undecided": self.undecided}
        if self.results.is_of_video:
            phantoms = self.per_frame.frames and self.per_frame.frames.phantoms
            columns["seconds_to_spare"] = self.median_seconds_to_spare
            columns["phantoms"] = phantoms and len(phantoms.times)
            columns["phantoms_per_minute"] = phantoms and phantoms.per_minute
        return columns

    def to_frame(self) -> pd.DataFrame:
        """Return this figure's rows of approaches.csv."""
        results = self.results
        figure = self.every_approach
        first_frames = self.images[np.arange(len(self.images)), self._is_frame.argmax(1)]
        ids = np.array([*(row.id for row in results.class_table.rows), NOTHING])
        names = np.array([*results.classes, ""], object)
        labels = results.labels(figure.images)
        return pd.DataFrame(
            {
                "model": figure.model,
                "condition": figure.condition,
                "severity": figure.severity,
                "first_file": results.images.file.loc[first_frames].to_numpy(),
                "frames": self._is_frame.sum(1),
                "frames_correct": (self._stands == 1).sum(1),
                "label": ids[labels],
                "label_name": names[labels],
                "decided": ids[figure.predicted],
                "decided_name": names[figure.predicted],
                "correct": pd.Series(figure.correct, dtype="boolean").where(self.is_long_enough),
                "settling_width": pd.array(self.settling_widths, "Int64"),
                "flickers": pd.array(self.flickers, "Int64"),
                "scope": figure.scope.label,
                "too_short": ~self.is_long_enough,
                "seconds_to_spare": self.seconds_to_spare,
            }
        )


def decisions_in(results: Results, figures: Sequence[AccuracyFigure], clauses: Sequence[str] = ()) -> list[Decisions]:
    """Return the decisions of each fair sample, on the frames that meet both its scope's `where` and `clauses`."""
    found = []
    for figure in figures:
        if figure.scope.classes == NO_FAIR_SAMPLE:
            continue
        meets = where.select([*clauses, *figure.scope.where], results.properties)
        rows = meets.reindex(figure.images, fill_value=True).to_numpy()  # a phantom's frames have no properties
        if rows.any():
            found.append(Decisions(results, figure, rows))
    return found


def results_table(results: Results) -> pd.DataFrame:
    """Return the rows of results.csv: per frame and, where the run has a rule, per approach."""
    table = Results.to_frame(results)  # not a subclass's, which may call this function
    decisions = [Decisions(results, figure) for figure in results.general_figures if decision_of(results)]
    table = table.join(pd.DataFrame([one.columns() for one in decisions]))
    table = table.join(pd.DataFrame(map(results.later_columns, results.general_figures)))
    if results.of_detectors:
        counts = [figure.frames and figure.frames.imagined for figure in results.general_figures]
        table["imagined"] = pd.array([sum(count) if count else None for count in counts], "Int64")
    return table.join(pd.DataFrame([one.later_columns() for one in decisions]))


def approaches_table(results: Results) -> pd.DataFrame:
    """Return the rows of approaches.csv."""
    return pd.concat([decisions.to_frame() for decisions in decisions_in(results, results.figures)])
