"""Sensor noise."""

import numpy as np
import torch
from robustsign.attacks.randomness import Generators, draw
from torch import Tensor


def gaussian_noise(images: Tensor, rngs: Generators, sigma: float) -> Tensor:
    noise = draw(rngs, lambda rng: rng.standard_normal(images.shape[1:], np.float32), images)
    return images.add(noise, alpha=sigma)


def shot_noise(images: Tensor, rngs: Generators, photons: float) -> Tensor:
    rates = (images * photons).cpu().numpy()
    counts = np.stack([rng.poisson(rate) for rng, rate in zip(rngs, rates, strict=True)])
    return torch.from_numpy(counts).to(images) / photons


def impulse_noise(images: Tensor, rngs: Generators, share: float) -> Tensor:
    chance = draw(rngs, lambda rng: rng.random(images.shape[1:], np.float32), images)
    return torch.where(chance < share, (chance < share / 2).to(images), images)
