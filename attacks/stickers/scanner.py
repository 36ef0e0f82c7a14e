"""Scores an image under many placements of a patch, by the fastest route that is exact."""

from math import ceil

import torch
from torch import Tensor

from robustsign.attacks.stickers.boxes import images_per_pass, paste, size_of
from robustsign.attacks.stickers.windows import WindowedModel
from robustsign.attacks.target import Scorer, Target, split_stages

LATTICE = 4  # px between the positions that are tried together
_PIXELS_PER_CHUNK = 2**22
_FEW_IMAGES = 5
TOLERANCE = 1e-3  # of the largest score: how far rounding may move a score between routes


def chunk_length(size: tuple[int, int], side: int) -> int:
    """Return how many positions to score at once.

    These are whole lattices where they fit: their positions align alike with strides, which keeps windows small.
    """
    most = max(16, min(1024, _PIXELS_PER_CHUNK // (size[0] * size[1])))
    lattice = ceil((size[0] - side + 1) / LATTICE) * ceil((size[1] - side + 1) / LATTICE)
    return lattice * min(most // lattice, LATTICE**2) or most


class Scanner:
    """Keeps each model's trace, and a shared trunk's features so that its other heads get them free."""

    def __init__(self) -> None:
        self._windowed: dict[tuple[Scorer, int], WindowedModel | None] = {}
        self._features: dict[tuple[Scorer, int, bytes, bytes], Tensor] = {}

    def forget_images(self) -> None:
        self._features.clear()

    @torch.no_grad()
    def scores(self, target: Target, image_id: int, image: Tensor, patch: Tensor, corners: Tensor) -> Tensor:
        """Score at most `chunk_length` corners. A GPU is not waited for if those and the patch lie on the CPU."""
        patch = patch.cpu()
        corners = corners.cpu()
        if target.traceable is None:
            return target.judge(_pasted(image, patch, corners))
        trunk, head = split_stages(target.traceable)
        if trunk is target.traceable:
            return self._run(trunk, split_stages(target.judge)[0], image, patch, corners)
        key = trunk, image_id, patch.numpy().tobytes(), corners.numpy().tobytes()
        if key not in self._features:
            self._features[key] = self._run(trunk, trunk, image, patch, corners)
        return head(self._features[key])

    def _run(self, traceable: Scorer, original: Scorer, image: Tensor, patch: Tensor, corners: Tensor) -> Tensor:
        length = chunk_length(size_of(image), patch.shape[1])
        if (traceable, length) not in self._windowed:
            self._windowed[traceable, length] = _checked_trace(traceable, original, image, patch, length)
        windowed = self._windowed[traceable, length]
        if windowed is None:
            return torch.cat([original(_pasted(image, patch, part)) for part in corners.split(images_per_pass(image))])
        filled_up = torch.cat([corners, corners[:1].expand(length - len(corners), -1)])
        return windowed(image, patch.to(image, non_blocking=True), filled_up)[: len(corners)]


def _pasted(image: Tensor, patch: Tensor, corners: Tensor) -> Tensor:
    return paste(image, patch.to(image, non_blocking=True), corners.to(image.device, non_blocking=True))


def _checked_trace(
    traceable: Scorer, original: Scorer, image: Tensor, patch: Tensor, length: int
) -> WindowedModel | None:
    """Trace the model. Return None if that fails, saves nothing, or scores otherwise than the original."""
    room = torch.tensor(image.shape[1:]) - torch.tensor(patch.shape[1:])
    corners = (torch.rand(length, 2, generator=torch.Generator().manual_seed(0)) * (room + 1)).long()
    images = _pasted(image, patch, corners)
    patch = patch.to(image)
    # Tracing a whole chunk takes much memory, so a few images first show whether that is worth it.
    for count in (_FEW_IMAGES, length):
        try:
            # Traced on other pixels than it is checked on, to expose values that the trace took for constants.
            windowed = WindowedModel(traceable, 1 - images[:count])
            found = windowed(image, patch, corners[:count])
        except Exception:  # any code may run in a user's model, and full passes are always right
            return None
        if not windowed.saves_work:
            return None
    expected = original(images)
    return windowed if (found - expected).abs().max() <= TOLERANCE / 10 * expected.abs().max() else None
