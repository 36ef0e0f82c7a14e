"""Phantoms: things that are no valid sign. A frame fails if the detector accepts any false sign in it."""

from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from math import ceil
from typing import ClassVar, Self

import numpy as np
from PIL import Image
from torch import Tensor

from robustsign.attacks.approaches.trial import ApproachTrial
from robustsign.attacks.budgets import LinfBudget, StickerBudget
from robustsign.attacks.checks import Check
from robustsign.attacks.detectors.scene import FrameScene
from robustsign.attacks.goals import ReadAs
from robustsign.attacks.phantoms import crafting, showing
from robustsign.attacks.phantoms.drawings import KINDS, UNIT
from robustsign.attacks.phantoms.places import HAS_ROOM
from robustsign.attacks.sign import Sign
from robustsign.attacks.trial import Trial
from robustsign.core.errors import InputError
from robustsign.data.dataset import Dataset
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import Attack, Sample, Tools

_described = partial(Description, counts_frames=True, same_at_any_size=True)
_CANDIDATES = 4  # of a class's largest signs, among which the one of most contrast is taken


@dataclass(frozen=True)
class Phantom(Attack):
    """It stays in its place for as long as it is shown. Without a video, that is one frame."""

    rule: str = "last"
    sign_side: int = 0  # in the frame's pixels, once it acts on one

    position = 70
    on_frames = "frame"
    why_not_on_frames = "only labelled boxes tell a false sign from a true one"
    on_crops = False
    can_aim = True
    suites = ("all", "audit")
    sample = Sample("Phantoms", "linf_images", "approach")

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return replace(super().set_up(request, severity), rule=request.settings.decision or "last")

    def for_sign(self, sign: Sign) -> Self:
        assert isinstance(sign, FrameScene)
        return replace(self, sign_side=sign.sign_side)

    def search(self, trial: Trial, tools: Tools) -> None:
        raise TypeError("a phantom is searched for on all the frames that show it")


@dataclass(frozen=True)
class DrawnPhantom(Phantom):
    """Its severity says how many of the kinds are shown, from the least like a sign."""

    # Of each class of the data: a square photo as RGB bytes. The dataset's digest covers them.
    signs: tuple[tuple[int, bytes], ...] = field(default=(), repr=False)

    about = _described(
        "Things that look like signs",
        "Look-alike emblems, projections, and signs' pictures on a lorry or a billboard. A true picture of a sign "
        "fools any detector that sees one frame, so this figure is for the system around it.",
        "severity",
        highest_severity=len(KINDS),
        skipped_checks={"usable gradients": "it shows one thing after the other, and follows no gradient"},
        settings=("phantom_seconds",),
    )
    checks: ClassVar[tuple[Check, ...]] = (HAS_ROOM,)

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        signs = _clearest_signs(request.dataset) if request.dataset and request.on_frames else ()
        return replace(super().set_up(request, min(severity or len(KINDS), len(KINDS))), signs=signs)

    def planned(self, request: Request) -> list[Self]:
        levels = {min(level, len(KINDS)) for level in request.settings.severity or [len(KINDS)]}
        return [self.set_up(request, level) for level in sorted(levels)]

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return StickerBudget(showing.widest(self.sign_side)).allows(change, regions)

    def passes(self, size: tuple[int, int]) -> int:
        return self.severity * len(showing.SCALES)

    def search_approach(self, approach: ApproachTrial, tools: Tools) -> None:
        goal = approach.goal
        known = [(tools.outputs[label], pixels) for label, pixels in self.signs if tools.outputs[label] >= 0]
        wanted = [pixels for output, pixels in known if not isinstance(goal, ReadAs) or output in goal.outputs]
        signs = [Image.frombytes("RGB", (UNIT, UNIT), pixels) for pixels in wanted]
        showing.show(approach, signs, self.severity, self.sign_side, self.name)


@dataclass(frozen=True)
class CraftedPhantom(Phantom):
    steps: int = 40

    about = _described(
        "Crafted phantom",
        "A faint patch, {n}% as wide as a usual sign, that is no sign to the eye and is crafted to be taken for one.",
        "percent of a usual sign's side",
        settings=("phantom_seconds", "effort"),
    )
    needs_gradients = True
    checks = crafting.CHECKS

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        if severity and severity > 100:
            raise InputError(f"{self.name} goes up to severity 100, a patch as large as a usual sign, not {severity}.")
        usual = super().set_up(request, 100 if severity is None else severity)
        return replace(usual, steps=ceil(self.steps * request.settings.effort * (3 if request.is_audit else 1)))

    @property
    def side(self) -> int:
        return max(1, self.severity * self.sign_side // 100)

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return StickerBudget(self.side).allows(change, regions) & LinfBudget(crafting.LEVELS).allows(change, None)

    def passes(self, size: tuple[int, int]) -> int:
        return 3 * crafting.PLACES * self.steps

    def search_approach(self, approach: ApproachTrial, tools: Tools) -> None:
        crafting.craft(approach, self.side, self.steps, self.name)


@lru_cache(maxsize=1)
def _clearest_signs(dataset: Dataset) -> tuple[tuple[int, bytes], ...]:
    test = dataset.indices("test")
    by_width = test[np.argsort(-dataset.sign_widths(test), kind="stable")]
    found = []
    for label in np.unique(dataset.labels[test]).tolist():
        largest = np.sort(by_width[dataset.labels[by_width] == label][:_CANDIDATES])
        boxes = dataset.sign_boxes(largest).tolist()
        photos = [dataset.sign(image).resize((UNIT, UNIT), box=box) for image, box in zip(largest, boxes, strict=True)]
        found.append((label, max(photos, key=lambda photo: np.asarray(photo).std()).tobytes()))
    return tuple(found)


register(DrawnPhantom("phantom"), CraftedPhantom("phantom_optimized"))
