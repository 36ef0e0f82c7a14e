"""Every way in which a figure can get worse: as a whole, in a class, a slice or a confusion, and per approach."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from robustsign.results import where
from robustsign.results.approaches import Decisions, decision_of
from robustsign.results.false_alarms import FrameCounts
from robustsign.results.losses import Loss
from robustsign.results.pairing import Pair
from robustsign.results.results import MISSED, AccuracyFigure, Results
from robustsign.results.slices import clauses_for

Kind = Literal["whole", "class", "slice", "confusion", "flicker"]
# False alarms are counted over frames. Scenes are the frames that meet a phantom, and stretches parts of a video.
Unit = Literal["images", "frames", "scenes", "stretches", "approaches"]


@dataclass(frozen=True)
class Aspect:
    kind: Kind  # a loss must be ruled out for a whole. The others are parts, which need only show none
    unit: Unit
    name: str
    found: str  # its value before and after, in words
    loss: Loss
    real_loss: float  # the mean loss without the answers that rounding alone may have changed
    class_row: int | None = None  # for the kind "class": its row of the class table


def aspects_of(pair: Pair, results: Results) -> list[Aspect]:
    """Return the loss in each aspect of a pair. `results` are those of the new run."""
    old = pair.old
    new = pair.new
    is_tie = np.isin(new.images, old.near_ties) & np.isin(new.images, new.near_ties)
    without_ties = replace(
        new,
        correct=np.where(is_tie, old.correct, new.correct),
        predicted=np.where(is_tie, old.predicted, new.predicted),
    )
    found = list(_Versions(results, "images" if new.is_of_signs else "scenes", old, new, without_ties).aspects())
    if old.frames and new.frames:
        found.append(_per_frame("false alarms", old.frames, new.frames, results))
        # Fewer misreadings could hide more imagined signs in their sum.
        before, after = old.frames.only_imagined(), new.frames.only_imagined()
        if before and after and (before, after) != (old.frames, new.frames):
            found.append(_per_frame("imagined signs", before, after, results))
        if old.frames.phantoms and new.frames.phantoms:
            stretches = old.frames.phantoms.by_stretch(), new.frames.phantoms.by_stretch()
            found.append(_per_frame("accepted phantoms", *stretches, results, "stretches"))
    if decision_of(results):
        found += _per_approach(results, old, new, without_ties)
    return found


@dataclass(frozen=True)
class _Versions:
    """One figure three times, on the same images or approaches."""

    results: Results
    unit: Unit
    old: AccuracyFigure
    new: AccuracyFigure
    without_ties: AccuracyFigure  # the new one, with the old answer wherever both were near ties

    def aspects(self) -> Iterator[Aspect]:
        labels = self.results.labels(self.new.images)
        everything = np.ones(len(labels), bool)
        wrong = [~figure.correct for figure in (self.old, self.new, self.without_ties)]
        yield self._aspect("whole", "all signs" if self.new.is_of_signs else "no false sign", everything, wrong)
        if not self.new.is_of_signs:
            return
        for label in np.unique(labels).tolist():
            aspect = self._aspect("class", self.results.class_name(label), labels == label, wrong)
            yield replace(aspect, class_row=label)
        properties = self.results.properties.reindex(self.new.images)
        for clause in clauses_for(properties):
            rows = where.select([clause], properties).to_numpy()
            if 0 < rows.sum() < len(rows):
                yield self._aspect("slice", f"signs where {clause}", rows, wrong)
        # An attack is content with any wrong answer, so which one it gets says little.
        if self.new.bound == "measured":
            yield from self._confusions(labels, wrong)

    def _confusions(self, labels: np.ndarray, wrong: list[np.ndarray]) -> Iterator[Aspect]:
        answers = [figure.predicted for figure in (self.old, self.new, self.without_ties)]
        misread = [is_wrong & (given != MISSED) for is_wrong, given in zip(wrong, answers, strict=True)]
        if self.results.of_detectors:
            yield self._aspect("whole", "signs misread", np.ones(len(labels), bool), misread, shows_faults=True)
        is_new = misread[1] & (answers[0] != answers[1])
        for label, answer in sorted(set(zip(labels[is_new].tolist(), answers[1][is_new].tolist(), strict=True))):
            name = f"{self.results.class_name(label)} read as {self.results.class_name(answer)}"
            confused = [is_wrong & (given == answer) for is_wrong, given in zip(wrong, answers, strict=True)]
            yield self._aspect("confusion", name, labels == label, confused, shows_faults=True)

    def _aspect(
        self, kind: Kind, name: str, rows: np.ndarray, faults: list[np.ndarray], shows_faults: bool = False
    ) -> Aspect:
        """Measure the loss on these rows. `faults` has a mask for each of the three versions."""
        before, after, after_without_ties = (mask[rows].astype(int) for mask in faults)
        counts = [int(mask.sum() if shows_faults else len(mask) - mask.sum()) for mask in (before, after)]
        found = f"from {counts[0]:,} to {counts[1]:,} of {len(before):,} {self.unit}{'' if shows_faults else ' right'}"
        groups = self.results.groups(self.new.images[rows])
        repeats = self.results.repeats_in(self.new, rows)
        loss = Loss(after - before, groups, repeats)
        return Aspect(kind, self.unit, name, found, loss, float((after_without_ties - before).mean()))


def _per_frame(name: str, old: FrameCounts, new: FrameCounts, results: Results, unit: Unit = "frames") -> Aspect:
    earlier = dict(zip(old.numbers, old.false_alarms, strict=True))
    shared = np.isin(new.numbers, old.numbers)
    before = np.array([earlier[number] for number in new.numbers if number in earlier])
    after = np.array(new.false_alarms)[shared]
    loss = Loss(after - before, np.array(new.groups)[shared], results.repeats_of_frames)
    found = f"from {before.sum():,} to {after.sum():,} in {len(after):,} {unit}"
    return Aspect("whole", unit, name, found, loss, loss.mean)


def _per_approach(results: Results, *versions: AccuracyFigure) -> Iterator[Aspect]:
    selected = where.select(versions[1].scope.where, results.properties)
    meets = selected.reindex(versions[1].images, fill_value=True).to_numpy()
    old, new, without_ties = (Decisions(results, figure, meets) for figure in versions)
    if len(new.per_approach.images):
        yield from _Versions(
            results, "approaches", old.per_approach, new.per_approach, without_ties.per_approach
        ).aspects()
    if new.per_frame.bound == "measured":
        loss = Loss(new.flickers - old.flickers, results.groups(new.every_approach.images))
        found = f"from {old.flickers.sum():,} to {new.flickers.sum():,} in {len(new.flickers):,} approaches"
        real_loss = float((without_ties.flickers - old.flickers).mean())
        yield Aspect("flicker", "approaches", "changes of the decision", found, loss, real_loss)
