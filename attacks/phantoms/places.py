"""Where in a frame a phantom may stand."""

from collections.abc import Sequence

import numpy as np
import torch

from robustsign.attacks.checks import Check
from robustsign.attacks.trial import Trial

_ROADSIDE = (0.15, 0.75)  # of the frame's height: below the open sky, and above the bonnet
_DRAWS = 100

HAS_ROOM = Check(
    "room for a phantom",
    lambda correct, details: correct and details.get("had_no_room"),
    "no phantom could be shown in {images}, for want of room beside the signs or of a picture of the wanted class",
)


def free_in_all(frames: Sequence[Trial]) -> np.ndarray:
    """Return the pixels that are clear of the signs in every frame, as H×W booleans."""
    regions = [frame.batch.regions for frame in frames if frame.batch.regions is not None]
    return torch.cat(regions).all(0).cpu().numpy()


def random_place(is_free: np.ndarray, height: int, width: int, rng: np.random.Generator) -> tuple[int, int] | None:
    """Return the top and left of a free rectangle with its middle by the road, if one is found."""
    rows, columns = is_free.shape
    if height > rows or width > columns:
        return None
    for _ in range(_DRAWS):
        top = int(np.clip(rows * rng.uniform(*_ROADSIDE) - height / 2, 0, rows - height))
        left = int(rng.integers(columns - width + 1))
        if is_free[top : top + height, left : left + width].all():
            return top, left
    return None
