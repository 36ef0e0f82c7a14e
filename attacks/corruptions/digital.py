"""Faults of exposure, geometry and compression."""

from collections.abc import Callable
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample

from robustsign.attacks.corruptions.filters import gaussian_matrix, separable
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.randomness import Generators, draw


def brightness(images: Tensor, rngs: Generators, gain: float) -> Tensor:
    """Raising HSV's value scales the three channels alike; black has no hue and turns grey."""
    value = images.amax(1, keepdim=True)
    return torch.where(value > 0, images * ((value + gain).clamp(max=1) / value), gain)


def contrast(images: Tensor, rngs: Generators, factor: float) -> Tensor:
    return images.mean((2, 3), keepdim=True).lerp(images, factor)


def elastic_transform(images: Tensor, rngs: Generators, amplitude: float, sigma: float, jitter: float) -> Tensor:
    """An affine warp, then a smooth random displacement. All three constants are shares of the side."""
    height, width = images.shape[2:]
    size = images.new_tensor([width, height])
    grid = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1).to(images)
    if jitter:
        side = min(height, width)
        anchors = size // 2 + side // 3 * images.new_tensor([[1, 1], [1, -1], [-1, -1]])
        moved = anchors + jitter * side * draw(rngs, lambda rng: rng.uniform(-1, 1, (3, 2)), images)
        back = torch.linalg.solve(_homogeneous(moved), anchors.expand_as(moved))
        origins = _homogeneous(grid) @ back[:, None]
        images = grid_sample(images, 2 * origins / (size - 1) - 1, padding_mode="reflection", align_corners=True)
    noise = draw(rngs, lambda rng: rng.random((2, height, width), np.float32), images) * 2 - 1
    field = separable(noise, *(gaussian_matrix(n, sigma * n, "reflect", 3) for n in (height, width)))
    origins = grid + amplitude * height * field.permute(0, 2, 3, 1)
    return grid_sample(images, (2 * origins + 1) / size - 1, padding_mode="reflection", align_corners=False)


def _homogeneous(points: Tensor) -> Tensor:
    return torch.nn.functional.pad(points, (0, 1), value=1)


def pixelate(images: Tensor, rngs: Generators, scale: float) -> Tensor:
    def coarsen(image: Image.Image) -> Image.Image:
        small = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        return image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.NEAREST)

    return _with_pillow(images, coarsen)


def jpeg_compression(images: Tensor, rngs: Generators, quality: int) -> Tensor:
    def compress(image: Image.Image) -> Image.Image:
        file = BytesIO()
        image.save(file, "JPEG", quality=quality)
        return Image.open(file, formats=["JPEG"])

    return _with_pillow(images, compress)


def _with_pillow(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    """These two are defined by Pillow's integer arithmetic, and cheap in it."""
    changed = [np.asarray(change(Image.fromarray(image))) for image in to_bytes(images)]
    return to_floats(np.stack(changed), images.device)
