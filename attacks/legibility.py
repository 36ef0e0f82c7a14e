"""Estimates whether a person could still read a sign. It compares two pictures, and never asks the model.

Two things count: how like the clean symbol the shown one is, and how much of the sign's contrast is left. The
constants were fitted to 600 model-labelled pictures of GTSRB's training photos. Lengths are shares of the sign's side.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Band(NamedTuple):
    """The detail between two Gaussian blurs, on a square grid around the sign's middle."""

    fine: float
    coarse: float
    samples: int  # along each side
    step: float


_SLACK = 2  # steps by which the symbol may have moved
_STROKES = Band(0.02, 0.05, 11 + 2 * _SLACK, 0.04)  # of the symbol
_SHAPES = Band(0.05, 0.1, 11, 0.09)  # of the whole sign
# The likeness that a picture needs at a contrast of one grey level, and how much less for each doubling of that.
_NEEDED_LIKENESS = 1.2
_LESS_PER_DOUBLING = 0.2
_LEAST_LIKENESS = 0.5
_FLAT = 0.25  # grey levels. A middle with less detail than this is blank, and stays alike while it stays so


class CleanSigns:
    """What changed pictures are compared with. Boxes are N×4, and one picture may hold all the signs."""

    def __init__(self, pictures: Tensor, boxes: Tensor) -> None:
        self._boxes = boxes
        self._filters = _filters(pictures, boxes)
        strokes, shapes = (band_pass(pictures) for band_pass in self._filters)
        self._symbols = strokes[..., _SLACK:-_SLACK, _SLACK:-_SLACK]
        self._shapes = functional.normalize(shapes.flatten(1))

    def are_legible(self, shown: Tensor, boxes: Tensor | None = None) -> Tensor:
        """Return whether each sign can be read in the picture that was shown. `boxes` say where it has moved."""
        likeness, contrast = self.likeness_and_contrast(shown, boxes)
        return likeness >= (_NEEDED_LIKENESS - _LESS_PER_DOUBLING * contrast.log2()).clamp(min=_LEAST_LIKENESS)

    def likeness_and_contrast(self, shown: Tensor, boxes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the symbols' correlation at their best shift, and the grey levels that are left of the shapes."""
        filters = self._filters if boxes is None or boxes is self._boxes else _filters(shown, boxes)
        strokes, shapes = (band_pass(shown) for band_pass in filters)
        left = (self._shapes * shapes.flatten(1)).sum(1).clamp(min=0) / self._shapes.shape[1] ** 0.5
        return self._likeness(strokes), left

    def _likeness(self, strokes: Tensor) -> Tensor:
        count, channels, side, _ = self._symbols.shape
        products = functional.conv2d(strokes.flatten(0, 1)[None], self._symbols, groups=count)[0] / side**2
        shown = functional.avg_pool2d(strokes.square().sum(1, keepdim=True), side, 1)[:, 0]
        clean = self._symbols.square().sum((1, 2, 3))[:, None, None] / side**2
        blank = channels * _FLAT**2
        return ((products + blank) / ((clean + blank) * (shown + blank)).sqrt()).amax((1, 2))


def is_legible_in_frame(clean: Tensor, box: Tensor, shown: Tensor, shown_box: Tensor) -> Tensor:
    """Return a mask of one. Only the sign's surroundings are filtered, as the rest of a frame has no weight."""
    return CleanSigns(*_around(clean, box)).are_legible(*_around(shown, shown_box))


def _around(frame: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
    """Return the part of a frame that the filters reach, and the box in it."""
    reach = 0.5 * (box[2:] - box[:2]) + 2
    left, top = (box[:2] - reach).clamp(min=0).minimum(box.new_tensor(frame.shape[:1:-1]) - 1).long().tolist()
    right, bottom = (box[2:] + reach).ceil().long().tolist()
    part = frame[..., top : max(bottom, top + 1), left : max(right, left + 1)]
    return part, (box - box.new_tensor([left, top, left, top]))[None]


class BandPass:
    """Takes one band of detail from pictures of this size, within these boxes."""

    def __init__(self, size: torch.Size, boxes: Tensor, band: Band) -> None:
        self._down = _weights(boxes[:, 1], boxes[:, 3], size[0], band)
        self._across = _weights(boxes[:, 0], boxes[:, 2], size[1], band)

    def __call__(self, pictures: Tensor) -> Tensor:
        """Return N×3×samples×samples grey levels."""
        fine, coarse = self.blurred(pictures)
        return 255 * (fine - coarse)

    def blurred(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Return the samples under the fine and under the coarse blur."""
        count, blurs, samples, width = self._across.shape
        by_row = pictures.transpose(1, 2).reshape(len(pictures), pictures.shape[2], -1)
        rows = (self._down.flatten(1, 2) @ by_row).view(count, blurs, -1, width)
        both = (rows @ self._across.transpose(2, 3)).view(count, blurs, samples, -1, samples).transpose(2, 3)
        return both[:, 0], both[:, 1]


def _filters(pictures: Tensor, boxes: Tensor) -> list[BandPass]:
    return [BandPass(pictures.shape[2:], boxes, band) for band in (_STROKES, _SHAPES)]


def _weights(starts: Tensor, ends: Tensor, length: int, band: Band) -> Tensor:
    """Return N×2×samples×length weights: for each blur and sample, a Gaussian around its place."""
    sides = (ends - starts)[:, None, None, None]
    shares = 0.5 + band.step * (torch.arange(band.samples, device=starts.device)[:, None] - (band.samples - 1) / 2)
    offsets = torch.arange(length, device=starts.device) + 0.5 - (starts[:, None, None, None] + shares * sides)
    variances = torch.cat([band.fine * sides, band.coarse * sides], 1).square() + 0.35**2  # no finer than a pixel
    return (offsets.square() * (-0.5 / variances)).clamp_(min=-30).softmax(3)
