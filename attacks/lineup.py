"""Several signs as one batch, for a search that they all share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.gradients.repair import repaired_surrogates
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial

RowScorer = Callable[[Tensor, Tensor], Tensor]  # from images, and the row of the sign that each shows


@dataclass(frozen=True)
class Lineup:
    """The model as such a search steers by it. It judges no outcome."""

    judge: RowScorer
    surrogates: Sequence[RowScorer]

    @classmethod
    def of_crops(cls, trial: Trial, judge: Scorer) -> "Lineup":
        """A classifier is the same for every sign."""
        return cls(partial(_of_any_row, judge), [partial(_of_any_row, one) for one in repaired_surrogates(trial)[0]])

    @classmethod
    def in_frames(cls, trials: Sequence[Trial], pictures: Tensor) -> "Lineup":
        """Each trial has one sign of a frame, and `pictures` stand for their images, at one size."""
        for trial in trials:
            trial.enter_window()
        judge = partial(_row_by_row, [trial.target.judge for trial in trials], trials, pictures)
        if not trials[0].target.surrogates:
            return cls(judge, [])
        copies = [repaired_surrogates(trial)[0][0] for trial in trials]
        return cls(judge, [partial(_row_by_row, copies, trials, pictures)])


def resampled(images: Tensor, size: Sequence[int]) -> Tensor:
    if images.shape[2:] == tuple(size):
        return images
    return functional.interpolate(images, tuple(size), mode="bilinear", antialias=True)


def _of_any_row(scorer: Scorer, images: Tensor, rows: Tensor) -> Tensor:
    return scorer(images)


def _row_by_row(
    scorers: Sequence[Scorer], trials: Sequence[Trial], pictures: Tensor, images: Tensor, rows: Tensor
) -> Tensor:
    """Carry each picture's change over to its sign, which stays as sharp as it was."""
    scores = []
    for change, row in zip((images - pictures[rows]).split(1), rows.tolist(), strict=True):
        clean = trials[row].batch.images
        scores.append(scorers[row]((clean + resampled(change, clean.shape[2:])).clamp(0, 1)))
    return torch.cat(scores)
