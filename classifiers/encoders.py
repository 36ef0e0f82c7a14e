"""Encoders and decoders."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from robustsign.classifiers.cnn import NETWORKS, WORKING_SIZE
from robustsign.classifiers.grading import graded_scores
from robustsign.classifiers.layers import input_layer

_GATED_SIDE = 32
_SHARPNESS = 8  # of a stepped latent's vote
_SLOPED_SHARPNESS = 0.5  # of the same vote, in the smooth copy for attacks


class Encoder(nn.Module):
    """Table 6 of the Filter-VAE paper. At 32 px it has one convolution fewer."""

    mean_image: Tensor

    def __init__(self, side: int, latents: int) -> None:
        super().__init__()
        self.register_buffer("mean_image", torch.zeros(1, 3, side, side))
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((3, 32, 32, 64, 64) if side == 64 else (3, 32, 64, 64)):
            layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.ReLU(inplace=True)]
        # The table's fifth convolution covers its whole 4×4 input, which makes it a dense layer.
        layers += [nn.Flatten(), nn.Linear(64 * 4 * 4, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
        for layer in layers:
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.layers = nn.Sequential(*layers)
        self.output = nn.Linear(256, 2 * latents)
        # Posteriors start narrow, so that every latent carries a signal. Wide ones drown it, and are never used.
        self.output.weight.data[latents:] *= 0.1
        self.output.bias.data[latents:] -= 5

    def features(self, images: Tensor) -> Tensor:
        """The last hidden layer."""
        return self.layers(3 * (images - self.mean_image))

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Means and log variances, each N×latents."""
        means, log_variances = self.output(self.features(images)).chunk(2, 1)
        return means, log_variances

    def forward(self, images: Tensor) -> Tensor:
        return self.posterior(images)[0]


class SteppedEncoder(Encoder):
    """The encoder at 32 px, behind an input layer. It trains through `posterior`, and is then read in steps.

    Each latent that `forward` gives has a set of levels, and takes the one that the features vote for.
    """

    levels: Tensor

    def __init__(self, latents: int, stepped_latents: int, levels: int, normalised: bool = True) -> None:
        super().__init__(WORKING_SIZE, latents)
        self.normalise = input_layer(WORKING_SIZE, normalised)
        self.votes = nn.Linear(self.output.in_features, stepped_latents * levels)
        nn.init.zeros_(self.votes.weight)
        self.register_buffer("levels", torch.zeros(stepped_latents, levels))

    def features(self, images: Tensor) -> Tensor:
        return self.layers(self.normalise(images) - self.mean_image)

    def forward(self, images: Tensor, sharpness: float = _SHARPNESS) -> Tensor:
        return self._latents(self.features(images), sharpness)

    def graded(self, head: nn.Module, images: Tensor) -> Tensor:
        """The head's answers, by scores that follow the smoothed steps."""
        features = self.features(images)
        stepped = self._latents(features, _SHARPNESS)
        sloped = self._latents(features, _SLOPED_SHARPNESS)
        return graded_scores(head(stepped), head(sloped))

    def _latents(self, features: Tensor, sharpness: float) -> Tensor:
        # Not unflatten, whose export to ONNX fixes the batch size.
        votes = self.votes(features).view(-1, *self.levels.shape)
        return ((sharpness * votes).softmax(2) * self.levels).sum(2)


class Sloped(nn.Module):
    """A stepped encoder with its steps smoothed out. Flat steps would hide its gradients from an attack."""

    def __init__(self, encoder: SteppedEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images, sharpness=_SLOPED_SHARPNESS)


class HardenedEncoder(nn.Module):
    """The network of `cnn-hardened`, so that the two differ in their latents alone."""

    def __init__(self, latents: int, width: int, normalised: bool = True, network: str = "plain") -> None:
        super().__init__()
        self.layers = NETWORKS[network](2 * latents, width, normalised)

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        means, log_variances = self.layers(images).chunk(2, 1)
        return means, log_variances / 10 - 4  # narrow at first, as in `Encoder`

    def forward(self, images: Tensor) -> Tensor:
        return self.posterior(images)[0]


def gated_decoder(latents: int, mean_image: Tensor) -> nn.Module:
    """Dense layers that multiply their units in pairs, and draw at 32 px.

    A picture is a product of factors (this shape, in that colour, at that angle), which gates learn
    in a fraction of the steps, and of the time per step, that transposed convolutions need.
    """
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((latents, 256, 256, 128)):
        layers += [nn.Linear(inputs, 2 * outputs), nn.GLU()]
    pixels = nn.Linear(128, 3 * _GATED_SIDE**2)
    pixels.bias.data = nn.functional.adaptive_avg_pool2d(mean_image.cpu(), _GATED_SIDE).flatten().logit(0.01)
    return nn.Sequential(*layers, pixels, nn.Sigmoid(), nn.Unflatten(1, (3, _GATED_SIDE, _GATED_SIDE)))


def convolutional_decoder(latents: int, mean_image: Tensor) -> nn.Module:
    """Table 6 of the paper."""
    layers: list[nn.Module] = [nn.Linear(latents, 256), nn.ReLU(), nn.Unflatten(1, (256, 1, 1))]
    layers.append(nn.ConvTranspose2d(256, 64, 4))
    for inputs, outputs in pairwise((64, 64, 32, 32, 3) if mean_image.shape[-1] == 64 else (64, 64, 32, 3)):
        layers += [nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Sigmoid())


DECODERS = {"gated": gated_decoder, "convolutional": convolutional_decoder}
