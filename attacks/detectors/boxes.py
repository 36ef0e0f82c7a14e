"""What a detector proposes and finds, and how that is held against a frame's labelled signs.

Boxes are rows of left, top, right and bottom, in the frame's pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

LEAST_OVERLAP = 0.5  # the intersection over union at which a box is on a sign
_MOST_CANDIDATES = 3000


class Detections(NamedTuple):
    """From the highest score down."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor  # the model's outputs

    def only(self, rows: Tensor | slice) -> "Detections":
        return Detections(*(part[rows] for part in self))


class Candidates(NamedTuple):
    """One frame's boxes before any threshold or suppression."""

    boxes: Tensor
    scores: Tensor  # boxes×classes, in 0..1

    def best(self, least_score: float, most_overlap: float | None) -> Detections:
        """Each box with its best class, less those that a better box of that class overlaps (NMS)."""
        from torchvision.ops import batched_nms  # slow to import, and classifiers do without

        scores = self.scores.amax(1)
        rows = ((scores >= least_score) & self.boxes.isfinite().all(1)).nonzero()[:, 0]
        rows = rows[scores[rows].argsort(descending=True, stable=True)][:_MOST_CANDIDATES]
        found = Detections(self.boxes[rows], scores[rows], self.scores[rows].argmax(1))
        return found if most_overlap is None else found.only(batched_nms(*found, most_overlap))


@dataclass(frozen=True)
class Signs:
    """The labelled signs of one frame."""

    boxes: Tensor
    labels: Tensor  # the model's outputs; negative for a class that it lacks
    are_placed: bool = True  # false for a photo of one sign without a box: any box is then taken to be on it

    def overlaps(self, boxes: Tensor) -> Tensor:
        """boxes×signs."""
        from torchvision.ops import box_iou

        return box_iou(boxes, self.boxes) if self.are_placed else boxes.new_ones(len(boxes), len(self.boxes))

    def read(self, found: Detections, missed: int) -> tuple[list[int], list[int]]:
        """Each sign's answer, and the rows of the false alarms: boxes that did not find a sign with its class.

        As in COCO's evaluation, each box in turn takes the free sign of its class that it overlaps most. A sign that
        is left is misread as the best other box on it, or else has the answer `missed`.
        """
        overlaps, classes, labels = self.overlaps(found.boxes).tolist(), found.classes.tolist(), self.labels.tolist()
        answers, false_alarms = [missed] * len(labels), []
        for row, (own, output) in enumerate(zip(overlaps, classes, strict=True)):
            free = [sign for sign, label in enumerate(labels) if label == output and answers[sign] == missed]
            if free and own[nearest := max(free, key=own.__getitem__)] >= LEAST_OVERLAP:
                answers[nearest] = output
            else:
                false_alarms.append(row)
        for row in false_alarms:
            for sign, overlap in enumerate(overlaps[row]):
                if overlap >= LEAST_OVERLAP and answers[sign] == missed:
                    answers[sign] = classes[row]
        return answers, false_alarms


def whole_pixels(box: Tensor, size: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns of a frame of this height and width that a box touches: at least one of each."""
    left, top, right, bottom = torch.cat([(box[:2] + 1e-3).floor(), (box[2:] - 1e-3).ceil()]).long().tolist()
    top, left = min(max(top, 0), size[0] - 1), min(max(left, 0), size[1] - 1)
    return slice(top, min(max(bottom, top + 1), size[0])), slice(left, min(max(right, left + 1), size[1]))
