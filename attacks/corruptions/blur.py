"""Blur from the lens, from glass and from movement."""

from bisect import bisect_left
from functools import lru_cache
from math import ceil, cos, radians, sin

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage, special

from robustsign.attacks.corruptions.grids import Size, cell_size, cells_of, centres
from robustsign.attacks.corruptions.kernels import (
    MIRROR,
    NEAREST,
    compiled,
    filtered,
    level,
    padded,
    sum_of_resamplings,
)
from robustsign.attacks.randomness import ranks

Cell = tuple[float, float]  # its height and width in pixels
ONE_PIXEL = (1.0, 1.0)
_MOST_TAPS, _MOST_PIXELS = 100, 64**2  # beyond both, a Fourier transform is the faster
_FOURIER_STEP = 16  # transforms are fast at its multiples
_SUBPIXELS = 8


def defocus_blur(image: np.ndarray, rng: Generator, grid: Size, radius: float, smoothing: float) -> np.ndarray:
    lens = radius, smoothing, cell_size(image.shape[1:], grid)
    down, right, weights = _lens_taps(*lens)
    if len(weights) <= _MOST_TAPS or image[0].size <= _MOST_PIXELS:
        return filtered(image, down, right, weights, MIRROR)
    (_, height, width), top, left = image.shape, down.max(), right.max()
    bottom, beyond = top + -(height + 2 * top) % _FOURIER_STEP, left + -(width + 2 * left) % _FOURIER_STEP
    source = torch.from_numpy(padded(image, top, bottom, left, beyond, MIRROR))
    spectrum = torch.fft.rfft2(source).mul_(_lens_spectrum(*lens, source.shape[1:]))
    return torch.fft.irfft2(spectrum, source.shape[1:]).numpy()[:, top : top + height, left : left + width].copy()


@lru_cache(maxsize=10)
def _lens_taps(radius: float, smoothing: float, cell: Cell) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    reach = max(8, int(radius))
    down, right = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    disc = (down**2 + right**2 <= radius**2).astype(float)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), smoothing, mode="mirror", radius=2 if radius > 8 else 1)
    if cell != ONE_PIXEL:
        # A disc of a pixel or two is no circle, so it is its spread that is enlarged, and not its radius.
        variance, radii = _variance(kernel.sum(0)), np.linspace(0.1, 4, 400)
        axis = int(np.argmin(cell))
        wanted = variance * cell[1 - axis] ** 2
        index = bisect_left(radii, wanted, key=lambda radius: _variance(_ellipse(radius, cell).sum(axis)))
        kernel = _ellipse(radii[min(index, len(radii) - 1)], cell)
    rows, columns = np.nonzero(kernel > 1e-9)
    return rows - kernel.shape[0] // 2, columns - kernel.shape[1] // 2, kernel[rows, columns].astype(np.float32)


@lru_cache(maxsize=10)
def _lens_spectrum(radius: float, smoothing: float, cell: Cell, size: Size) -> torch.Tensor:
    down, right, weights = _lens_taps(radius, smoothing, cell)
    kernel = np.zeros(size, np.float32)
    kernel[down, right] = weights
    return torch.fft.rfft2(torch.from_numpy(kernel))


def _ellipse(radius: float, cell: Cell) -> np.ndarray:
    """How much of a circle of `radius` cells falls on each pixel."""
    sides = [2 * ceil(radius * length) + 1 for length in cell]
    down, right = (
        ((np.arange(side * _SUBPIXELS) + 0.5) / _SUBPIXELS - side / 2) / length
        for side, length in zip(sides, cell, strict=True)
    )
    distances = np.hypot(down[:, None], right)
    cover = (distances <= max(radius, distances.min())).reshape(sides[0], _SUBPIXELS, sides[1], _SUBPIXELS).sum((1, 3))
    return cover / cover.sum()


def _variance(weights: np.ndarray) -> float:
    return float(weights @ (np.arange(len(weights)) - len(weights) // 2) ** 2)


def glass_blur(image: np.ndarray, rng: Generator, grid: Size, sigma: float, shift: int, passes: int) -> np.ndarray:
    size, cell = image.shape[1:], cell_size(image.shape[1:], grid)
    blurred = gaussian(image, (sigma, sigma), cell)
    origins = np.arange(grid[0] * grid[1], dtype=np.uint32).reshape(grid)
    for _ in range(passes):
        _scatter(origins, ranks(rng, (2, max(0, grid[0] - 2 * shift), max(0, grid[1] - 2 * shift))), shift)
    scattered = _levels_from(blurred, origins if size == grid else _of_pixels(origins, size))
    return gaussian(scattered, (sigma, sigma), cell)


@compiled
def _levels_from(planes: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Rounded to 8 bits, as the reference rounds between its two blurs."""
    result, where = np.empty_like(planes), origins.reshape(-1)
    for channel in range(len(planes)):
        source, target = planes[channel].reshape(-1), result[channel].reshape(-1)
        for i in range(len(where)):
            target[i] = source[where[i]]
        for i in range(len(where)):
            target[i] = level(target[i]) / np.float32(255)
    return result


@compiled
def _scatter(origins: np.ndarray, moves: np.ndarray, shift: int) -> None:
    """As the reference does: from the last cell to the first, overwrite each with a random neighbour."""
    cells, width, neighbours = origins.reshape(-1), origins.shape[1], np.empty(moves.shape[2], np.uint32)
    for row in range(moves.shape[1] - 1, -1, -1):
        for column in range(len(neighbours)):
            down, right = moves[0, row, column] * 2 * shift >> 16, moves[1, row, column] * 2 * shift >> 16
            neighbours[column] = (row + 1 + down) * width + column + 1 + right
        target = origins[row + 1 + shift, 1 + shift :]
        for column in range(len(neighbours) - 1, -1, -1):
            target[np.uint64(column)] = cells[neighbours[np.uint64(column)]]


def _of_pixels(origins: np.ndarray, size: Size) -> np.ndarray:
    """Where each pixel comes from, when each cell comes whole from the cell that `origins` numbers."""
    positions = []
    own = np.ix_(*map(cells_of, size, origins.shape))
    for axis, sources in enumerate(np.unravel_index(origins, origins.shape)):
        starts = np.searchsorted(own[axis].ravel(), np.arange(origins.shape[axis]))
        within = np.arange(size[axis]).reshape(own[axis].shape) - starts[own[axis]]
        positions.append(np.minimum(starts[sources][own] + within, size[axis] - 1))
    return (positions[0] * size[1] + positions[1]).astype(np.uint32)


def gaussian(
    planes: np.ndarray, sigmas: tuple[float, float], cell: Cell = ONE_PIXEL, border: int = NEAREST, truncate: int = 4
) -> np.ndarray:
    """SciPy's Gaussian filter, with its deviations in cells."""
    offsets, zeros, weights = _gaussian_taps(sigmas[0], cell[0], truncate)
    planes = filtered(planes, offsets, zeros, weights, border)
    offsets, zeros, weights = _gaussian_taps(sigmas[1], cell[1], truncate)
    return filtered(planes, zeros, offsets, weights, border)


@lru_cache(maxsize=64)
def _gaussian_taps(sigma: float, cell: float, truncate: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    reach = int(truncate * sigma + 0.5)
    offsets = np.arange(-reach, reach + 1)
    weights = special.softmax(-0.5 * (offsets / sigma) ** 2) if reach else np.ones(1)
    if cell != 1:
        # Sampled at whole pixels, a narrow Gaussian spreads less than it states. The discrete one spreads as stated.
        variance = _variance(weights) * cell**2
        reach = ceil(truncate * variance**0.5)
        offsets = np.arange(-reach, reach + 1)
        weights = special.ive(offsets, variance)
    return offsets, np.zeros_like(offsets), (weights / weights.sum()).astype(np.float32)


def motion_blur(image: np.ndarray, rng: Generator, grid: Size, radius: int, sigma: float) -> np.ndarray:
    return smeared(image, rng.uniform(-45, 45), radius, sigma, cell_size(image.shape[1:], grid))


def smeared(planes: np.ndarray, degrees: float, radius: int, sigma: float, cell: Cell = ONE_PIXEL) -> np.ndarray:
    """Along one direction, with weights that fall off as half a Gaussian. Its lengths are in cells."""
    distances, weights = _half_gaussian(radius, sigma, max(cell))
    down = np.ceil(distances * (cell[0] * sin(radians(degrees))) - 0.5).astype(np.int64)
    right = np.ceil(distances * (cell[1] * cos(radians(degrees))) - 0.5).astype(np.int64)
    # What would come from further away than the image is large is left out, as in the reference.
    near = (np.abs(down) < planes.shape[1]) & (np.abs(right) < planes.shape[2])
    return filtered(planes, down[near], right[near], weights[near], NEAREST)


@lru_cache(maxsize=32)
def _half_gaussian(radius: int, sigma: float, taps_per_cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Distances in cells, and their weights. Where a cell has several taps, they share its weight."""
    of_cells = special.softmax(-(np.arange(2 * radius + 1) ** 2) / (2 * sigma**2))
    of_cells = of_cells[: ceil(5 * sigma) + 1]  # later weights are under a millionth
    each = ceil(taps_per_cell)
    distances = (np.arange(len(of_cells) * each) + 0.5) / each - 0.5
    return distances, (of_cells.repeat(each) / each).astype(np.float32)


def zoom_blur(image: np.ndarray, rng: Generator, grid: Size, largest: float, step: float) -> np.ndarray:
    rows, columns = (_zooms(pixels, cells, largest, step) for pixels, cells in zip(image.shape[1:], grid, strict=True))
    total = sum_of_resamplings(image, rows, columns)
    total += 2 * image  # the image itself, and its zoom of 1
    return total / (len(rows) + 2)


@lru_cache(maxsize=16)
def _zooms(pixels: int, cells: int, largest: float, step: float) -> np.ndarray:
    lines = np.array([zoomed(cells, factor)[:cells] for factor in np.arange(1, largest + step / 2, step)[1:]])
    if pixels == cells:
        return lines
    # The same straight lines, which the rounding to whole cells has put a little off centre.
    in_cells = lines[:, :1] + (lines[:, 1:2] - lines[:, :1]) * centres(pixels, cells)
    return ((in_cells + 0.5) * pixels / cells - 0.5).clip(0, pixels - 1)


@lru_cache(maxsize=256)
def zoomed(length: int, factor: float) -> np.ndarray:
    """The positions that enlarge the middle of a line. There can be a few more than the line has."""
    kept = ceil(length / factor)
    return (length - kept) // 2 + np.linspace(0, kept - 1, round(kept * factor))
