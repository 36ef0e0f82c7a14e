"""Outcomes per image with their settings. Every table, interval and picture derives from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from robustsign.attacks.checks import Finding
from robustsign.attacks.outcome import Details
from robustsign.data.class_table import ClassTable
from robustsign.data.samples.repeats import Repeats
from robustsign.models.exposure import has_trained_on
from robustsign.results.evidence import Evidence
from robustsign.results.facts import RunFacts
from robustsign.results.false_alarms import FrameCounts
from robustsign.results.statistics import TAIL, interval
from robustsign.threats.description import BOUNDS, Description

Rows = np.ndarray | slice  # picks some of a figure's images
ALL = slice(None)
MISSED = -1  # as an answer: none at all, so for a detector no box on the sign
NO_FAIR_SAMPLE = (-1,)  # as the classes of a scope, it matches no requirement's
_STANDARD_SEVERITIES = range(1, 6)


@dataclass(frozen=True)
class Scope:
    """Which images a figure was drawn from, and what its attack aimed at. Classes are rows of the class table."""

    classes: tuple[int, ...] = ()  # none means all
    where: tuple[str, ...] = ()
    read_as: tuple[int, ...] = ()  # where given, an image counts as correct unless it is read as one of these
    label: str = ""  # in words, for a figure that serves a requirement alone and stays out of results.csv

    @property
    def in_words(self) -> str:
        """Say which signs a rate is of and, for an attack with an aim, that the rate is of those that withstood it."""
        if self.read_as:
            return f"withstanding an attack that wants {self.label}"
        return self.label and f"only {self.label}"


@dataclass(frozen=True, eq=False)
class AccuracyFigure:
    """One model under one threat at one severity, image by image."""

    model: str
    threat: Description
    severity: int
    images: np.ndarray  # positions in the dataset
    correct: np.ndarray
    predicted: np.ndarray  # rows of the class table; -1 for no answer
    details: Sequence[Details] | None = None
    findings: Sequence[Finding] = ()
    is_headline: bool = True  # its threat's one figure in a summary, and no point on a curve
    scope: Scope = field(default_factory=Scope)
    early_looks: int = 0  # where `verify` stopped before the data was spent: how many chances it had to do so
    frames: FrameCounts | None = None  # for a detector under a measured threat, where the data has boxes
    added_for: tuple[str, ...] = ()  # the keys of the requirements that asked for it; none for one of the suite
    near_ties: tuple[int, ...] = ()  # under a measured threat: the images whose answer rounding could change
    available: int = 0  # the images or approaches that a larger sample could draw; 0 where that was not recorded
    legible: np.ndarray | None = None  # whether each picture that the model saw can be read; None in older results
    left_out: Mapping[int, int] = field(default_factory=dict)  # by class: the sample's photos that were too small
    real_images: tuple[int, ...] = ()  # in a check of the simulation: the photos that its images were made to match

    @property
    def condition(self) -> str:
        return self.threat.name

    @property
    def is_of_signs(self) -> bool:
        """False under phantoms. Its images are then frames, whose label and right answer is MISSED."""
        return not self.threat.counts_frames

    @property
    def bound(self) -> str:
        """How it bounds the true accuracy: measured, upper (an attack) or lower (a certificate)."""
        return BOUNDS[self.threat.kind]

    @property
    def is_exact(self) -> bool:
        """Whether an attack tried everything within its budget, so that no better one exists."""
        return self.threat.is_exhaustive and self.status == "ok"

    @property
    def shown_bound(self) -> str:
        return "exact" if self.is_exact else self.bound

    @property
    def tail(self) -> float:
        """The chance of error at one end of its interval. The early looks of `verify` share that of one look."""
        return TAIL / max(1, self.early_looks)

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean()) if len(self.correct) else np.nan  # all approaches may be too short

    @property
    def status(self) -> str:
        return "ok" if all(finding.passed for finding in self.findings) else "unreliable"

    @property
    def reason(self) -> str:
        return "; ".join(finding.reason for finding in self.findings if not finding.passed)

    @property
    def left_positions_untried(self) -> bool:
        """Whether its search left some of a sticker's positions untried."""
        return any(details.get("exhaustive") is False for details in self.details or ())

    def described_as(self, threat: str) -> str:
        """Return `threat`, a name or a title, with the strength and the scope that tell this figure from others."""
        strength = "" if self.is_headline else self.threat.strength(self.severity)
        return ", ".join(filter(None, (threat, strength, self.scope.label)))

    def only(self, rows: np.ndarray) -> "AccuracyFigure":
        """Return the figure of these rows alone, without their details."""
        return replace(
            self,
            images=self.images[rows],
            correct=self.correct[rows],
            predicted=self.predicted[rows],
            details=None,
            legible=None if self.legible is None else self.legible[rows],
        )

    def correct_on(self, images: np.ndarray) -> np.ndarray:
        return self.correct[_rows_of(images, pd.Index(self.images))]


@dataclass(eq=False, repr=False)
class Results:
    figures: list[AccuracyFigure]
    images: pd.DataFrame  # file, label and group, indexed by position in the dataset
    class_table: ClassTable
    threats: dict[str, Description]  # by name, also those that did not run
    info: RunFacts
    properties: pd.DataFrame = field(default_factory=pd.DataFrame)  # what slices go by, indexed as `images`
    repeats: Repeats | None = None
    evidence: Evidence = field(default_factory=Evidence)
    pictures: dict[str, bytes] = field(default_factory=dict)  # PNG files, by their path in the run folder
    outdated: bool = False  # whether a later command in their folder failed to replace them

    def __repr__(self) -> str:
        return self.to_frame().drop(columns="reason").to_string(index=False)

    @property
    def models(self) -> list[str]:
        return list(self.info["models"])

    @property
    def classes(self) -> list[str]:
        return [row.name for row in self.class_table.rows]

    @property
    def general_figures(self) -> list[AccuracyFigure]:
        """The figures, without those that serve a requirement alone."""
        return [figure for figure in self.figures if not figure.scope.label]

    @property
    def required_figures(self) -> list[AccuracyFigure]:
        """Those that only a requirement asked for: at another strength, on some of the signs, or with an aim."""
        largest: dict[tuple[object, ...], AccuracyFigure] = {}
        for figure in sorted(self.figures, key=lambda figure: (not figure.is_headline, -len(figure.images))):
            if figure.is_headline or (figure.added_for and figure.scope.classes != NO_FAIR_SAMPLE):
                largest.setdefault(
                    (figure.model, figure.condition, figure.severity, replace(figure.scope, label="")), figure
                )
        return [figure for figure in largest.values() if not figure.is_headline and not figure.threat.curve_of]

    @property
    def of_detectors(self) -> bool:
        """Whether the models are detectors. A run never mixes them with classifiers."""
        return any("detector" in facts for facts in self.info["models"].values())

    @property
    def is_of_video(self) -> bool:
        return self.info["data"].get("is_video", False)

    @property
    def blind_models(self) -> dict[str, str]:
        """The detectors that find almost no clean sign, each with the reason that all its figures are unreliable."""
        clean = [figure for figure in self.figures if figure.condition == "clean" and self.of_detectors]
        return {figure.model: figure.reason for figure in clean if figure.status != "ok"}

    @property
    def rendered_scene(self) -> Literal["studio", "street"] | None:
        """The scene in which we rendered the data. None for any other data."""
        return self.info["data"]["scene"]

    def class_name(self, row: int) -> str:
        if row == MISSED:
            return "nothing (missed)" if self.of_detectors else "no answer"
        return self.class_table.rows[row].name

    @property
    def repeats_of_frames(self) -> int:
        """How many frames may show one scene, where the data does not say which."""
        return self.repeats.most if self.repeats else 1

    def false_alarm_interval(self, counts: FrameCounts, tail: float = TAIL) -> tuple[float, float]:
        return counts.interval(self.repeats_of_frames, tail)

    def false_alarms_in_words(self, counts: FrameCounts) -> str:
        low, high = self.false_alarm_interval(counts)
        total = sum(counts.false_alarms)
        frames = len(counts.false_alarms)
        return f"{counts.per_frame:.2f} per frame ({low:.2f}–{high:.2f}), {total:,} in {frames:,} frames"

    def labels(self, images: np.ndarray) -> np.ndarray:
        return self.images["label"].to_numpy()[_rows_of(images, self.images.index)]

    def groups(self, images: np.ndarray) -> np.ndarray:
        return self.images["group"].to_numpy()[_rows_of(images, self.images.index)]

    def repeats_in(self, figure: AccuracyFigure, rows: Rows = ALL) -> float:
        """Estimate how many of these images show one and the same sign, where the data does not say which."""
        if self.repeats is None or not figure.is_of_signs:
            return self.repeats_of_frames
        labels = self.labels(figure.images)
        at_random = not figure.scope.where and (self.repeats.shuffled or not self.info["settings"]["attack"]["first"])
        return self.repeats.per_sign(labels[rows], labels if at_random else None)

    def interval(
        self, figure: AccuracyFigure, rows: Rows = ALL, outcomes: np.ndarray | None = None
    ) -> tuple[float, float]:
        """Return the 95% interval of the accuracy on these rows, or of the mean of other `outcomes` of them."""
        outcomes = figure.correct[rows] if outcomes is None else outcomes
        if not len(outcomes):
            return 0, 1
        return interval(outcomes, self.groups(figure.images[rows]), self.repeats_in(figure, rows), figure.tail)

    def clean_correct(self, figure: AccuracyFigure) -> np.ndarray:
        """Return which of the figure's images its model reads correctly when they are clean."""
        if not figure.is_of_signs:  # a frame that fell to no proposal had a false sign already
            return figure.correct | ["attack" in details for details in figure.details or [{}]]
        clean = [f for f in self.figures if (f.model, f.condition) == (figure.model, "clean")]
        return np.isin(figure.images, np.concatenate([f.images[f.correct] for f in clean]))

    def was_trained_on(self, figure: AccuracyFigure) -> bool:
        """Return whether the figure's model is known to have trained on its threat, or on one of that kind."""
        exposure = self.info["models"][figure.model].get("exposure")
        return exposure is not None and has_trained_on(exposure, figure.threat.family)

    def headline(self) -> dict[str, dict[str, AccuracyFigure]]:
        """Return the headline figures by condition, then by model."""
        table: dict[str, dict[str, AccuracyFigure]] = {}
        for figure in self.figures:
            if figure.is_headline:
                table.setdefault(figure.condition, {})[figure.model] = figure
        return table

    def mean_corruption_error(self, model: str) -> dict[str, float] | None:
        """Return the mean error over all 15 corruptions at severities 1 to 5, or None unless all of them ran.

        It is not divided by a reference model's.
        """
        figures = [f for f in self.general_figures if f.model == model and f.threat.in_benchmark]
        figures = [figure for figure in figures if figure.severity in _STANDARD_SEVERITIES]
        if len(figures) < sum(threat.in_benchmark for threat in self.threats.values()) * len(_STANDARD_SEVERITIES):
            return None
        smallest = min(figures, key=lambda figure: len(figure.images))
        errors = 1 - np.mean([figure.correct_on(smallest.images) for figure in figures], 0)
        low, high = self.interval(smallest, outcomes=errors)
        return {"error": float(errors.mean()), "ci_low": low, "ci_high": high, "n": len(errors)}

    def row(self, figure: AccuracyFigure) -> dict[str, Any]:
        low, high = self.interval(figure)
        return {
            "model": figure.model,
            "condition": figure.condition,
            "severity": figure.severity,
            "n": len(figure.images),
            "correct": int(figure.correct.sum()),
            "accuracy": figure.accuracy,
            "ci_low": low,
            "ci_high": high,
            "bound": figure.shown_bound,
            "status": figure.status,
            "reason": figure.reason,
            "clean_correct": int(self.clean_correct(figure).sum()),
        } | (_detector_columns(figure) if self.of_detectors else {})

    def later_columns(self, figure: AccuracyFigure) -> dict[str, Any]:
        """Return the columns that results.csv has after those of approaches, as a column never moves."""
        legible = figure.legible
        return {
            "legible": None if legible is None else int(legible.sum()),
            "legible_correct": None if legible is None else int(figure.correct[legible].sum()),
            "left_out": sum(figure.left_out.values()),
        }

    def to_frame(self) -> pd.DataFrame:
        """Return the rows of results.csv."""
        table = pd.DataFrame(map(self.row, self.general_figures))
        return table.astype(dict.fromkeys(("false_alarms", "frames"), "Int64")) if self.of_detectors else table


def _detector_columns(figure: AccuracyFigure) -> dict[str, Any]:
    """Return the columns that results.csv gains for a detector."""
    frames = figure.frames  # None under an attack, which changes a frame anew for each of its signs
    missed = int((~figure.correct & (figure.predicted == MISSED)).sum())
    return {
        "missed": missed,
        "misread": int((~figure.correct).sum()) - missed if figure.is_of_signs else 0,
        "false_alarms": frames and sum(frames.false_alarms),
        "frames": frames and len(frames.false_alarms),
        "ap50": frames and frames.ap50,
    }


def _rows_of(images: np.ndarray, index: pd.Index) -> np.ndarray:
    """Return the images' rows in the index. A report asks thousands of times, and `loc` is several times slower."""
    rows = index.get_indexer(images)
    if (rows < 0).any():
        raise KeyError(np.asarray(images)[rows < 0])
    return rows
