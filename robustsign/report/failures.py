"""The failing images that verdicts, classes and cells lead to. report.js shows and filters them."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from robustsign.report.boxes import Box, boxes_within
from robustsign.report.pictures import PagePictures
from robustsign.report.wording import title
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.evidence import Example, close_up_of
from robustsign.results.results import MISSED, AccuracyFigure, Results
from robustsign.results.verdicts import FAIL, Verdict

# Bytes of the page: for the pictures behind failed requirements, which come first, and for all of them.
_ROOM_FOR_VERDICTS, _ROOM_FOR_PICTURES = 4_000_000, 6_000_000
T = TypeVar("T")
Failing = Mapping[AccuracyFigure, Sequence[int] | None]  # by figure: some of its failing images, or None for all


class Link(NamedTuple):
    """A list of failures, and the true class and wrong answer to filter it by."""

    list: int
    label: int | None = None
    answer: int | None = None


@dataclass(frozen=True)
class FailureCard:
    """A saved failure, as the page shows it."""

    model: str
    file: str
    sign: str
    answer: str
    threat: str
    original: str
    changed: str  # empty if the image was misread as it is
    remark: str  # why a person might misread it too, if there is a reason
    boxes: list[Box]  # on a detector's last picture


class Failures:
    def __init__(self, results: Results, pictures: PagePictures) -> None:
        self.results, self.pictures = results, pictures
        self._lists: dict[tuple[object, ...], tuple[int, str, Failing]] = {}
        self._saved: dict[tuple[str, int, int], list[int]] = {}  # positions of examples, by model, image and answer
        for position, example in enumerate(results.evidence.examples):
            self._saved.setdefault((example["model"], example["image"], example["predicted"]), []).append(position)

    def link(self, heading: str, failing: Failing, label: int | None = None, answer: int | None = None) -> Link:
        """Return a link to these failures, and add their list to the page unless it is there already."""
        number, _, _ = self._lists.setdefault((heading, *failing), (len(self._lists), heading, failing))
        return Link(number, label, answer)

    def link_to_figure(self, figure: AccuracyFigure, label: int | None = None, answer: int | None = None) -> Link:
        heading = ", ".join(filter(None, (self._title(figure), figure.scope.in_words)))
        return self.link(heading, {figure: None}, label, answer)

    def link_to_verdict(self, verdict: Verdict, heading: str) -> Link:
        return self.link(f"Requirement: {heading}", _by_figure(verdict))

    def examples_of(self, verdict: Verdict) -> list[Example]:
        """Return a verdict's saved failures. The legible come first, and of each kind those that the threat caused."""
        examples = [self.results.evidence.examples[position] for position in self._positions_of(verdict)]
        return sorted(examples, key=lambda example: (bool(_remark(example)), example["condition"] == "clean"))

    def card(self, example: Example) -> FailureCard:
        results, (original, *changed) = self.results, map(self.pictures.stored, _paths(example))
        return FailureCard(
            example["model"],
            results.images.file[example["image"]],
            "no sign" if "phantom" in example else results.class_name(example["label"]),
            results.class_name(example["predicted"]),
            title(results.threats, example["condition"], example["severity"]),
            original,
            changed[0] if changed else "",
            _remark(example),
            self._boxes(example),
        )

    def _boxes(self, example: Example) -> list[Box]:
        if "frame" not in example:
            return []
        focus = example["phantom"]["box"] if "phantom" in example else example["frame"]["boxes"][example["sign"]]
        return boxes_within(close_up_of(focus), example["frame"], self.results, example["model"])

    def examples_under(self, figure: AccuracyFigure) -> list[Example]:
        return [
            self.results.evidence.examples[position] for position in sorted(self._examples_by_image(figure).values())
        ]

    def data(self, verdicts: Sequence[Verdict]) -> dict[str, object]:
        """Return what the script needs for the lists that were linked to."""
        results, examples = self.results, self.results.evidence.examples
        figures = list(dict.fromkeys(figure for _, _, failing in self._lists.values() for figure in failing))
        shown = {figure: self._examples_by_image(figure) for figure in figures}
        paths: dict[str, int] = {}
        failed = [self._positions_of(verdict) for verdict in verdicts if verdict.outcome == FAIL]
        self._fill(paths, in_turns(failed), _ROOM_FOR_VERDICTS)
        self._fill(paths, in_turns(sorted(own.values()) for own in shown.values()), _ROOM_FOR_PICTURES)
        embedded = {
            position: (
                title(results.threats, e["condition"], e["severity"]),
                [paths[path] for path in _paths(e)],
                _remark(e),
                self._boxes(e),
            )
            for position, e in enumerate(examples)
            if all(path in paths for path in _paths(e))
        }
        shown = {f: {image: place for image, place in own.items() if place in embedded} for f, own in shown.items()}
        return {
            "classes": results.classes,
            "nothing": results.class_name(MISSED),
            "images": {row.Index: (row.file, row.label) for row in results.images.sort_index().itertuples()},
            "lists": [
                {
                    "title": heading,
                    "model": next(iter(failing)).model,
                    "parts": [(figures.index(figure), _mask(figure, images)) for figure, images in failing.items()],
                }
                for _, heading, failing in self._lists.values()
            ],
            "figures": [self._packed(figure) | {"examples": shown[figure]} for figure in figures],
            "examples": embedded,
            "pictures": [self.pictures.stored(path) for path in paths],
        }

    def _title(self, figure: AccuracyFigure) -> str:
        return title(self.results.threats, figure.condition, figure.severity)

    def _packed(self, figure: AccuracyFigure) -> dict[str, object]:
        """Pack a figure's failing images in order, each as the step from the last, which takes fewer digits."""
        rows = np.flatnonzero(~figure.correct)[figure.images[~figure.correct].argsort()]
        steps = np.diff(figure.images[rows], prepend=0)
        return {"title": self._title(figure), "steps": steps.tolist(), "answers": figure.predicted[rows].tolist()}

    def _examples_by_image(self, figure: AccuracyFigure) -> dict[int, int]:
        """Return the position of the example that shows each failure, where one was saved."""
        # An attacker leaves alone what is misread anyway.
        fitting = {(figure.condition, figure.severity), *([("clean", 0)] if figure.bound != "measured" else [])}
        wrong, found = ~figure.correct, dict[int, int]()
        for image, answer in zip(figure.images[wrong].tolist(), figure.predicted[wrong].tolist(), strict=True):
            for position in self._saved.get((figure.model, image, answer), ()):
                example = self.results.evidence.examples[position]
                if (example["condition"], example["severity"]) in fitting or figure.condition == EVERY_THREAT.name:
                    found.setdefault(image, position)
        return found

    def _positions_of(self, verdict: Verdict) -> list[int]:
        saved = {figure: self._examples_by_image(figure) for figure in set(verdict.failures.values())}
        return sorted(saved[figure][image] for image, figure in verdict.failures.items() if image in saved[figure])

    def _fill(self, paths: dict[str, int], positions: Iterable[int], room: int) -> None:
        """Number the pictures of these examples, until they take up the room."""
        room -= sum(len(self.pictures.stored(path)) for path in paths)
        for position in positions:
            for path in _paths(self.results.evidence.examples[position]):
                if path not in paths and (picture := self.pictures.stored(path)):
                    paths[path] = len(paths)
                    room -= len(picture)
            if room <= 0:
                return


def in_turns(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the first of each group, then the second of each, and so on."""
    return (item for turn in zip_longest(*groups) for item in turn if item is not None)


def _mask(figure: AccuracyFigure, images: Sequence[int] | None) -> str | None:
    """Pack a choice among a figure's failing images as one bit for each, in their order."""
    if images is None:
        return None
    is_chosen = np.isin(np.sort(figure.images[~figure.correct]), images)
    return b64encode(np.packbits(is_chosen, bitorder="little").tobytes()).decode()


def _remark(example: Example) -> str:
    if example.get("hides_difference"):
        return "The attack covers what tells these two apart"
    return "" if example.get("legible", True) else "Probably illegible"


def _paths(example: Example) -> list[str]:
    if "close_ups" in example:  # a sign is too small to see in a thumbnail of its frame
        return example["close_ups"]
    return [example["clean"]] if example["condition"] == "clean" else [example["clean"], example["file"]]


def _by_figure(verdict: Verdict) -> Failing:
    images: dict[AccuracyFigure, list[int]] = {}
    for image, figure in verdict.failures.items():
        images.setdefault(figure, []).append(image)
    return images
