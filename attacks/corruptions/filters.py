"""Linear image filters. Those that act on rows and columns apart are two matrix products."""

from functools import lru_cache
from math import ceil

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor


def separable(images: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    return torch.from_numpy(rows).to(images) @ (images @ torch.from_numpy(columns).to(images).T)


@lru_cache(maxsize=64)
def gaussian_matrix(length: int, sigma: float, border: str = "nearest", truncate: float = 4) -> np.ndarray:
    return ndimage.gaussian_filter(np.eye(length), (sigma, 0), mode=border, truncate=truncate)


@lru_cache(maxsize=256)
def zoom_matrix(length: int, factor: float) -> np.ndarray:
    """Enlarges the middle of a line. The result can be a little longer than the line."""
    kept = ceil(length / factor)
    middle = np.eye(length)[(length - kept) // 2 :][:kept]
    return ndimage.zoom(middle, (factor, 1), order=1, mode="nearest")


def pad(images: Tensor, width: int, mode: str) -> Tensor:
    """Pad as NumPy does: unlike torch, it can reflect further than the image is wide."""
    for axis in (2, 3):
        index = np.pad(np.arange(images.shape[axis]), width, mode)  # type: ignore[call-overload]
        images = images.index_select(axis, torch.from_numpy(index).to(images.device))
    return images


def streak(images: Tensor, degrees: Tensor, radius: int, sigma: float) -> Tensor:
    """Smear each image along its own direction, with weights that fall off as half a Gaussian."""
    height, width = images.shape[2:]
    reach = 2 * radius
    distances = torch.arange(reach + 1).to(images)
    weights = torch.softmax(-(distances**2) / (2 * sigma**2), 0)
    angles = degrees.deg2rad()[:, None]
    down, right = ((distances * part - 0.5).ceil().long() for part in (angles.sin(), angles.cos()))
    # What would come from further away than the image is large is left out, as in the reference.
    weights = weights * ((down.abs() < height) & (right.abs() < width))
    taps = min(reach, ceil(5 * sigma)) + 1  # later weights are under a millionth
    padded = torch.nn.functional.pad(images, (taps,) * 4, "replicate")
    # A shift is an offset into the padded image's memory.
    offsets = (taps + down[:, :taps]) * padded.shape[3] + taps + right[:, :taps]
    smeared = torch.empty_like(images)
    for result, image, own_offsets, own_weights in zip(smeared, padded, offsets, weights[:, :taps], strict=True):
        shifts = image.as_strided((2 * taps * (padded.shape[3] + 1) + 1, *result.shape), (1, *image.stride()))
        torch.mv(shifts.index_select(0, own_offsets).flatten(1).T, own_weights, out=result.view(-1))
    return smeared
