"""Pieces that several networks share."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_FLOOR = 0.02


class Centre(nn.Module):
    """Maps 0..1 to -2..2, and averages blocks of pixels where the image is larger than `side`."""

    def __init__(self, side: int | None = None) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        return (pooled(images, self.side) if self.side else images) * 4 - 2


def pooled(images: Tensor, side: int) -> Tensor:
    factor = images.shape[-1] // side
    return functional.avg_pool2d(images, factor) if factor > 1 else images


class Normalise(nn.Module):
    """Keeps each pixel's difference from its surroundings, at one spread per image, whatever the light and haze."""

    blur: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        self.centre = Centre(side)
        # As a matrix, which is several times faster than pooling: the mean of the pixels up to four away.
        near = ((torch.arange(side)[:, None] - torch.arange(side)).abs() <= side // 8).float()
        self.register_buffer("blur", near / near.sum(1, keepdim=True), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = self.centre(images).contiguous()
        detail = images - self.blur @ images @ self.blur.T
        # The floor keeps a nearly blank image from being blown up into noise.
        scaled = detail * (detail.square().mean((1, 2, 3), keepdim=True) + _FLOOR**2).rsqrt()
        return scaled.contiguous(memory_format=torch.channels_last)


class Standardise(nn.Module):
    """Gives every image one mean and one spread. Unlike `Normalise` it keeps broad shapes, which noise harms least."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.centre = Centre(side)

    def forward(self, images: Tensor) -> Tensor:
        images = self.centre(images)
        centred = images - images.mean((2, 3), keepdim=True)
        return centred * (centred.square().mean((1, 2, 3), keepdim=True) + (2 * _FLOOR) ** 2).rsqrt()


def input_layer(side: int, normalised: bool) -> nn.Module:
    return Normalise(side) if normalised else Centre(side)


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def fold_batch_norms(model: nn.Module) -> None:
    """Merge each frozen batch normalisation into the convolution before it, for faster inference."""
    for block in model.modules():
        if isinstance(block, nn.Sequential):
            for index, (first, second) in enumerate(pairwise(list(block))):
                if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                    block[index] = nn.utils.fuse_conv_bn_eval(first, second)
                    block[index + 1] = nn.Identity()
