"""Filter-VAE under the `steady` recipe: a normalised input, a code that stays wide, and latents with flat steps."""

from math import ceil
from typing import Any

import torch
from torch import Tensor

from robustsign.classifiers.encoders import SteppedEncoder
from robustsign.config.settings import Settings
from robustsign.config.training import EncoderSettings
from robustsign.core.errors import InputError
from robustsign.data.samples.training_set import TrainingSet
from robustsign.training.encoders import steps
from robustsign.training.encoders.filter_vae import FilterVae
from robustsign.training.encoders.photos import PhotoFilterVae
from robustsign.training.encoders.vae import Vae

_MOST_PAIRS = 2000  # from which the factors' directions are found


class WideFilterVae(FilterVae):
    """No latent is priced out, so a factor spreads over several. The heads read all that are relevant."""

    spn_clusters = 3

    @classmethod
    def from_settings(cls, data: TrainingSet, settings: Settings) -> Vae:
        if not data.dataset.factors:
            return PhotoFilterVae(data, settings.encoder, settings.seed)
        # A wide code needs half the steps of a squeezed one, which leaves the rest for another attempt.
        changes = {"surplus_cost": 0, "steps": ceil(settings.encoder.steps / 2)}
        return cls(data, settings.encoder.model_copy(update=changes), settings.seed)

    def __init__(self, data: TrainingSet, settings: EncoderSettings, seed: int) -> None:
        if settings.pair_changes != "one":
            raise InputError("This recipe needs pairs that differ in one factor. Set encoder.pair_changes = 'one'.")
        super().__init__(data, settings, seed)
        self.most_attempts = settings.attempts
        self.most_doubt = settings.most_doubt

    def stepped_latents(self) -> int:
        return self.latents

    def new_encoder(self) -> SteppedEncoder:
        encoder = SteppedEncoder(self.latents, self.stepped_latents(), self.settings.levels, self.settings.normalise)
        encoder.to(self.data.device)
        encoder.mean_image += self.data.train.surveyed(encoder.normalise).mean(0)
        return encoder

    def encoder_architecture(self) -> dict[str, Any]:
        steps = {"stepped_latents": self.stepped_latents(), "levels": self.settings.levels}
        return {"latents": self.latents, **steps, "normalised": self.settings.normalise}

    def levels(self, features: Tensor, changes: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """Each latent's levels, and for each image's features the level that each latent should take.

        `changes` are the differences of the pairs' features, and `kinds` is from `steps.pair_kinds`.
        """
        means = self.encoder.output(features)[:, : self.latents].detach()
        low, high = means.aminmax(dim=0)
        levels = low[:, None].lerp(high[:, None], torch.linspace(0, 1, self.settings.levels, device=means.device))
        return levels, (means[..., None] - levels).abs().argmin(2)

    def finish(self) -> None:
        with torch.no_grad():
            first, second = (self.encoder.features(self.data.train.images(rows)) for rows in self.pairs[:_MOST_PAIRS].T)
            used = self.latent_kl >= self.latent_kl.max().clamp(max=self.settings.alpha)
            code_changes = (first - second) @ self.encoder.output.weight[: self.latents][used].T
        kinds = steps.pair_kinds(code_changes.cpu(), self.factors)
        self.doubt = 1 - kinds.amax(0).mean().item()  # in an entangled code, many pairs fit two kinds
        features = self.data.train.surveyed(self.encoder.features)
        levels, chosen = self.levels(features, first - second, kinds)
        self.encoder.levels.copy_(levels)
        steps.fit_votes(self.encoder.votes, features, chosen.to(features.device))

    def read_latents(self, means: Tensor, rule: str) -> dict[str, int]:
        return super().read_latents(means, "relevant")


class SteadyFilterVae(WideFilterVae):
    """The wide code is joined into one latent per factor after training, not squeezed into it during training."""

    def stepped_latents(self) -> int:
        return self.factors

    def levels(self, features: Tensor, changes: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
        blocks = (features.cpu() @ steps.own_directions(changes.cpu(), of_kind) for of_kind in kinds)
        levels, chosen = zip(*(steps.levels_along(block, self.settings.levels) for block in blocks), strict=True)
        return torch.stack(levels), torch.stack(chosen, 1)

    def relevant_latents(self) -> Tensor:
        return torch.ones(self.factors, dtype=torch.bool)

    def read_latents(self, means: Tensor, rule: str) -> dict[str, int]:
        return Vae.read_latents(self, means, rule)

    def draw(self, codes: Tensor) -> Tensor:
        """Draw the training image whose code is nearest to each, as the decoder knows the wide code only."""
        train = self.data.train
        nearest = train.survey()[torch.cdist(codes, train.surveyed(self.encoder)).argmin(1)]
        return self.decoder(self.encoder.posterior(train.images(nearest))[0])
