"""What an attacker may change."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.pixels import to_levels


class Budget(Protocol):
    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        """Return whether each image's change, N×3×H×W in grey levels, is within the budget."""


@dataclass(frozen=True)
class LinfBudget:
    """Every value may change by up to this many grey levels."""

    levels: int

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return change.abs().amax((1, 2, 3)) <= self.levels


@dataclass(frozen=True)
class StickerBudget:
    """Any change within one square of this side, which must lie in the image's region if it has one."""

    side: int

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        changed = (change != 0).any(1)
        fits = (_extent(changed.any(2)) <= self.side) & (_extent(changed.any(1)) <= self.side)
        return fits if regions is None else fits & ~(changed & ~regions).flatten(1).any(1)


def _extent(changed: Tensor) -> Tensor:
    """Return the distance from the first to the last True of each row, inclusive."""
    return ((changed.cumsum(1) > 0) & (changed.flip(1).cumsum(1).flip(1) > 0)).sum(1)


class OverBudgetError(RuntimeError):
    """A threat proposed an image that it was not allowed to."""


@runtime_checkable
class ParameterBudget(Protocol):
    """For changes such as a shift, which may move any pixel by any amount: the limits are on their parameters."""

    def explains(self, proposals: Tensor, batch: Batch, parameters: Tensor) -> Tensor:
        """Return whether each row of parameters is within the limits, and makes its proposal of the clean image."""


@runtime_checkable
class MovesBoxes(Protocol):
    """For changes to a whole frame that take its signs elsewhere."""

    def moved(self, boxes: Tensor, parameters: Tensor, size: tuple[int, int]) -> Tensor:
        """Return where each row of parameters leaves the boxes: rows×boxes×4."""


def is_within(budget: Budget, proposals: Tensor, batch: Batch, parameters: Tensor | None = None) -> bool:
    """Return whether the budget allows every proposal. There is one for each image of the batch."""
    if not budget.allows(to_levels(proposals) - to_levels(batch.images), batch.regions).all():
        return False
    if isinstance(budget, ParameterBudget):
        return parameters is not None and bool(budget.explains(proposals, batch, parameters).all())
    return True
