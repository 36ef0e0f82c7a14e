"""Filter-VAE with class labels on its shape latents, trained on disturbed views."""

from math import ceil, log2
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.classifiers.encoders import HardenedEncoder
from robustsign.config.settings import Settings
from robustsign.config.training import EncoderSettings, RobustTrainingSettings, Schedule
from robustsign.data.samples.training_set import TrainingSet
from robustsign.training import disturbed_views
from robustsign.training.encoders.filter_vae import FilterVae
from robustsign.training.encoders.vae import PairedBatch, Posterior
from robustsign.training.loop import Review, accuracy_has_levelled_off
from robustsign.training.muon import Muon, groups_for_muon

_RADIUS = 3  # of the sphere on which the classes' centres lie
_LABEL_WEIGHT = 300  # against a reconstruction error that is summed over pixels
_PULL = 0.03  # towards the class's centre, as a share of that weight
_APPEARANCE_LATENTS = 8  # for data without factors


class HardenedFilterVae(FilterVae):
    """The class has a block of latents, with a centre per class. Every other factor owns one latent.

    One latent would line the classes up, and leave each a small step from its neighbours.
    """

    hardened = True
    spn_clusters = 3  # narrow leaves would put the borders between classes by chance
    owners: Tensor

    @classmethod
    def from_settings(cls, data: TrainingSet, settings: Settings) -> Self:
        schedule = settings.hardening.model_dump(include=set(Schedule.model_fields))
        encoder = settings.encoder.model_copy(update=schedule | {"encoder_rate": 1, "surplus_cost": 0})
        return cls(data, encoder, settings.seed, settings.hardening)

    def __init__(self, data: TrainingSet, settings: EncoderSettings, seed: int, recipe: RobustTrainingSettings) -> None:
        classes = len(data.dataset.class_names)
        factors = data.dataset.factors
        class_factor = [name for name, values in factors.items() if (values == data.dataset.labels).all()][:1]
        others = [name for name in factors if name not in class_factor]
        self.recipe = recipe
        self.block = max(2, ceil(2 * log2(classes)))
        self.names = [f"shape {number + 1}" for number in range(self.block)]
        self.names += others or [f"appearance {number + 1}" for number in range(_APPEARANCE_LATENTS)]
        super().__init__(data, settings, seed)
        pairs = "that name the changed factor" if factors else "of one sign or class"
        self.supervision = f"{disturbed_views.supervision(recipe)}, and pairs of images {pairs}"
        self.trained_views = disturbed_views.trained_views(recipe)
        self.directions = nn.Parameter(torch.randn(classes, self.block))
        owners = [list(factors).index(name) for name in (*class_factor * self.block, *others)]
        self.register_buffer("owners", torch.tensor(owners, dtype=torch.long), persistent=False)

    def latent_count(self) -> int:
        return len(self.names)

    def new_encoder(self) -> HardenedEncoder:
        return HardenedEncoder(self.latents, self.recipe.width, self.recipe.normalise, self.recipe.network)

    def encoder_architecture(self) -> dict[str, Any]:
        network = {"hardened_width": self.recipe.width, "network": self.recipe.network}
        return {"latents": self.latents, **network, "normalised": self.recipe.normalise}

    def centres(self) -> Tensor:
        return _RADIUS * functional.normalize(self.directions)

    def class_scores(self, means: Tensor) -> Tensor:
        """Log likelihoods under unit Gaussians at the centres, up to a constant."""
        return means[:, : self.block] @ self.centres().T

    def views(self, images: Tensor, labels: Tensor, done: float) -> Tensor:
        """The images, disturbed against the encoder as it is now."""
        was_training = self.encoder.training
        self.encoder.eval()
        views = disturbed_views.disturbed(
            lambda x: self.class_scores(self.encoder(x)), images, labels, self.recipe, done
        )
        self.encoder.train(was_training)
        return views

    def loss(self, done: float) -> Tensor:
        """Return the loss. Pairs are encoded disturbed and drawn clean, and single images train the class alone."""
        batch = self.paired_batch()
        labels = self.data.train.labels[batch.rows]
        paired = slice(0, batch.b.stop)
        means, log_variances = self.encoder.posterior(self.views(batch.images, labels, done))
        from_centres = means - functional.pad(self.centres()[labels], (0, self.latents - self.block))
        codes = Posterior.sampled(means[paired], log_variances[paired]).codes
        # The prior of the shape latents lies at the class's centre.
        posterior = Posterior(from_centres[paired], log_variances[paired], codes)
        vae = self.swapping_loss(PairedBatch(batch.pairs, batch.rows[paired], batch.images[paired]), posterior, done)
        pull = _PULL * from_centres[:, : self.block].square().sum(1).mean()
        return vae + _LABEL_WEIGHT * (functional.cross_entropy(self.class_scores(means), labels) + pull)

    def swap(self, pairs: Tensor, divergence: Tensor) -> Tensor:
        if self.factors:
            return ~self.changed[pairs][:, self.owners]
        return (torch.arange(self.latents, device=pairs.device) < self.block).expand_as(divergence)

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        if self.recipe.optimiser != "muon":
            return super().optimiser(learning_rate)
        of_encoder = set(self.encoder.parameters())
        others = {"params": [one for one in self.parameters() if one not in of_encoder], "weight_decay": 0}
        return Muon([*groups_for_muon(self.encoder.parameters()), others], learning_rate, weight_decay=0.05)

    def slow_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": list(self.encoder.parameters()), "weight_decay": 0.05, "decoupled_weight_decay": True}]

    def review(self) -> Review:
        val = self.data.val
        answers = val.surveyed(lambda images: self.class_scores(self.encoder(images))).argmax(1)
        return super().review() | {"validation": (answers == val.labels[val.survey()]).float().mean().item()}

    def has_levelled_off(self, first_half: list[Review], second_half: list[Review]) -> bool:
        return super().has_levelled_off(first_half, second_half) and accuracy_has_levelled_off(first_half, second_half)

    def read_latents(self, means: Tensor, rule: str) -> dict[str, int]:
        return {name: latent for latent, name in enumerate(self.names)}

    @torch.no_grad()
    def head_inputs(self) -> tuple[Tensor, Tensor]:
        """Return codes of disturbed views with their labels, so that the heads learn how far threats move a code."""
        train = self.data.train
        rows = train.survey()[torch.randperm(len(train.survey()))]
        views = (self.views(train.images(part), train.labels[part], 1) for part in rows.split(64))
        return torch.cat([self.encoder(view) for view in views]), train.labels[rows]
