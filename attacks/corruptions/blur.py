"""Blur from the lens, from glass and from movement."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from robustsign.attacks.corruptions.filters import gaussian_matrix, pad, separable, streak, zoom_matrix
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import Generators, draw


def defocus_blur(images: Tensor, rngs: Generators, radius: float, smoothing: float) -> Tensor:
    reach = max(8, int(radius))
    down, right = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = (down**2 + right**2 <= radius**2).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), smoothing, mode="mirror", radius=1 + (radius > 8))
    padded = pad(images, reach, "reflect")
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
    inner = own.view(height, width)[shift + 1 : height - shift + 1, shift + 1 : width - shift + 1].flatten()
    moves = draw(rngs, lambda rng: rng.integers(-shift, shift, (2, len(inner)), np.int16), own)
    source = own.repeat(len(rngs), 1)
    source[:, inner] += moves[:, 0] * width + moves[:, 1]
    chain = torch.maximum(source, own)
    while not torch.equal(longer := chain.gather(1, chain), chain):
        chain = longer
    return source.gather(1, chain)


def motion_blur(images: Tensor, rngs: Generators, radius: int, sigma: float) -> Tensor:
    return streak(images, draw(rngs, lambda rng: rng.uniform(-45, 45), images), radius, sigma)


def zoom_blur(images: Tensor, rngs: Generators, largest: float, step: float) -> Tensor:
    height, width = images.shape[2:]
    factors = np.arange(1, largest + step / 2, step)
    # With the rows first, each zoom is two large matrix products, and not one small one per image.
    stacked = images.permute(2, 0, 1, 3).contiguous()
    total = 2 * stacked.view(height, -1)  # the image itself, and its zoom of 1
    for factor in factors[1:]:
        rows, columns = (torch.from_numpy(zoom_matrix(side, factor)[:side]).to(images) for side in (height, width))
        total.addmm_(rows, (stacked @ columns.T).view(height, -1))
    return total.view_as(stacked).permute(1, 2, 0, 3) / (len(factors) + 1)
