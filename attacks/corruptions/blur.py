"""Blur from the lens, from glass and from movement."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import embedding_bag

from robustsign.attacks.corruptions.filters import (
    VALUES_IN_CACHE,
    gaussian_matrix,
    mirrored,
    separable,
    streak,
    zoom_matrix,
)
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import Generators, draw, draw_ranks


def defocus_blur(images: Tensor, rngs: Generators, radius: float, smoothing: float) -> Tensor:
    reach = max(8, int(radius))
    down, right = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = (down**2 + right**2 <= radius**2).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), smoothing, mode="mirror", radius=2 if radius > 8 else 1)
    padded = mirrored(images, reach)
    size = padded.shape[2:]
    spectrum = torch.fft.rfft2(padded) * torch.fft.rfft2(torch.from_numpy(kernel).to(images), size)
    return torch.fft.irfft2(spectrum, size)[..., 2 * reach :, 2 * reach :]


def glass_blur(images: Tensor, rngs: Generators, sigma: float, shift: int, passes: int) -> Tensor:
    height, width = images.shape[2:]
    blur = gaussian_matrix(height, sigma), gaussian_matrix(width, sigma)
    pixels = (to_levels(separable(images, *blur)) / 255).flatten(2)
    for _ in range(passes):
        origins = _scatter_origins(rngs, height, width, shift).to(images.device)
        pixels = pixels.gather(2, origins[:, None].expand_as(pixels))
    return separable(pixels.view_as(images), *blur)


def _scatter_origins(rngs: Generators, height: int, width: int, shift: int) -> Tensor:
    """Where each pixel's value comes from after one pass of the glass.

    The reference goes from the last pixel to the first, and overwrites each with a random neighbour,
    which may have been overwritten before. Following those chains by doubling replaces its loop.
    """
    own = torch.arange(height * width)
    source = own.repeat(len(rngs), 1)
    inner = source.view(-1, height, width)[:, shift + 1 : height - shift + 1, shift + 1 : width - shift + 1]
    moves = draw_ranks(rngs, (2, *inner.shape[1:]), own.device).mul_(2 * shift).bitwise_right_shift_(16).sub_(shift)
    inner += moves[:, 0] * width + moves[:, 1]
    chain = torch.maximum(source, own)
    while not torch.equal(longer := chain.gather(1, chain), chain):
        chain = longer
    return source.gather(1, chain)


def motion_blur(images: Tensor, rngs: Generators, radius: int, sigma: float) -> Tensor:
    return streak(images, draw(rngs, lambda rng: rng.uniform(-45, 45), images), radius, sigma)


def zoom_blur(images: Tensor, rngs: Generators, largest: float, step: float) -> Tensor:
    factors = np.arange(1, largest + step / 2, step)
    length = max(1, VALUES_IN_CACHE // (len(factors) * images[0].numel()))
    return torch.cat([_mean_of_zooms(part, factors) for part in images.split(length)])


def _mean_of_zooms(images: Tensor, factors: np.ndarray) -> Tensor:
    height, width = images.shape[2:]
    # With the rows first, zooming the columns is one large matrix product, and not a small one per image.
    stacked = images.permute(2, 0, 1, 3).reshape(-1, width)
    widened = images.new_empty(len(factors), *stacked.shape)
    widened[0] = 2 * stacked  # the image itself, and its zoom of 1
    for result, factor in zip(widened[1:], factors[1:], strict=True):
        torch.mm(stacked, torch.from_numpy(zoom_matrix(width, factor)[:width]).to(images).T, out=result)
    # Each row of the result is then a weighted sum of just two rows per zoom.
    rows = torch.from_numpy(np.hstack([zoom_matrix(height, factor)[:height] for factor in factors])).to(images)
    weights, taps = rows.topk(2 * len(factors))
    table = widened.view(len(factors) * height, -1)
    total = embedding_bag(taps, table, mode="sum", per_sample_weights=weights / (len(factors) + 1))
    return total.view(height, len(images), -1, width).permute(1, 2, 0, 3)
