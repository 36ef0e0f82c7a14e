"""Sensor noise."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import Generators, draw

_QUANTILES = 4096


def gaussian_noise(images: Tensor, rngs: Generators, sigma: float) -> Tensor:
    noise = draw(rngs, lambda rng: rng.standard_normal(images.shape[1:], np.float32), images)
    return images.add(noise, alpha=sigma)


def shot_noise(images: Tensor, rngs: Generators, photons: float) -> Tensor:
    """Pixels have only 256 rates, so Poisson counts are looked up, several times faster than drawn."""
    index = to_levels(images).int().mul_(_QUANTILES)
    index += draw(rngs, lambda rng: rng.integers(0, _QUANTILES, images.shape[1:], np.int16), index)
    return _poisson_quantiles(photons).to(images).index_select(0, index.flatten()).view(images.shape)


@lru_cache(maxsize=2)
def _poisson_quantiles(photons: float) -> Tensor:
    """For each grey level in turn, equally likely values of Poisson(photons × level) / photons."""
    rates = torch.arange(256, dtype=torch.float64)[:, None] / 255 * photons
    at_most = torch.special.gammaincc(torch.arange(1, photons + 1, dtype=torch.float64), rates)
    chances = ((torch.arange(_QUANTILES) + 0.5) / _QUANTILES).repeat(256, 1)
    return (torch.searchsorted(at_most, chances.double()) / photons).flatten()


def impulse_noise(images: Tensor, rngs: Generators, share: float) -> Tensor:
    chance = draw(rngs, lambda rng: rng.random(images.shape[1:], np.float32), images)
    return torch.where(chance < share, (chance < share / 2).to(images), images)
