"""Filters that act on rows and columns apart, as two matrix products, for batches on any device."""

from functools import lru_cache

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor


def separable(images: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    return torch.from_numpy(rows).to(images) @ (images @ torch.from_numpy(columns).to(images).T)


@lru_cache(maxsize=64)
def gaussian_matrix(length: int, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(np.eye(length), (sigma, 0), mode="nearest")
