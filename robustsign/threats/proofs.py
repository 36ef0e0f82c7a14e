"""Worst cases that are proven by trying them all. They need no gradient and no wrapper."""

from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import ClassVar, Self

import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.certificates import enumeration
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.sign import Sign
from robustsign.attacks.trial import Trial
from robustsign.core.errors import InputError
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import Attack, Inputs, Sample, Tools

_described = partial(
    Description,
    unit="percent",
    suite="proofs",
    is_exhaustive=True,
    same_at_any_size=True,
    skipped_checks={"usable gradients": "it tries every image, and follows no gradient"},
)
_TONES_PER_PERCENT = 550  # at most: those of an image that has all 256 levels


@dataclass(frozen=True)
class Exhaustive(Attack):
    highest: ClassVar[int]  # severity, beyond which no person could read a sign

    suites = ("proofs",)
    position = 65
    sample = Sample("Proofs", "linf_images", 2**13)
    on_frames = "frame"
    can_aim = True
    uses_windows = False
    checks = enumeration.CHECKS

    @property
    def family(self) -> enumeration.Family:
        raise NotImplementedError

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        if severity and severity > self.highest:
            raise InputError(f"{self.name} goes up to {self.highest} percent, not {severity}.")
        return super().set_up(request, severity)

    def planned(self, request: Request) -> list[Self]:
        return [self.set_up(request, percent) for percent in sorted(set(request.settings.severity)) or [self.severity]]

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return change.new_ones(len(change), dtype=torch.bool)  # its limits are on the parameters

    def explains(self, proposals: Tensor, batch: Batch, parameters: Tensor) -> Tensor:
        is_allowed = self.family.has(parameters, (proposals.shape[2], proposals.shape[3]))
        if not is_allowed.all():
            return is_allowed
        rows = torch.arange(len(proposals), device=proposals.device)[:, None]
        made = torch.cat([self.family.applied(batch.take(row), parameters[row]) for row in rows])
        return (to_levels(made) == to_levels(proposals)).flatten(1).all(1)

    def search(self, trial: Trial, tools: Tools) -> None:
        enumeration.try_all(trial, self.family, self.name)


@dataclass(frozen=True)
class EveryExposure(Exhaustive):
    about = _described("Every exposure", "Every picture that is up to {n}% darker or brighter was tried.")
    highest = 90

    @property
    def family(self) -> enumeration.Family:
        return enumeration.Gain(self.severity)

    def passes(self, size: tuple[int, int]) -> int:
        return _TONES_PER_PERCENT * self.severity + 100


@dataclass(frozen=True)
class EveryHaze(Exhaustive):
    about = _described("Every haze", "Every picture with up to {n}% of white mixed in was tried.")
    highest = 90

    @property
    def family(self) -> enumeration.Family:
        return enumeration.Haze(self.severity)

    def passes(self, size: tuple[int, int]) -> int:
        return _TONES_PER_PERCENT * self.severity * 2 // 3 + 100


@dataclass(frozen=True)
class EveryShift(Exhaustive):
    sign_size: tuple[int, int] | None = field(default=None, repr=False)  # once it acts on a sign in a frame

    about = _described("Every shift", "Every shift by whole pixels, up to {n}% of the sign's picture, was tried.")
    highest = 20
    inputs = Inputs(surroundings=True)

    @property
    def family(self) -> enumeration.Shift:
        return enumeration.Shift(self.severity, self.sign_size)

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        shift = super().set_up(request, severity)
        if request.model and shift.severity and not all(shift.family.reach(request.size)):
            least = ceil(100 / min(request.size))
            raise InputError(
                f"A shift by {shift.severity}% is less than a pixel of {request.model.name}, "
                f"so it would prove nothing. Give a severity of {least} or more."
            )
        return shift

    def for_sign(self, sign: Sign) -> Self:
        width, height = (sign.box[2:] - sign.box[:2]).round().long().tolist()
        return replace(self, sign_size=(height, width))

    def moved(self, boxes: Tensor, parameters: Tensor, size: tuple[int, int]) -> Tensor:
        return boxes + parameters.flip(1).repeat(1, 2)[:, None]

    def passes(self, size: tuple[int, int]) -> int:
        down, right = self.family.reach(size)
        return 2 * (2 * down + 1) * (2 * right + 1)


register(EveryExposure("exposure", 30), EveryHaze("haze", 30), EveryShift("shift", 10))
