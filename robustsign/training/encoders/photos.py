"""Filter-VAE under the `steady` recipe, on data without factors: photos and streets."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.classifiers.cnn import WORKING_SIZE
from robustsign.classifiers.encoders import DECODERS, HardenedEncoder
from robustsign.classifiers.layers import Normalise
from robustsign.config.training import EncoderSettings
from robustsign.data.samples.training_set import TrainingSet
from robustsign.models.exposure import RECROPS
from robustsign.training.encoders.filter_vae import FilterVae
from robustsign.training.encoders.vae import PairedBatch, Posterior
from robustsign.training.perturbations import recropped

_WIDTH = 16
_MATCHING_WEIGHT = 100  # against a reconstruction error that is summed over pixels
_TEMPERATURE = 4  # of the squared distances between codes
_DRAWN_RANGE = 5  # the deviations of a normalised image that fit between black and white


class PhotoFilterVae(FilterVae):
    """Light dominates a photo's pixels, so this one sees and draws normalised images.

    Its pairs are any two images of one class. Each must also find its partner's code among those of the batch.
    """

    supervision = "pairs of recropped images of one class, which is as much as class labels tell"
    trained_views = RECROPS
    spn_clusters = 1

    def __init__(self, data: TrainingSet, settings: EncoderSettings, seed: int) -> None:
        super().__init__(data, settings.model_copy(update={"encoder_rate": 1}), seed)
        self.normalise = Normalise(WORKING_SIZE)
        self.by_class = data.train.labels.argsort(stable=True)
        self.class_sizes = data.train.labels.bincount()

    def new_encoder(self) -> nn.Module:
        return HardenedEncoder(self.latents, _WIDTH, self.settings.normalise)

    def new_decoder(self) -> nn.Module:
        return DECODERS[self.settings.decoder](self.latents, torch.full((1, 3, WORKING_SIZE, WORKING_SIZE), 0.5))

    def encoder_architecture(self) -> dict[str, Any]:
        return {"latents": self.latents, "hardened_width": _WIDTH, "normalised": self.settings.normalise}

    def paired_batch(self) -> PairedBatch:
        """Return a batch that is all pairs, each of one class."""
        train = self.data.train
        first = train.random_rows(self.settings.batch_size // 2)
        sizes = self.class_sizes[train.labels[first]]
        ends = self.class_sizes.cumsum(0)[train.labels[first]]
        second = self.by_class[ends - 1 - torch.randint_like(first, 2**31) % sizes]
        rows = torch.cat([first, second])
        return PairedBatch(first % len(self.pairs), rows, recropped(train.images(rows)))

    def errors(self, drawn: Tensor, images: Tensor) -> Tensor:
        return super().errors(drawn, (self.normalise(images) / _DRAWN_RANGE + 0.5).clamp(0, 1))

    def loss(self, done: float) -> Tensor:
        batch = self.paired_batch()
        posterior = Posterior.sampled(*self.encoder.posterior(batch.images))
        nearness = -(posterior.means[:, None] - posterior.means).square().sum(2) / _TEMPERATURE
        partners = torch.arange(len(nearness), device=nearness.device).roll(len(batch.pairs))
        matching = functional.cross_entropy(nearness.fill_diagonal_(-torch.inf), partners)
        return self.swapping_loss(batch, posterior, done) + _MATCHING_WEIGHT * matching
