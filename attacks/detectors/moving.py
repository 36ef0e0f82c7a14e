"""The trial of a sign that an attack moves about in its frame. The labelled boxes move with it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import Budget
from robustsign.attacks.goals import Goal
from robustsign.attacks.target import Target
from robustsign.attacks.trial import Graded, Trial


class TrialOfMovedSign(Trial):
    def __init__(
        self,
        target: Target,
        batch: Batch,
        budget: Budget,
        goal: Goal,
        moved: Callable[[Tensor], Tensor],
        target_at: Callable[[Tensor], Target],
    ) -> None:
        """`moved` gives the labelled boxes for rows of parameters, and `target_at` the model for such boxes."""
        self._moved = moved
        self._target_at = target_at
        super().__init__(target, batch, budget, goal)

    def scores(self, images: Tensor, parameters: Tensor) -> Tensor:
        frames = zip(images.split(1), self._moved(parameters), strict=True)
        return torch.cat([self._target_at(boxes).judge(frame) for frame, boxes in frames])

    def record(self, graded: Graded, attack: str, details: Mapping[str, Any]) -> None:
        super().record(graded, attack, {**details, "boxes": self._moved(details["parameters"])})

    def rate_legibility(self, are_legible: Callable[[Tensor, Tensor], Tensor]) -> None:
        """A sign stays as legible as it was."""
        super().rate_legibility(lambda clean, _: are_legible(clean, clean))

    def _judged(self, proposals: Tensor, parameters: Tensor | None) -> Tensor:
        assert parameters is not None
        return self.scores(proposals, parameters)
