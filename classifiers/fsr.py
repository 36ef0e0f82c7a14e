"""Feature Separation and Recalibration (Kim et al., 2023) after ResNet-18's last stage."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.classifiers.cnn import WORKING_SIZE
from robustsign.classifiers.layers import conv_block, input_layer

_TEMPERATURE = 0.1


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(conv_block(inputs, outputs, stride=stride), conv_block(outputs, outputs)[:2])
        self.shortcut = conv_block(inputs, outputs, 1, stride)[:2] if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(self.branch(features) + self.shortcut(features))


def resnet18_stages(width: int, normalised: bool = False) -> nn.Sequential:
    """ResNet-18 with the CIFAR stem, without its classifier. The published width is 64."""
    layers: list[nn.Module] = [input_layer(WORKING_SIZE, normalised), conv_block(3, width)]
    inputs = width
    for stage in range(4):
        outputs = width * 2**stage
        layers += [Residual(inputs, outputs, 2 if stage else 1), Residual(outputs, outputs, 1)]
        inputs = outputs
    return nn.Sequential(*layers)


def _bottleneck(channels: int, width: int) -> nn.Sequential:
    last = nn.Conv2d(width, channels, 3, padding=1, bias=False)
    return nn.Sequential(conv_block(channels, width), conv_block(width, width), last)


class Fsr(nn.Module):
    def __init__(self, classes: int, width: int, normalised: bool = False) -> None:
        super().__init__()
        self.stages = resnet18_stages(width, normalised)
        self.separator = _bottleneck(8 * width, width)
        self.recalibrator = _bottleneck(8 * width, width)
        self.classifier = nn.Linear(8 * width, classes)
        self.auxiliary = nn.Linear(8 * width, classes)

    def separate(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The robust, non-robust and recalibrated features, each pooled."""
        features = self.stages(images)
        robustness = self.separator(features)
        if self.training:  # the difference of two Gumbel variables is logistic
            robustness = robustness + torch.rand_like(robustness).logit(1e-6)
        mask = torch.sigmoid(robustness / _TEMPERATURE)
        non_robust = (1 - mask) * features
        recalibrated = non_robust + (1 - mask) * self.recalibrator(non_robust)
        return (mask * features).mean((2, 3)), non_robust.mean((2, 3)), recalibrated.mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        robust, _, recalibrated = self.separate(images)
        return self.classifier(robust + recalibrated)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        robust, non_robust, recalibrated = self.separate(images)
        scores = self.classifier(robust + recalibrated)
        top_wrong = scores.detach().scatter(1, labels[:, None], -torch.inf).argmax(1)
        return (
            functional.cross_entropy(scores, labels)
            + functional.cross_entropy(self.auxiliary(robust), labels)
            + functional.cross_entropy(self.auxiliary(non_robust), top_wrong)
            + functional.cross_entropy(self.auxiliary(recalibrated), labels)
        )
