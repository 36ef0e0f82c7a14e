"""The one thing that gets tested, wherever it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

import torch
from torch import Tensor

from robustsign.attacks.approaches.rules import NOTHING
from robustsign.attacks.batch import Batch, joined
from robustsign.attacks.budgets import Budget
from robustsign.attacks.condition import Condition
from robustsign.attacks.goals import Goal
from robustsign.attacks.legibility import CleanSigns, is_legible_in_frame
from robustsign.attacks.target import Target
from robustsign.attacks.trial import Trial


class Sign(ABC):
    """A labelled sign in the picture that a model is shown. Its image is the part that a threat may change."""

    is_in_frame: ClassVar[bool]
    condition: Condition | None  # that changes its picture after an attack. Its target includes it

    @property
    @abstractmethod
    def batch(self) -> Batch:
        """Its image, its label and its region, as a batch of one."""

    @property
    @abstractmethod
    def target(self) -> Target:
        """The model, as a classifier of that image."""

    @property
    @abstractmethod
    def box(self) -> Tensor:
        """Where it is in its clean picture."""

    @property
    @abstractmethod
    def missed(self) -> int:
        """The answer that stands for no reading."""

    @abstractmethod
    def pasted(self, images: Tensor) -> Tensor:
        """Return the picture with each of these images in the sign's place."""

    @abstractmethod
    def cut(self, pictures: Tensor) -> Tensor:
        """Return the sign's image in each of these pictures."""

    @abstractmethod
    def trial(self, budget: Budget, goal: Goal) -> Trial:
        """Return a trial of this sign alone."""

    def shown(self, images: Tensor) -> Tensor:
        """Return the pictures that the model gets for these images."""
        pictures = self.pasted(images)
        return self.condition(pictures) if self.condition else pictures

    @property
    def shown_box(self) -> Tensor:
        return self.condition.box if self.condition else self.box


@dataclass(frozen=True, eq=False)
class Crop(Sign):
    """A sign that fills its picture, as a classifier gets it."""

    _batch: Batch
    _target: Target
    condition: Condition | None = None

    is_in_frame = False

    @property
    def batch(self) -> Batch:
        return self._batch

    @property
    def target(self) -> Target:
        return self._target

    @property
    def box(self) -> Tensor:
        return self._batch.boxes_or_whole[0]

    @property
    def missed(self) -> int:
        return NOTHING

    def pasted(self, images: Tensor) -> Tensor:
        return images

    def cut(self, pictures: Tensor) -> Tensor:
        return pictures

    def trial(self, budget: Budget, goal: Goal) -> Trial:
        return Trial(self.target, self.batch, budget, goal)


def sharing_a_target(signs: Sequence[Sign]) -> list[list[Sign]]:
    """Split signs into those that can be tried together: all crops for one model, but each sign of a frame alone."""
    return [list(group) for _, group in groupby(signs, lambda sign: sign.target)]


def trial_of(signs: Sequence[Sign], budget: Budget, goal: Goal) -> Trial:
    """Return one trial of signs that share a target."""
    if len(signs) == 1:
        return signs[0].trial(budget, goal)
    return Trial(signs[0].target, joined([sign.batch for sign in signs]), budget, goal)


def legibility_of(signs: Sequence[Sign], clean: Tensor, images: Tensor) -> Tensor:
    """Return whether signs that share a target can be read with these images in place of their clean ones."""
    if signs[0].is_in_frame:
        (sign,) = signs
        return is_legible_in_frame(sign.pasted(clean), sign.box, sign.shown(images), sign.shown_box)
    boxes = torch.stack([sign.box for sign in signs])
    shown_boxes = torch.stack([sign.shown_box for sign in signs])
    return CleanSigns(signs[0].pasted(clean), boxes).are_legible(signs[0].shown(images), shown_boxes)
