"""Saves failing examples, a sample of each threat and strips of approaches."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from robustsign.attacks.pixels import to_bytes
from robustsign.evaluation.evidence.album import Album, in_parts
from robustsign.evaluation.evidence.strips import rows_of_strip, side_by_side
from robustsign.evaluation.evidence.symbols import Symbols
from robustsign.evaluation.subject import Subject
from robustsign.results.evidence import Example, Strip
from robustsign.results.results import AccuracyFigure
from robustsign.results.verdicts import FAIL, Verdict
from robustsign.threats.corruptions import CLEAN

FEW_EXAMPLES = 24
_MOST_PIXELS_PER_VERDICT = 2**25  # 32,768 images of 32 px, or 668 of 224 px; the pictures are held in memory


class Gallery(ABC):
    """Crops and frames differ in how many can be kept, and in what a reader and `replay` need beside them."""

    pictures_at_once: ClassVar[int]

    def __init__(self, album: Album) -> None:
        self.album = album
        self.evidence = album.results.evidence
        self._symbols = Symbols(album.dataset)
        self._saved: dict[tuple[object, ...], Example] = {}

    @abstractmethod
    def most_examples(self, figure: AccuracyFigure, rows: np.ndarray) -> int:
        """Return how many of these misread rows to save."""

    @abstractmethod
    def clean_path(self, subject: Subject, image: int) -> str:
        """Save the clean picture of this sign unless it is saved, and return its path."""

    @abstractmethod
    def add_context(self, example: Example, figure: AccuracyFigure, changed: np.ndarray | None) -> None:
        """Add what it takes to check the example without the data."""

    @abstractmethod
    def sample_row(self, figure: AccuracyFigure, caused: np.ndarray) -> int | None:
        """Return the row that shows the threat best. `caused` are those that it made wrong."""

    @abstractmethod
    def view(self, figure: AccuracyFigure, image: int, picture: np.ndarray) -> np.ndarray:
        """Return the part of a picture that shows this sign."""

    def save_examples(self, figure: AccuracyFigure, rows: np.ndarray) -> None:
        for part in in_parts(rows, self.pictures_at_once):
            for row, changed in zip(part, self.album.changed(figure, part), strict=True):
                self.save_example(figure, row, changed)

    def save_example(self, figure: AccuracyFigure, row: int, changed: np.ndarray | None) -> Example:
        """An image that is misread without any change is saved once, as a failure on clean images."""
        album = self.album
        subject = album.origins[figure].subject
        image = int(figure.images[row])
        answer = int(figure.predicted[row])
        condition, severity = (CLEAN.name, 0) if changed is None else (figure.condition, figure.severity)
        key = figure.model, condition, severity, image, answer
        if key in self._saved:
            return self._saved[key]
        label = int(album.results.images.label[image])
        clean = self.clean_path(subject, image)
        name = image if figure.is_headline else f"{image}-at-{severity}-as-{answer}"
        example = Example(
            model=figure.model,
            condition=condition,
            severity=severity,
            image=image,
            label=label,
            true_output=int(subject.outputs[label]) if figure.is_of_signs else subject.model.outputs,
            predicted=answer,
            file=clean if changed is None else album.keep(changed, "examples", album.folder(subject), condition, name),
            clean=clean,
        )
        if changed is not None and figure.details and "parameters" in figure.details[row]:
            example["parameters"] = figure.details[row]["parameters"]
        if figure.legible is not None:
            example["legible"] = bool(figure.legible[row])
        self.add_context(example, figure, changed)
        if changed is not None and figure.bound == "upper" and figure.is_of_signs:
            self._add_attack(example, figure, row)
        self._saved[key] = example
        self.evidence.examples.append(example)
        return example

    def _add_attack(self, example: Example, figure: AccuracyFigure, row: int) -> None:
        ((sign, image),) = self.album.attacked(figure, np.array([row]))
        assert image is not None
        if sign.condition:  # its budget holds for the picture before the condition
            folders = example["file"].removesuffix(".png").split("/")
            example["attacked"] = self.album.keep(to_bytes(sign.pasted(image))[0], *folders, "before-the-condition")
            example["clean_box"] = sign.box.tolist()
        if self._symbols.hides_difference(sign, image, example["label"], example["predicted"]):
            example["hides_difference"] = True

    def save_failures_of(self, verdict: Verdict) -> None:
        """Save all that are behind a failed requirement, and some of any other."""
        album = self.album
        by_figure: dict[AccuracyFigure, list[int]] = {}
        for image, figure in verdict.failures.items():
            origin = figure if figure in album.origins else self._first_to_fail(figure, image)
            by_figure.setdefault(origin, []).append(image)
        for figure, images in by_figure.items():
            subject = album.origins[figure].subject
            any_sign = int(figure.images[0] if figure.is_of_signs else subject.order[0])
            pixels = album.clean(subject, any_sign)[..., 0].size
            most = _MOST_PIXELS_PER_VERDICT // pixels if verdict.outcome == FAIL else FEW_EXAMPLES
            share = max(1, most * len(images) // len(verdict.failures))
            self.save_examples(figure, album.misread(figure, np.isin(figure.images, images))[:share])

    def save_sample(self, figure: AccuracyFigure, caused: np.ndarray) -> None:
        """Save one picture of the figure's threat, unless there is one."""
        if figure.condition in self.evidence.samples:
            return
        row = self.sample_row(figure, caused)
        if row is not None:
            (sample,) = self._views(figure, np.array([row]))
            self.evidence.samples[figure.condition] = self.album.keep(sample, "pictures", "threats", figure.condition)

    def save_strip(self, figure: AccuracyFigure) -> None:
        album = self.album
        rows = rows_of_strip(album.results, figure)
        folder = album.folder(album.origins[figure].subject)
        path = album.keep(side_by_side(self._views(figure, rows)), "pictures", folder, f"approach-{figure.condition}")
        images = figure.images[rows].tolist()
        self.evidence.strips.append(Strip(model=figure.model, condition=figure.condition, images=images, file=path))

    def _views(self, figure: AccuracyFigure, rows: np.ndarray) -> list[np.ndarray]:
        """Return the signs as the threat left them, changed or not."""
        subject = self.album.origins[figure].subject
        views = []
        for part in in_parts(rows, self.pictures_at_once):
            for image, changed in zip(figure.images[part].tolist(), self.album.changed(figure, part), strict=True):
                views.append(self.view(figure, image, self.album.clean(subject, image) if changed is None else changed))
        return views

    def _first_to_fail(self, combined: AccuracyFigure, image: int) -> AccuracyFigure:
        """Return the figure from which one that combines several took its wrong answer."""
        answer = combined.predicted[combined.images == image][0]
        return next(
            figure
            for figure in self.album.origins
            if figure.model == combined.model
            and ((figure.images == image) & ~figure.correct & (figure.predicted == answer)).any()
        )
