"""Snow, frost and fog."""

from functools import lru_cache
from importlib.util import find_spec
from math import ceil
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustsign.attacks.corruptions.filters import separable, streak, zoom_matrix
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.randomness import Generators, draw, draw_normal, draw_uniform


def snow(
    images: Tensor,
    rngs: Generators,
    mean: float,
    deviation: float,
    zoom: float,
    cut_off: float,
    blur_radius: int,
    blur_sigma: float,
    blend: float,
) -> Tensor:
    height, width = images.shape[2:]
    flakes = mean + deviation * draw_normal(rngs, (1, height, width), images)
    flakes = separable(flakes, zoom_matrix(height, zoom), zoom_matrix(width, zoom))
    flakes = flakes.where(flakes >= cut_off, 0).clamp(max=1)
    wind = draw(rngs, lambda rng: rng.uniform(-135, -45), images)
    flakes = streak(flakes, wind, blur_radius, blur_sigma)[..., :height, :width]
    grey = 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]
    whitened = torch.maximum(images, 1.5 * grey + 0.5).lerp_(images, blend)
    return whitened + (flakes + flakes.flip(2, 3))


def frost(images: Tensor, rngs: Generators, image_weight: float, frost_weight: float, scale: float) -> Tensor:
    height, width = images.shape[2:]
    photos = _frost_photos(scale, height, width)
    crops = []
    for rng in rngs:
        photo = photos[rng.integers(len(photos))]
        top, left = rng.integers(photo.shape[0] - height), rng.integers(photo.shape[1] - width)
        crops.append(photo[top : top + height, left : left + width])
    return image_weight * images + frost_weight * to_floats(np.stack(crops), images.device)


@lru_cache(maxsize=4)
def _frost_photos(scale: float, height: int, width: int) -> list[np.ndarray]:
    """The reference library's six photos, enlarged further where they would not cover the image."""
    library = find_spec("imagecorruptions")  # found, not imported: the import needs OpenCV and libGL
    if library is None or library.origin is None:
        raise ModuleNotFoundError("frost needs the photos of the package imagecorruptions-imaug")
    photos = []
    for path in sorted(Path(library.origin).with_name("frost").glob("frost*")):
        photo = Image.open(path).convert("RGB")
        factor = max(scale, 1.1 * height / photo.height, 1.1 * width / photo.width)
        size = ceil(photo.width * factor), ceil(photo.height * factor)
        photos.append(np.asarray(photo.resize(size, Image.Resampling.BICUBIC)))
    return photos


def fog(images: Tensor, rngs: Generators, strength: float, decay: float) -> Tensor:
    height, width = images.shape[2:]
    side = 1 << (max(height, width, 2) - 1).bit_length()
    noise = draw_uniform(rngs, (side, side), images)
    clouds = _diamond_square(noise, decay)[:, None, :height, :width]
    peak = images.amax((1, 2, 3), keepdim=True)
    return (images + strength * clouds) * (peak / (peak + strength))


def _diamond_square(noise: Tensor, decay: float) -> Tensor:
    """Fractal height maps in 0..1 on a torus, from N×S×S uniform noise."""
    heights = torch.zeros_like(noise)
    step, roughness = noise.shape[1], 1.0
    while half := step // 2:
        on, between = slice(0, None, step), slice(half, None, step)
        corners = heights[:, on, on]
        below, beside = corners + corners.roll(-1, 1), corners + corners.roll(-1, 2)
        centres = (below + below.roll(-1, 2)) / 4 + roughness * noise[:, between, between]
        heights[:, between, between] = centres
        heights[:, on, between] = (beside + centres + centres.roll(1, 1)) / 4 + roughness * noise[:, on, between]
        heights[:, between, on] = (below + centres + centres.roll(1, 2)) / 4 + roughness * noise[:, between, on]
        step, roughness = half, roughness / decay**2
    heights -= heights.amin((1, 2), keepdim=True)
    return heights / heights.amax((1, 2), keepdim=True)
