"""A frame as a place where no further sign may be seen. Its right answer is "missed", and any other is a phantom."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import log

import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import Budget, LinfBudget
from robustsign.attacks.detectors.boxes import LEAST_OVERLAP, LabelledBoxes, whole_pixels
from robustsign.attacks.detectors.detector import DetectorPipeline
from robustsign.attacks.detectors.sign import SignInFrame
from robustsign.attacks.goals import Goal, ReadAs
from robustsign.attacks.sign import Sign
from robustsign.attacks.target import Target
from robustsign.attacks.trial import Trial

_CLEARANCE = 0.25  # that a phantom keeps from a labelled box, as a share of the box's sides
_UNSEEN = -100  # the score of a class that has no box
_PREFERRED = 20  # added to the scores of the classes that an attack aims at


@dataclass(frozen=True, eq=False)
class FrameScene(Sign):
    detector: DetectorPipeline
    frame: Tensor  # 1×3×H×W
    labelled: LabelledBoxes
    ignored: Tensor  # boxes in which nothing counts
    sign_side: int  # of a usual sign in such frames
    id: int = 0
    seed: int = 0
    aims: tuple[int, ...] = ()  # of several phantoms, one of these classes is the answer

    is_in_frame = True
    condition = None

    @property
    def batch(self) -> Batch:
        is_free = torch.ones_like(self.frame[:, 0], dtype=torch.bool)
        for box in torch.cat([self.labelled.boxes, self.ignored]):
            border = _CLEARANCE * (box[2:] - box[:2])
            is_free[:, *whole_pixels(box + torch.cat([-border, border]), self.target.size)] = False
        return Batch(self.frame, torch.tensor([self.missed], device=self.frame.device), [self.id], self.seed, is_free)

    @cached_property
    def target(self) -> Target:
        return Target(self._judged, (self.frame.shape[2], self.frame.shape[3]), faithful=False)

    @property
    def box(self) -> Tensor:
        return self.frame.new_tensor([0, 0, self.frame.shape[3], self.frame.shape[2]])

    @property
    def missed(self) -> int:
        return self.detector.classes

    def pasted(self, images: Tensor) -> Tensor:
        return images

    def cut(self, pictures: Tensor) -> Tensor:
        return pictures

    def trial(self, budget: Budget, goal: Goal) -> Trial:
        return SceneTrial(replace(self, aims=goal.outputs) if isinstance(goal, ReadAs) else self, budget, goal)

    def are_imagined(self, boxes: Tensor) -> Tensor:
        """Return whether each box lies on no labelled sign, and not mostly in an ignored box."""
        is_on_sign = (self.labelled.overlaps(boxes) >= LEAST_OVERLAP).any(1)
        shared = boxes[:, None, 2:].minimum(self.ignored[:, 2:]) - boxes[:, None, :2].maximum(self.ignored[:, :2])
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdim=True)
        return ~(is_on_sign | (shared.clamp(min=0).prod(2) >= LEAST_OVERLAP * areas).any(1))

    @torch.no_grad()
    def _judged(self, frames: Tensor) -> Tensor:
        rows = frames.new_full((len(frames), self.missed + 1), _UNSEEN)
        rows[:, self.missed] = log(self.detector.least_score) - 1e-3
        for row, found in zip(rows, self.detector.detect(frames), strict=True):
            imagined = found.only(self.are_imagined(found.boxes))
            is_aim = torch.isin(imagined.classes, imagined.classes.new_tensor(self.aims))
            row.scatter_reduce_(0, imagined.classes, imagined.scores.log() + _PREFERRED * is_aim, "amax")
        return rows


class SceneTrial(Trial):
    def __init__(self, scene: FrameScene, budget: Budget, goal: Goal) -> None:
        self._scene = scene
        super().__init__(scene.target, scene.batch, budget, goal)

    def spot(self, top: int, left: int, side: int) -> Trial:
        """Return a trial of one square, as if a sign were missed there. A search steers by it, on a window."""
        scene = self._scene
        box = LabelledBoxes(scene.frame.new_tensor([[left, top, left + side, top + side]]), self._clean.labels)
        square = SignInFrame.of(scene.detector, scene.frame, box, 0, is_box=True)
        batch = replace(square, id=scene.id, seed=scene.seed).batch
        return Trial(square.nearest_view(), batch, LinfBudget(255), self.goal)

    def rate_legibility(self, are_legible: Callable[[Tensor, Tensor], Tensor]) -> None:
        """There is no sign to read."""
