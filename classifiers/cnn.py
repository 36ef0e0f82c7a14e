"""The plain convolutional network that serves as the control."""

from itertools import pairwise

from torch import nn

from robustsign.classifiers.layers import Centre, Standardise, conv_block, input_layer

WORKING_SIZE = 32


def plain_cnn(classes: int, width: int, normalised: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = [input_layer(WORKING_SIZE, normalised)]
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [conv_block(inputs, outputs), conv_block(outputs, outputs), nn.MaxPool2d(2)]
    features = 4 * width * (WORKING_SIZE // 8) ** 2
    dense = [nn.Flatten(), nn.Dropout(0.3), nn.Linear(features, 8 * width), nn.ReLU(), nn.Linear(8 * width, classes)]
    return nn.Sequential(*layers, *dense)


def strided_cnn(classes: int, width: int, normalised: bool = True) -> nn.Sequential:
    """A network for training on attacks, with smooth activations, and strides in place of pooling."""
    channels = (3, width, 2 * width, 2 * width, 4 * width, 4 * width, 4 * width)
    layers: list[nn.Module] = [(Standardise if normalised else Centre)(WORKING_SIZE)]
    for number, (inputs, outputs) in enumerate(pairwise(channels)):
        layers.append(nn.Sequential(*conv_block(inputs, outputs, stride=1 + number % 2)[:2], nn.SiLU()))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4 * width * (WORKING_SIZE // 8) ** 2, classes))


NETWORKS = {"plain": plain_cnn, "strided": strided_cnn}
