"""A sign in a frame. The detector is made a classifier of it, so that one attack serves both kinds of model.

The image is the part of the frame that a threat may change. The scores are one for each class, and a last one for
"missed". To hide a sign is then to have it read as that last output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, log, prod

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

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
_WINDOW_SIDES = (96, 128, 160, 224, 288, 352, 416)  # few, as each takes a network of its own
_LARGEST_WINDOW = 4 / 9  # of the frame's area
_PIXELS_AT_ONCE = 2**17  # of windows
_WELL_ON_SIGN = 0.6  # in overlap
_SLACK = 1  # by which the margin of the scores with gradients may exceed the judge's
_AROUND_SIGN = 32  # px of context in a window, for a threat on the sign
_AROUND_IN_FRAME = 80  # for a threat on the whole frame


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
    clean_scores: list[Tensor] | None = None  # which its first trial fills in, for those of further threats
    is_window: bool = False  # whether the frame is a part of the real one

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
        surrogates = [self._smooth] if self.detector.has_gradients else []
        slack = _SLACK if self.is_window and not self.detector.second_stage else inf
        return Target(self._judged, self.size, surrogates, faithful=False, slack=slack)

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
        batch = self.batch
        scores = [] if self.clean_scores is None or self.condition else self.clean_scores
        if not scores:
            may_be_random = self.detector.network.may_be_random or self.detector.second_stage
            scores += [self.target.judge(batch.images) for _ in range(2 if may_be_random else 1)]
        return TrialInFrame(self.target, batch, budget, goal, (scores[0], scores[-1]), self._windows, self.is_box)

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
        if self.condition or not detector.smaller:  # a condition needs the whole frame
            return
        size = self.frame.shape[2], self.frame.shape[3]
        scaled = detector.inner_size(size)
        padded = scaled if detector.own_scaling else detector.padded_size(size)
        padding = detector.padding(size)
        box = rescaled(self.labelled.boxes[self.index], size, scaled).tolist()
        context = _AROUND_IN_FRAME if self.size == size else _AROUND_SIGN
        least = max(box[2] - box[0], box[3] - box[1]) + 2 * context
        for side in _WINDOW_SIDES:
            if side < least or side > min(padded) or side**2 > _LARGEST_WINDOW * prod(padded):
                continue
            network = detector.smaller(side)
            if not network:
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
        return replace(self, detector=detector, frame=frame, labelled=labelled, corner=corner, is_window=True)

    @torch.no_grad()
    def _judged(self, images: Tensor) -> Tensor:
        """Return scores of which the highest is that of the detector's own answer, after its threshold and NMS."""
        detector = self.detector
        rows = []
        for frames, proposed in self._proposed(images, detector.network.judge):
            scores, may_differ = self._scores(frames, proposed, smooth=False)
            # A window only guides a search, so it is spared NMS where that is unlikely to matter.
            for row in may_differ.nonzero()[:, 0].tolist() if self.is_window else range(len(frames)):
                found = detector.decided(frames[row], proposed[row])
                answer = self._shown_boxes.answers(found, detector.classes)[self.index]
                if decide(scores[row, None]) != answer:
                    scores[row] = scores[row].nan_to_num(log(_FLOOR))
                    scores[row, answer] = scores[row].max() + 1e-3
            rows.append(scores)
        return torch.cat(rows)

    def _smooth(self, images: Tensor) -> Tensor:
        assert self.detector.network.copy
        return torch.cat([self._scores(*some, True)[0] for some in self._proposed(images, self.detector.network.copy)])

    def _proposed(self, images: Tensor, network: Proposer) -> Iterator[tuple[Tensor, list[Candidates]]]:
        """Yield a few frames at a time with their candidates, as a search may ask about hundreds of images at once."""
        at_once = max(1, _PIXELS_AT_ONCE // self.frame[0, 0].numel()) if self.is_window else 1
        for frames in map(self.shown, images.split(at_once)):
            yield frames, self.detector.propose(frames, network)

    def _scores(self, frames: Tensor, proposed: Sequence[Candidates], smooth: bool) -> tuple[Tensor, Tensor]:
        """Return, for each frame, the logarithm of each class's best score on the sign, and last the threshold's.

        Also return whether the frame has a box near the sign's edge that NMS could put in a better one's place.
        """
        detector = self.detector
        boxes, scores = (pad_sequence(list(parts), batch_first=True) for parts in zip(*proposed, strict=True))
        this_sign = replace(self._shown_boxes, boxes=self.shown_box[None])
        with torch._C.DisableTorchFunction():  # the repair of hidden gradients would take this for a cut
            is_near = this_sign.overlaps(boxes.detach().flatten(0, 1)).view(boxes.shape[:2]) > _NEARBY
            nearby = is_near.any(0).nonzero()[:, 0]
            is_near = is_near[:, nearby, None]
        threshold = frames.new_full((len(frames), 1), log(detector.least_score))
        if not len(nearby):
            nothing = frames.new_full((len(frames), detector.classes), log(_FLOOR))
            return torch.cat([nothing, threshold], 1), is_near.new_zeros(len(frames))
        boxes = boxes[:, nearby].where(is_near, self.shown_box)  # an empty box's overlap would have no gradient
        scores = scores[:, nearby].where(is_near, 0)
        overlaps = this_sign.overlaps(boxes.flatten(0, 1)).view(len(frames), -1, 1)
        by_box = (scores + _FLOOR).log() + functional.logsigmoid((overlaps - LEAST_OVERLAP) / _SOFT_EDGE)
        best = (_SHARPNESS * by_box).logsumexp(1) / _SHARPNESS if smooth else by_box.amax(1)
        if stage := detector.second_stage:  # its best class gets the detector's score, and the others trail as in it
            read = stage.copy if smooth and stage.copy else stage.judge
            likeliest = boxes[range(len(frames)), by_box.amax(2).argmax(1)]
            logits = as_logits(read([stage.crops(*pair)[0] for pair in zip(frames, likeliest[:, None], strict=True)]))
            best = best.amax(1, keepdim=True) + logits - logits.amax(1, keepdim=True)
        with torch._C.DisableTorchFunction():
            may_differ = ((scores >= detector.least_score) & (overlaps < _WELL_ON_SIGN)).flatten(1).any(1)
        return torch.cat([best, threshold], 1), may_differ
