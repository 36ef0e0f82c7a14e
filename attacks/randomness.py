"""Randomness that belongs to an image, so that batching, order and resuming change nothing."""

from collections.abc import Callable, Iterable, Sequence
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

Generators = Sequence[np.random.Generator]


def generators(seed: int, purpose: str, image_ids: Iterable[int]) -> Generators:
    stream = crc32(purpose.encode())
    return [np.random.default_rng([seed, stream, image_id]) for image_id in image_ids]


def draw(rngs: Generators, sample: Callable[[np.random.Generator], np.ndarray | float], like: Tensor) -> Tensor:
    """One sample per generator, stacked, with the type and device of `like`."""
    return torch.from_numpy(np.stack([sample(rng) for rng in rngs])).to(like)
