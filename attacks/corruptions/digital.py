"""Faults of exposure, geometry and compression."""

from io import BytesIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample

from robustsign.attacks.corruptions.filters import gaussian_matrix, separable
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.randomness import Generators, draw, draw_uniform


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
    noise = draw_uniform(rngs, (2, height, width), images)
    field = separable(noise, *(gaussian_matrix(n, sigma * n, "reflect", 3) for n in (height, width)))
    origins = grid + amplitude * height * field.permute(0, 2, 3, 1)
    return grid_sample(images, (2 * origins + 1) / size - 1, padding_mode="reflection", align_corners=False)


def _homogeneous(points: Tensor) -> Tensor:
    return torch.nn.functional.pad(points, (0, 1), value=1)


def pixelate(images: Tensor, rngs: Generators, scale: float) -> Tensor:
    """Defined by Pillow's integer arithmetic. It resizes one axis at a time, so all images can share a picture."""
    pixels = to_bytes(images)
    for _ in range(2):
        count, rows, length, _ = pixels.shape
        narrow = Image.fromarray(pixels.reshape(-1, length, 3)).resize(
            (max(1, int(length * scale)), count * rows), Image.Resampling.BOX
        )
        pixels = np.asarray(narrow).reshape(count, rows, -1, 3).swapaxes(1, 2)
    small = to_floats(pixels.copy(), images.device).contiguous()
    return separable(small, *map(_nearest_matrix, small.shape[2:], images.shape[2:]))


def _nearest_matrix(length: int, new_length: int) -> np.ndarray:
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.array(identity.resize((length, new_length), Image.Resampling.NEAREST))


def jpeg_compression(images: Tensor, rngs: Generators, quality: int) -> Tensor:
    pixels = to_bytes(images)
    for image in pixels:
        Image.fromarray(image).save(file := BytesIO(), "JPEG", quality=quality)
        image[:] = np.asarray(Image.open(file, formats=["JPEG"]))
    return to_floats(pixels, images.device)
