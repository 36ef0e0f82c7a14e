"""Linear filters for batches on any device. Those that act on rows and columns apart are two matrix products."""

from functools import lru_cache
from math import ceil

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

VALUES_IN_CACHE = 2**21  # about what intermediate results may take before memory becomes the limit


def separable(images: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    return torch.from_numpy(rows).to(images) @ (images @ torch.from_numpy(columns).to(images).T)


@lru_cache(maxsize=64)
def gaussian_matrix(length: int, sigma: float, border: str = "nearest", truncate: float = 4) -> np.ndarray:
    return ndimage.gaussian_filter(np.eye(length), (sigma, 0), mode=border, truncate=truncate)


def streak(images: Tensor, degrees: Tensor, radius: int, sigma: float) -> Tensor:
    """Smear each image along its own direction, with weights that fall off as half a Gaussian."""
    height, width = images.shape[2:]
    reach = 2 * radius
    distances = torch.arange(reach + 1).to(images)
    weights = torch.softmax(-(distances**2) / (2 * sigma**2), 0)
    angles = degrees.deg2rad()[:, None]
    down, right = ((distances * part - 0.5).ceil().long() for part in (angles.sin(), angles.cos()))
    # What would come from further away than the image is large is left out, as in the reference.
    weights = weights.where((down.abs() < height) & (right.abs() < width), 0)
    taps = min(reach, ceil(5 * sigma)) + 1  # later weights are under a millionth
    padded = torch.nn.functional.pad(images, (taps,) * 4, "replicate")
    # A shift is an offset into the padded image's memory.
    offsets = (taps + down[:, :taps]) * padded.shape[3] + taps + right[:, :taps]
    offsets += torch.arange(len(images), device=images.device)[:, None] * padded.stride(0)
    shifts = padded.as_strided((int(offsets.max()) + 1, *images.shape[1:]), (1, *padded.stride()[1:]))
    length = max(1, VALUES_IN_CACHE // (taps * images[0].numel()))
    parts = zip(weights[:, None, :taps].split(length), offsets.split(length), strict=True)
    return torch.cat(
        [own @ shifts.index_select(0, where.flatten()).view(*where.shape, -1) for own, where in parts]
    ).view(images.shape)
