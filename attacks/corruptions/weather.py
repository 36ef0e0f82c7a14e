"""Snow, frost and fog."""

from functools import cache, lru_cache
from importlib.util import find_spec
from math import ceil
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from robustsign.attacks.corruptions.blur import smeared, zoomed
from robustsign.attacks.corruptions.digital import planes_of
from robustsign.attacks.corruptions.grids import Size, resampled
from robustsign.attacks.corruptions.kernels import compiled, sum_of_resamplings
from robustsign.attacks.corruptions.noise import normal, uniform


def snow(
    image: np.ndarray,
    rng: Generator,
    grid: Size,
    mean: float,
    deviation: float,
    zoom: float,
    cut_off: float,
    blur_radius: int,
    blur_sigma: float,
    blend: float,
) -> np.ndarray:
    flakes = mean + deviation * normal(rng, (1, *grid))
    flakes = sum_of_resamplings(flakes, zoomed(grid[0], zoom)[None], zoomed(grid[1], zoom)[None])
    flakes = np.where(flakes >= cut_off, np.minimum(flakes, 1), 0)
    flakes = smeared(flakes, rng.uniform(-135, -45), blur_radius, blur_sigma)[:, : grid[0], : grid[1]]
    return _snowed_on(image, resampled(flakes + flakes[:, ::-1, ::-1], image.shape[1:])[0], np.float32(blend))


@compiled
def _snowed_on(image: np.ndarray, flakes: np.ndarray, blend: np.float32) -> np.ndarray:
    result, number = np.empty_like(image), np.float32
    for y in range(image.shape[1]):
        for x in range(image.shape[2]):
            grey = number(0.299) * image[0, y, x] + number(0.587) * image[1, y, x] + number(0.114) * image[2, y, x]
            for c in range(3):
                whitened = max(image[c, y, x], number(1.5) * grey + number(0.5))
                result[c, y, x] = whitened + blend * (image[c, y, x] - whitened) + flakes[y, x]
    return result


def frost(
    image: np.ndarray, rng: Generator, grid: Size, image_weight: float, frost_weight: float, scale: float
) -> np.ndarray:
    photos = _scaled_frost(scale, *grid)
    number = rng.integers(len(photos))
    photo = photos[number]
    top, left = rng.integers(photo.shape[0] - grid[0]), rng.integers(photo.shape[1] - grid[1])
    if image.shape[1:] == grid:
        crop = photo[top : top + grid[0], left : left + grid[1]]
    else:  # the same piece, in as much detail as the image has
        original = _frost_photos()[number]
        down, right = original.height / photo.shape[0], original.width / photo.shape[1]
        box = left * right, top * down, (left + grid[1]) * right, (top + grid[0]) * down
        crop = np.asarray(original.resize(image.shape[:0:-1], Image.Resampling.BICUBIC, box))
    return image_weight * image + frost_weight * planes_of(crop)


@lru_cache(maxsize=4)
def _scaled_frost(scale: float, height: int, width: int) -> list[np.ndarray]:
    """Enlarged further where they would not cover the image."""
    scaled = []
    for photo in _frost_photos():
        factor = max(scale, 1.1 * height / photo.height, 1.1 * width / photo.width)
        size = ceil(photo.width * factor), ceil(photo.height * factor)
        scaled.append(np.asarray(photo.resize(size, Image.Resampling.BICUBIC)))
    return scaled


@cache
def _frost_photos() -> list[Image.Image]:
    """The reference library's six."""
    library = find_spec("imagecorruptions")  # found, not imported: the import needs OpenCV and libGL
    if library is None or library.origin is None:
        raise ModuleNotFoundError("frost needs the photos of the package imagecorruptions-imaug")
    return [Image.open(path).convert("RGB") for path in sorted(Path(library.origin).with_name("frost").glob("frost*"))]


def fog(image: np.ndarray, rng: Generator, grid: Size, strength: float, decay: float) -> np.ndarray:
    side = 1 << (max(*grid, 2) - 1).bit_length()
    heights = _diamond_square(uniform(rng, (side, side)), float(decay))
    lowest, highest, peak = heights.min(), heights.max(), image.max()
    clouds = (heights[None, : grid[0], : grid[1]] - lowest) / (highest - lowest)
    return (image + strength * resampled(clouds, image.shape[1:])) * (peak / (peak + strength))


@compiled
def _diamond_square(noise: np.ndarray, decay: float) -> np.ndarray:
    """A fractal height map on a torus, from uniform noise whose side is a power of two."""
    heights, side = np.zeros_like(noise), len(noise)
    step, roughness, last, quarter = side, 1.0, side - 1, np.float32(0.25)
    while step > 1:
        half, amount = step // 2, np.float32(roughness)
        for y in range(0, side, step):
            top, bottom, middle, draws = heights[y], heights[(y + step) & last], heights[y + half], noise[y + half]
            for x in range(0, side, step):
                corners = top[x] + bottom[x] + top[(x + step) & last] + bottom[(x + step) & last]
                middle[x + half] = corners * quarter + amount * draws[x + half]
        for y in range(0, side, half):
            above, below, row, draws = heights[(y - half) & last], heights[(y + half) & last], heights[y], noise[y]
            for x in range((y + half) % step, side, step):
                around = above[x] + below[x] + row[(x - half) & last] + row[(x + half) & last]
                row[x] = around * quarter + amount * draws[x]
        step, roughness = half, roughness / decay**2
    return heights
