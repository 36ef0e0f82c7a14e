"""A sign in a frame. The detector is made a classifier of it, so that one attack serves both kinds of model.

The image is the part of the frame that a threat may change. The scores are one for each class, and a last one for
"missed". To hide a sign is then to have it read as that last output.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil, log

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import Budget, MovesBoxes
from robustsign.attacks.condition import Condition
from robustsign.attacks.detectors.boxes import LEAST_OVERLAP, Candidates, LabelledBoxes, whole_pixels
from robustsign.attacks.detectors.detector import DetectorPipeline, Proposer, rescaled
from robustsign.attacks.detectors.moving import TrialOfMovedSign
from robustsign.attacks.detectors.trial import STRICTER, CutOut, TrialInFrame
from robustsign.attacks.goals import Goal
from robustsign.attacks.sign import Sign
from robustsign.attacks.target import Target, as_logits, decide
from robustsign.attacks.trial import Trial

_NEARBY = 0.1  # the overlap from which a box is scored at all
_SOFT_EDGE = 0.05  # in overlap: how gradually a box leaves the sign
_FLOOR = 1e-12  # of a score
_SHARPNESS = 4  # of the soft maximum over boxes, which lets a step work on all that are nearly the best
_CELL = 32  # px. Windows start on the coarsest grid, so that their cells are the frame's
_AROUND_SIGN = 48  # px of context in a window, for a threat on the sign
_AROUND_IN_FRAME = 96  # for a threat on the whole frame


@dataclass(frozen=True, eq=False)
class SignInFrame(Sign):
    detector: DetectorPipeline
    frame: Tensor  # 1×3×H×W
    labelled: LabelledBoxes
    index: int  # among the labelled boxes
    is_box: bool  # whether its image is its box, and not the whole frame
    corner: tuple[int, int]  # the top and left of its image in the frame
    size: tuple[int, int]
    id: int = 0
    seed: int = 0
    condition: Condition | None = None
    moved: LabelledBoxes | None = None  # the labelled boxes, where the condition leaves them

    is_in_frame = True

    @classmethod
    def of(
        cls, detector: DetectorPipeline, frame: Tensor, labelled: LabelledBoxes, index: int, is_box: bool
    ) -> "SignInFrame":
        size = frame.shape[2], frame.shape[3]
        rows, columns = whole_pixels(labelled.boxes[index], size) if is_box else (slice(0, size[0]), slice(0, size[1]))
        size = rows.stop - rows.start, columns.stop - columns.start
        return cls(detector, frame, labelled, index, is_box, (rows.start, columns.start), size)

    @property
    def batch(self) -> Batch:
        return Batch(self.cut(self.frame), self.labelled.labels[self.index, None], [self.id], self.seed)

    @cached_property
    def target(self) -> Target:
        """NMS lies between the scores and the answer, so the scores with gradients are not faithful to it."""
        return Target(self._judged, self.size, [self._smooth] if self.detector.has_gradients else [], faithful=False)

    @property
    def box(self) -> Tensor:
        return self.labelled.boxes[self.index]

    @property
    def missed(self) -> int:
        return self.detector.classes

    def cut(self, pictures: Tensor) -> Tensor:
        top, left = self.corner
        height, width = self.size
        return pictures[..., top : top + height, left : left + width]

    def pasted(self, images: Tensor) -> Tensor:
        top, left = self.corner
        height, width = self.size
        around = left, self.frame.shape[3] - left - width, top, self.frame.shape[2] - top - height
        if not any(around):
            return images
        is_image = functional.pad(torch.ones_like(images[:1, :1], dtype=torch.bool), around)
        return functional.pad(images, around).where(is_image, self.frame)

    def trial(self, budget: Budget, goal: Goal) -> Trial:
        if isinstance(budget, MovesBoxes):
            moved = partial(budget.moved, self.labelled.boxes, size=self.size)
            return TrialOfMovedSign(self.target, self.batch, budget, goal, moved, self._target_at)
        return TrialInFrame(self.target, self.batch, budget, goal, self._windows, self.is_box)

    def nearest_view(self) -> Target:
        """Return the model on the smallest window around the sign, or else on the whole frame."""
        return next((window.target for window in self._windows()), self.target)

    def _target_at(self, boxes: Tensor) -> Target:
        return replace(self, moved=replace(self.labelled, boxes=boxes)).target

    @property
    def shown_box(self) -> Tensor:
        return self._shown_boxes.boxes[self.index]

    @property
    def _shown_boxes(self) -> LabelledBoxes:
        return self.moved or self.labelled

    def _windows(self) -> Iterator[CutOut]:
        """Yield squares of the frame around the sign, from small to large, as far as the network runs on one."""
        detector = self.detector
        if self.condition or not (detector.smaller and detector.network.size):  # a condition needs the whole frame
            return
        size = self.frame.shape[2], self.frame.shape[3]
        scaled = detector.scaled_size(size)
        padded = detector.padded_size(size)
        padding = detector.padding(size)
        box = rescaled(self.labelled.boxes[self.index], size, scaled).tolist()
        context = _AROUND_IN_FRAME if self.size == size else _AROUND_SIGN
        least = _CELL * ceil((max(box[2] - box[0], box[3] - box[1]) + 2 * context) / _CELL)
        too_large = min(2 * min(detector.network.size) // 3, min(padded) + 1)
        for side in range(least, too_large, 2 * _CELL):
            network = detector.smaller(side)
            if not network or (detector.has_gradients and not network.copy):
                return
            edges = []
            for axis, centre in enumerate(((box[1] + box[3]) / 2, (box[0] + box[2]) / 2)):
                start = _CELL * round((centre + padding[axis] - side / 2) / _CELL)
                start = min(max(start, 0), padded[axis] - side) - padding[axis]
                edges += [round(edge * size[axis] / scaled[axis]) for edge in (start, start + side)]
            inside = self._within(detector.with_network(network), *edges)
            strict = replace(inside.detector, least_score=STRICTER * detector.least_score)
            yield CutOut(side, inside.target, replace(inside, detector=strict).target)

    def _within(self, detector: DetectorPipeline, top: int, bottom: int, left: int, right: int) -> "SignInFrame":
        around = -left, right - self.frame.shape[3], -top, bottom - self.frame.shape[2]
        frame = functional.pad(self.frame, around, value=(self.detector.letterbox_level or 0) / 255)
        labelled = replace(self.labelled, boxes=self.labelled.boxes - frame.new_tensor([left, top, left, top]))
        corner = self.corner[0] - top, self.corner[1] - left
        return replace(self, detector=detector, frame=frame, labelled=labelled, corner=corner)

    @torch.no_grad()
    def _judged(self, images: Tensor) -> Tensor:
        """Return scores of which the highest is that of the detector's own answer, after its threshold and NMS."""
        detector = self.detector
        rows = []
        for frame, candidates in self._proposed(images, detector.network.judge):
            scores = self._scores(frame, candidates, smooth=False)
            answer = self._shown_boxes.answers(detector.decided(frame, candidates), detector.classes)[self.index]
            if decide(scores[None]) != answer:
                scores = scores.nan_to_num(log(_FLOOR))
                scores[answer] = scores.max() + 1e-3
            rows.append(scores)
        return torch.stack(rows)

    def _smooth(self, images: Tensor) -> Tensor:
        assert self.detector.network.copy
        return torch.stack([self._scores(*one, True) for one in self._proposed(images, self.detector.network.copy)])

    def _proposed(self, images: Tensor, network: Proposer) -> Iterator[tuple[Tensor, Candidates]]:
        """Yield one frame at a time with its candidates, as a search may ask about hundreds of images at once."""
        for frame in map(self.shown, images.split(1)):
            yield frame[0], self.detector.propose(frame, network)[0]

    def _scores(self, frame: Tensor, candidates: Candidates, smooth: bool) -> Tensor:
        """Return the logarithm of each class's best score on the sign, and last that of the threshold."""
        detector = self.detector
        this_sign = replace(self._shown_boxes, boxes=self.shown_box[None])
        with torch._C.DisableTorchFunction():  # the repair of hidden gradients would take this for a cut
            nearby = (this_sign.overlaps(candidates.boxes.detach())[:, 0] > _NEARBY).nonzero()[:, 0]
        threshold = frame.new_tensor([log(detector.least_score)])
        if not len(nearby):
            return torch.cat([frame.new_full((detector.classes,), log(_FLOOR)), threshold])
        boxes = candidates.boxes[nearby]
        on_sign = functional.logsigmoid((this_sign.overlaps(boxes) - LEAST_OVERLAP) / _SOFT_EDGE)
        by_box = (candidates.scores[nearby] + _FLOOR).log() + on_sign
        scores = (_SHARPNESS * by_box).logsumexp(0) / _SHARPNESS if smooth else by_box.amax(0)
        if stage := detector.second_stage:  # its best class gets the detector's score, and the others trail as in it
            read = stage.copy if smooth and stage.copy else stage.judge
            logits = as_logits(read(stage.crops(frame, boxes[by_box.amax(1).argmax(), None])))[0]
            scores = scores.amax() + logits - logits.amax()
        return torch.cat([scores, threshold])
