"""The view through rough glass."""

import numpy as np
from numpy.random import Generator

from robustsign.attacks.corruptions.blur import gaussian
from robustsign.attacks.corruptions.grids import Size, cell_size, cells_of
from robustsign.attacks.corruptions.kernels import (
    compiled,
    level,
)
from robustsign.attacks.randomness import ranks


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
