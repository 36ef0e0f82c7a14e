"""Sensor noise."""

from functools import lru_cache

import torch
from torch import Tensor

from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import Generators, draw_normal, draw_ranks, draw_uniform

_QUANTILES = 4096


def gaussian_noise(images: Tensor, rngs: Generators, sigma: float) -> Tensor:
    return images.add(draw_normal(rngs, images.shape[1:], images), alpha=sigma)


def shot_noise(images: Tensor, rngs: Generators, photons: float) -> Tensor:
    """Pixels have only 256 rates, so Poisson counts are looked up, several times faster than drawn."""
    index = to_levels(images).int().mul_(_QUANTILES)
    index += draw_ranks(rngs, images.shape[1:], images.device).bitwise_and_(_QUANTILES - 1)
    return _poisson_quantiles(photons).to(images).index_select(0, index.flatten()).view(images.shape)


@lru_cache(maxsize=2)
def _poisson_quantiles(photons: float) -> Tensor:
    """For each grey level in turn, equally likely values of Poisson(photons × level) / photons."""
    rates = torch.arange(256, dtype=torch.float64)[:, None] / 255 * photons
    at_most = torch.special.gammaincc(torch.arange(1, photons + 1, dtype=torch.float64), rates)
    chances = ((torch.arange(_QUANTILES) + 0.5) / _QUANTILES).repeat(256, 1)
    return (torch.searchsorted(at_most, chances.double()) / photons).flatten()


def impulse_noise(images: Tensor, rngs: Generators, share: float) -> Tensor:
    chance = draw_uniform(rngs, images.shape[1:], images)
    # Each end of the range, share / 2 of all draws, pushes its pixels out of 0..1.
    return chance.div_(1 - share).trunc_().add_(images).clamp_(0, 1)
