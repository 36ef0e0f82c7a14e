"""Proofs by trying every image that a small family of changes can make. Any model that repeats its answers has one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.batch import Batch
from robustsign.attacks.checks import Check
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.stickers.boxes import images_per_pass
from robustsign.attacks.target import decide
from robustsign.attacks.trial import Trial

_ASKED_TWICE = 64  # images of each proof
_STRIDE = 64  # between the changes that are tried first, as harm comes in stretches

CHECKS = (
    Check(
        "the same answer every time",
        lambda _, details: details.get("random_outputs"),
        "the model answered the same picture in two ways on {images}, so trying each picture once proves nothing",
    ),
)


class Family(ABC):
    """Each change is a row of whole numbers."""

    @abstractmethod
    def changes(self, sign: Batch) -> np.ndarray:
        """Return changes that together make every image that the family can make of this one."""

    @abstractmethod
    def has(self, changes: Tensor, size: tuple[int, int]) -> Tensor:
        """Return whether each change is within the budget."""

    @abstractmethod
    def applied(self, sign: Batch, changes: Tensor) -> Tensor:
        """Return the one image under each change."""


@dataclass(frozen=True)
class Tone(Family):
    """Each level v becomes v + t·slope(v), rounded and clipped, for one t within the budget.

    A change is t's numerator and denominator, and 1 where halves round to even and not upwards. Programs do either.
    """

    percent: int
    is_two_sided: ClassVar[bool]

    @staticmethod
    @abstractmethod
    def slope(levels: Tensor) -> Tensor: ...

    def changes(self, sign: Batch) -> np.ndarray:
        """The image changes only where some value crosses a half: at t = (2k + 1) / (2·slope)."""
        levels = to_levels(sign.images).long().unique().cpu()
        slopes = self.slope(levels).numpy()
        odd = np.arange(-511, 512, 2)
        fractions = np.stack(np.broadcast_arrays(odd[:, None], 2 * slopes[slopes > 0]), 2).reshape(-1, 2)
        fractions = np.concatenate([fractions, [[self._lowest, 100], [self.percent, 100]]])
        fractions = np.unique(fractions // np.gcd(*fractions.T)[:, None], axis=0)
        both = np.concatenate([np.insert(fractions, 2, to_even, 1) for to_even in (0, 1)])
        both = both[self.has(torch.from_numpy(both), (0, 0)).numpy()]
        both = both[np.argsort(both[:, 0] / both[:, 1], kind="stable")]
        tables = self._tables(levels, torch.from_numpy(both)).numpy()
        _, firsts = np.unique(tables.astype(np.uint8).view(f"V{len(levels)}"), return_index=True)
        return both[np.sort(firsts)]

    def has(self, changes: Tensor, size: tuple[int, int]) -> Tensor:
        above, below, _ = changes.long().T
        return (below > 0) & (self._lowest * below <= 100 * above) & (100 * above <= self.percent * below)

    def applied(self, sign: Batch, changes: Tensor) -> Tensor:
        tables = self._tables(torch.arange(256, device=changes.device), changes.long()) / 255
        return tables[:, to_levels(sign.images[0]).long()].contiguous(memory_format=torch.channels_last)

    @property
    def _lowest(self) -> int:
        return -self.percent if self.is_two_sided else 0

    def _tables(self, levels: Tensor, changes: Tensor) -> Tensor:
        """Return what each change makes of each level, in whole numbers throughout."""
        above, below, to_even = changes.T[..., None]
        twice = 2 * above * self.slope(levels) + below
        rounded_up = levels + twice.div(2 * below, rounding_mode="floor")
        is_half = twice % (2 * below) == 0
        return (rounded_up - to_even * is_half * (rounded_up % 2)).clamp(0, 255)


class Gain(Tone):
    """Multiplies every value by one factor."""

    is_two_sided = True

    @staticmethod
    def slope(levels: Tensor) -> Tensor:
        return levels


class Haze(Tone):
    """Mixes in white."""

    is_two_sided = False

    @staticmethod
    def slope(levels: Tensor) -> Tensor:
        return 255 - levels


@dataclass(frozen=True)
class Shift(Family):
    """Moves the picture down and to the right by whole pixels. Beyond its surroundings, the last pixel is repeated."""

    percent: int
    sign_size: tuple[int, int] | None = None  # of which it is a share, where the image is a whole frame

    def reach(self, size: tuple[int, int]) -> tuple[int, int]:
        if self.sign_size:
            return max(1, self.percent * self.sign_size[0] // 100), max(1, self.percent * self.sign_size[1] // 100)
        return self.percent * size[0] // 100, self.percent * size[1] // 100

    def changes(self, sign: Batch) -> np.ndarray:
        down, right = self.reach((sign.images.shape[2], sign.images.shape[3]))
        return np.indices((2 * down + 1, 2 * right + 1)).reshape(2, -1).T - (down, right)

    def has(self, changes: Tensor, size: tuple[int, int]) -> Tensor:
        return (changes.abs() <= changes.new_tensor(self.reach(size))).all(1)

    def applied(self, sign: Batch, changes: Tensor) -> Tensor:
        height, width = sign.images.shape[2:]
        around = sign.images if sign.surroundings is None else sign.surroundings
        margin = max(self.reach((height, width)))
        padded = functional.pad(around, (margin,) * 4, "replicate")
        top = (padded.shape[2] - height) // 2
        left = (padded.shape[3] - width) // 2
        moves = changes.long().tolist()
        return torch.cat([padded[..., top - down :, left - right :][..., :height, :width] for down, right in moves])


@torch.no_grad()
def try_all(trial: Trial, family: Family, name: str) -> None:
    """Ask about every image of the family, for each sign until one meets the goal."""
    for row in trial.survivors()[:, None]:
        sign = trial.batch.take(row)
        every = torch.from_numpy(family.changes(sign)).to(row.device)
        spread_out = every[(torch.arange(len(every)) % _STRIDE).argsort(stable=True)]
        is_steady = True
        for number, changes in enumerate(spread_out.split(images_per_pass(sign.images))):
            images = family.applied(sign, changes)
            scores = trial.scores(images, changes.float())
            if not number:
                again = trial.scores(images[:_ASKED_TWICE], changes[:_ASKED_TWICE].float())
                is_steady = torch.allclose(again, scores[:_ASKED_TWICE], 1e-3, 1e-4, equal_nan=True)
            hits = trial.goal.is_met(decide(scores), sign.labels).nonzero()[:1, 0]
            if len(hits):
                trial.submit(row, images[hits], name, parameters=changes[hits].float())
                is_steady &= not trial.stands(int(row))  # or else it gave this very image two answers
                break
        trial.note(row, queries=len(every))
        if not is_steady:
            trial.note(row, random_outputs=True)
