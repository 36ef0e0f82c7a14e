"""What the sections of a report share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from robustsign.report import wording
from robustsign.report.failures import Failures, Link
from robustsign.report.pictures import PagePictures
from robustsign.results.comparisons import Changes
from robustsign.results.derived import EVERY_THREAT, is_replaced
from robustsign.results.results import ALL, AccuracyFigure, Results, Rows
from robustsign.results.slices import Slice, weakest_slices
from robustsign.results.verdicts import Verdict, judge, worst_of

FEW_IMAGES = 30  # a smaller sample is marked
TOO_FEW_TO_RANK = 10
_SAYS_NOTHING = {("upper", 1.0): "100% not broken", ("lower", 0.0): "none proven"}  # bounds that hold for any model


@dataclass(frozen=True)
class Cell:
    """A rate in a table: that of a figure or of some of its images, or the mean of several figures."""

    figure: AccuracyFigure
    rate: float
    interval: tuple[float, float]
    n: int
    link: Link | None = None
    is_mean: bool = False
    was_trained_on: bool = False

    @property
    def text(self) -> str:
        bound = self.figure.shown_bound
        return _SAYS_NOTHING.get((bound, self.rate)) or wording.bounded(self.rate, bound)

    @property
    def count(self) -> str:
        return wording.counted(self.n, "image") if self.is_mean else f"{round(self.rate * self.n):,} of {self.n:,}"

    @property
    def is_small(self) -> bool:
        return self.n < FEW_IMAGES

    @property
    def is_unreliable(self) -> bool:
        return self.figure.status != "ok"

    def __str__(self) -> str:
        doubt = " unreliable" if self.is_unreliable else ""
        seen = ", trained on" if self.was_trained_on else ""
        return f"{self.text} ({wording.span(self.interval)}, n = {self.n}{seen}){doubt}"


class Report:
    def __init__(self, results: Results, changes: Changes | None = None) -> None:
        self.results, self.changes, self.headline = results, changes, results.headline()
        self.verdicts, self.gate = judge(results), changes.gate if changes else None
        outcomes = [*(verdict.outcome for verdict in self.verdicts), *([self.gate.outcome] if self.gate else [])]
        self.outcome = worst_of(outcomes) if outcomes else "none"
        self.pictures = PagePictures(results.pictures)
        self.failures = Failures(results, self.pictures)

    def title(self, name: str, severity: int | None = None) -> str:
        return wording.title(self.results.threats, name, severity)

    def with_titles(self, message: str) -> str:
        return wording.with_titles(self.results.threats, message)

    @cached_property
    def replaced(self) -> set[AccuracyFigure]:
        """Weak attacks beside which a sound and stronger one ran. They stay out of the main view."""
        attacks = [figure for figure in self.results.figures if figure.bound == "upper"]
        sound = [figure for figure in attacks if figure.status == "ok"]
        return {weak for weak in attacks if is_replaced(weak, [f for f in sound if f.accuracy <= weak.accuracy])}

    @cached_property
    def main_figures(self) -> list[AccuracyFigure]:
        return [figure for row in self.headline.values() for figure in row.values() if figure not in self.replaced]

    @cached_property
    def shown_figures(self) -> list[AccuracyFigure]:
        return [*self.main_figures, *self.results.required_figures]

    def heading(self, figure: AccuracyFigure) -> str:
        """Return its threat's title, with all that tells it from another figure of that threat."""
        return ", ".join(filter(None, (self.title(figure.condition, figure.severity), figure.scope.in_words)))

    def demand_of(self, verdict: Verdict) -> str:
        """Return what a requirement is about: its threat, its signs and any confusion."""
        requirement = verdict.requirement
        threat = requirement.threat(self.results.threats)
        severity = threat.default_for(verdict.model) if requirement.severity is None else requirement.severity
        # Earlier results do not know a drive or a combination that a later requirement names.
        title = self.title(threat.name, severity) if threat.name in self.results.threats else threat.name
        return f"{title}; {requirement.subject()}"

    def name_of(self, verdict: Verdict) -> str:
        return verdict.requirement.traced(verdict.requirement.name or self.demand_of(verdict)) + verdict.title_suffix

    @cached_property
    def slices(self) -> dict[str, list[Slice]]:
        """The weakest slices of the clean images, by model."""
        return {model: weakest_slices(self.results, figure) for model, figure in self.headline["clean"].items()}

    def threats_to(self, model: str) -> list[AccuracyFigure]:
        """Return the shown figures in which a threat was tried on the model: no control, certificate or combination.

        Phantoms are left out too, as they have no signs.
        """
        return [
            figure
            for figure in self.shown_figures
            if figure.model == model and figure.condition not in ("clean", EVERY_THREAT.name)
            if figure.bound != "lower" and not figure.threat.control_of and figure.is_of_signs
        ]

    def cell(self, figure: AccuracyFigure, label: int | None = None) -> Cell | None:
        """Return the cell of all the figure's images, or of one class. Return None if it has no such image."""
        rows = ALL if label is None else self.results.labels(figure.images) == label
        return self._cell(figure, rows, self.failures.link_to_figure(figure, label))

    def cell_of_part(self, figure: AccuracyFigure, rows: np.ndarray, heading: str) -> Cell | None:
        failing = figure.images[rows & ~figure.correct].tolist()
        return self._cell(figure, rows, self.failures.link(heading, {figure: failing}))

    def _cell(self, figure: AccuracyFigure, rows: Rows, link: Link) -> Cell | None:
        if not len(correct := figure.correct[rows]):
            return None
        interval = self.results.interval(figure, rows)
        failures, seen = None if correct.all() else link, self.results.was_trained_on(figure)
        return Cell(figure, float(correct.mean()), interval, len(correct), failures, was_trained_on=seen)

    def mean_cells(self, figures: Sequence[AccuracyFigure], heading: str) -> dict[int, Cell]:
        """Return the mean of these figures for each class, on the images that they share."""
        first, cells = figures[0], {}
        shared = np.flatnonzero(np.isin(first.images, reduce(np.intersect1d, [f.images for f in figures])))
        means = np.mean([figure.correct_on(first.images[shared]) for figure in figures], 0)
        labels = self.results.labels(first.images[shared])
        for label in np.unique(labels).tolist():
            own = means[labels == label]
            link = self.failures.link(heading, dict.fromkeys(figures), label) if own.min() < 1 else None
            interval = self.results.interval(first, shared[labels == label], own)
            cells[label] = Cell(first, float(own.mean()), interval, len(own), link, is_mean=len(figures) > 1)
        return cells
