"""Pieces that several networks share."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


class Centre(nn.Module):
    """Maps 0..1 to -2..2, and averages blocks of pixels where the image is larger than `side`."""

    def __init__(self, side: int | None = None) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        factor = images.shape[-1] // self.side if self.side else 1
        return (functional.avg_pool2d(images, factor) if factor > 1 else images) * 4 - 2


def conv_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def fold_batch_norms(model: nn.Module) -> None:
    """Merge each frozen batch normalisation into the convolution before it, for faster inference."""
    for block in model.modules():
        if isinstance(block, nn.Sequential):
            for index, (first, second) in enumerate(pairwise(list(block))):
                if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                    block[index], block[index + 1] = nn.utils.fuse_conv_bn_eval(first, second), nn.Identity()
