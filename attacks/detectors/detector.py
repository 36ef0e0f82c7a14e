"""A detector with all that surrounds its network: the letterbox, the threshold, NMS, and any second stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.detectors.boxes import Candidates, Detections, whole_pixels
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.target import decide

Size = tuple[int, int]  # height, width
Proposer = Callable[[Tensor], list[Candidates]]  # from N×3×H×W floats in 0..1
CropScorer = Callable[[Sequence[Tensor]], Tensor]  # from crops of any size, each 3×H×W, to N×classes
# By the name that --resize gives them: torch's mode, and whether it antialiases.
RESIZINGS = {
    "linear": ("bilinear", False),
    "bilinear": ("bilinear", True),
    "bicubic": ("bicubic", True),
    "nearest": ("nearest-exact", False),
    "area": ("area", False),  # for the gradient alone, as OpenCV's filter gives the values
}
MOST_DETECTIONS = 100  # in a frame, as in COCO's evaluation


@dataclass(frozen=True)
class Padding:
    """How a letterbox is padded."""

    is_centred: bool = True  # or else it is padded at the right and the bottom
    multiple: int | None = None  # for a network of free size: pad only until the sides are multiples of this


@dataclass(frozen=True, eq=False)
class Network:
    judge: Proposer  # the user's own
    copy: Proposer | None  # with gradients
    size: Size | None  # of its input; None where it takes frames as they are
    may_be_random: bool = True  # or else one pass of a frame says what every other would


@dataclass(frozen=True, eq=False)
class SecondStage:
    """A classifier that reads what the detector found."""

    judge: CropScorer
    copy: CropScorer | None
    classes: int
    margin: float  # around a box on each side, as a share of its width and height

    def crops(self, frame: Tensor, boxes: Tensor) -> list[Tensor]:
        border = self.margin * (boxes[:, 2:] - boxes[:, :2])
        grown = (boxes + torch.cat([-border, border], 1)).detach().round()
        return [frame[:, *whole_pixels(box, (frame.shape[1], frame.shape[2]))] for box in grown]


@dataclass(frozen=True, eq=False)
class DetectorPipeline:
    """Frames are N×3×H×W floats in 0..1, without any padding. Threats act on them at their `working_size`."""

    network: Network
    sign_outputs: tuple[int, ...]  # the network's classes that are signs; the detector numbers them from 0
    least_score: float
    most_overlap: float | None  # for NMS; None where the network needs none
    resize: str = "linear"
    letterbox_level: int | None = 114  # None stretches the frame
    letterbox: Padding = field(default=Padding())
    smaller: Callable[[int], Network | None] | None = None  # the network for a square window of this side
    own_scaling: tuple[int, int] | None = None  # of a network that scales frames: the shorter side, and the longest
    second_stage: SecondStage | None = None

    @property
    def classes(self) -> int:
        return self.second_stage.classes if self.second_stage else len(self.sign_outputs)

    @property
    def has_gradients(self) -> bool:
        return all(stage.copy for stage in (self.network, self.second_stage) if stage)

    def find(self, frame: np.ndarray, device: torch.device | str = "cpu") -> Detections:
        """Find the signs in H×W×3 bytes of any size, with boxes in those pixels."""
        fitted = self.fitted(frame)
        (found,) = self.detect(to_floats(fitted[None], device))
        return found._replace(boxes=rescaled(found.boxes, fitted.shape, frame.shape))

    def working_size(self, frame: Size) -> Size:
        """Return the size at which threats act on a frame.

        A second stage cuts its crops from the camera's own pixels, so only then is the frame left as large.
        """
        return frame if self.second_stage else self.scaled_size(frame)

    def scaled_size(self, frame: Size) -> Size:
        """Return the size of a frame within the network's input. It is rounded as its family rounds it."""
        size = self.network.size
        if size is None or self.letterbox_level is None:
            return size or frame
        if not self.letterbox.is_centred:  # YOLOX rounds down
            height = min(size[0], frame[0] * size[1] // frame[1])
            width = min(size[1], frame[1] * size[0] // frame[0])
            return max(1, height), max(1, width)
        if self.letterbox.multiple == 1:  # DETR's size bounds the shorter side and the longer, which it rounds down
            shorter = max(1, min(min(size), round(max(size) * min(frame) / max(frame))))
            longer = min(max(size), min(size) * max(frame) // min(frame))
            return (longer, shorter) if frame[0] > frame[1] else (shorter, longer)
        scale = min(size[0] / frame[0], size[1] / frame[1])
        return max(1, round(frame[0] * scale)), max(1, round(frame[1] * scale))

    def inner_size(self, frame: Size) -> Size:
        """Return the size at which the network's first layer gets a frame, without any padding."""
        scaled = self.scaled_size(frame)
        if not self.own_scaling:
            return scaled
        scale = min(self.own_scaling[0] / min(scaled), self.own_scaling[1] / max(scaled))
        return int(scaled[0] * scale), int(scaled[1] * scale)

    def padded_size(self, frame: Size) -> Size:
        """Return the size of the network's input for a frame of this size."""
        scaled = self.scaled_size(frame)
        multiple = self.letterbox.multiple
        if multiple and self.letterbox_level is not None:
            return multiple * ceil(scaled[0] / multiple), multiple * ceil(scaled[1] / multiple)
        return self.network.size or scaled

    def fitted(self, frame: np.ndarray) -> np.ndarray:
        """Return H×W×3 bytes at their working size."""
        size = self.working_size((frame.shape[0], frame.shape[1]))
        return frame if size == frame.shape[:2] else to_bytes(resized(to_floats(frame[None]), size, self.resize))[0]

    @torch.no_grad()
    def detect(self, frames: Tensor, least_score: float | None = None) -> list[Detections]:
        proposed = self.propose(frames, self.network.judge)
        return [
            self.decided(frame, candidates, least_score) for frame, candidates in zip(frames, proposed, strict=True)
        ]

    def propose(self, frames: Tensor, network: Proposer) -> list[Candidates]:
        """Return each frame's candidates, by the network's judge or its copy.

        Scores are those of the signs' outputs.
        """
        size = frames.shape[2], frames.shape[3]
        scaled = self.scaled_size(size)
        inputs = resized(frames, scaled, self.resize)
        top, left = self.padding(size)
        padded = self.padded_size(size)
        if padded != scaled:
            bottom = padded[0] - scaled[0] - top
            right = padded[1] - scaled[1] - left
            inputs = functional.pad(inputs, (left, right, top, bottom), value=(self.letterbox_level or 0) / 255)
        offset = frames.new_tensor([left, top, left, top])
        return [
            Candidates(rescaled(boxes - offset, scaled, size), self._of_signs(scores))
            for boxes, scores in network(inputs)
        ]

    def padding(self, frame: Size) -> tuple[int, int]:
        """Return the padding above a frame of this size and to its left, in the network's pixels."""
        if not self.letterbox.is_centred:
            return 0, 0
        scaled = self.scaled_size(frame)
        padded = self.padded_size(frame)
        return (padded[0] - scaled[0]) // 2, (padded[1] - scaled[1]) // 2

    def decided(self, frame: Tensor, candidates: Candidates, least_score: float | None = None) -> Detections:
        """Return what is left of one frame's candidates after the threshold and NMS, cut to the frame."""
        least_score = self.least_score if least_score is None else least_score
        stage = self.second_stage
        if stage:  # it names the classes, so the detector's own must not keep two boxes on one sign apart
            candidates = Candidates(candidates.boxes, candidates.scores.amax(1, keepdim=True))
        found = candidates.best(least_score, self.most_overlap)
        corner = frame.new_tensor([frame.shape[2], frame.shape[1]] * 2)
        found = found._replace(boxes=found.boxes.clamp(min=0).minimum(corner))
        found = found.only((found.boxes[:, 2:] > found.boxes[:, :2]).all(1)).only(slice(MOST_DETECTIONS))
        if stage and len(found.boxes):
            found = found._replace(classes=decide(stage.judge(stage.crops(frame, found.boxes))))
        return found.only(found.classes >= 0)

    def with_network(self, network: Network) -> "DetectorPipeline":
        return replace(self, network=network, letterbox_level=None, smaller=None, own_scaling=None)

    def as_its_copy(self) -> "DetectorPipeline":
        """Return it with the copies in place of the originals, which may not survive pickling."""
        copy = self.network.copy
        stage = self.second_stage
        assert copy
        reader = replace(stage, judge=stage.copy) if stage and stage.copy else None
        return replace(self, network=Network(copy, copy, self.network.size), smaller=None, second_stage=reader)

    def _of_signs(self, scores: Tensor) -> Tensor:
        """Return the scores of the signs' outputs. A box whose best class is no sign is no candidate."""
        if len(self.sign_outputs) == scores.shape[1]:
            return scores
        of_signs = scores[:, list(self.sign_outputs)]
        return of_signs.where(of_signs.amax(1, keepdim=True) >= scores.amax(1, keepdim=True), 0)


def resized(frames: Tensor, size: Size, method: str) -> Tensor:
    if frames.shape[2:] == size:
        return frames
    mode, antialias = RESIZINGS[method]
    changed = functional.interpolate(frames, size, mode=mode, antialias=antialias)
    if mode == "area":
        return _by_opencvs_area(frames, size) + (changed - changed.detach())
    return changed.clamp(0, 1) if mode == "bicubic" else changed


def _by_opencvs_area(frames: Tensor, size: Size) -> Tensor:
    """Resize with OpenCV, which weighs each pixel by how much of it is covered. torch counts whole pixels."""
    import cv2

    arrays = frames.detach().permute(0, 2, 3, 1).cpu().numpy()
    changed = np.stack([cv2.resize(array, size[::-1], interpolation=cv2.INTER_AREA) for array in arrays])
    return torch.from_numpy(changed).permute(0, 3, 1, 2).to(frames.device)


def rescaled(boxes: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
    """Move boxes from a frame of one height and width to the same frame at another."""
    return boxes * boxes.new_tensor([after[1] / before[1], after[0] / before[0]] * 2)
