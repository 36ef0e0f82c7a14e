"""The Filter-VAE objective: reconstruction + β·KL + ω·swap error."""

from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.data.pairs import draw_pairs
from robustsign.data.training_set import TrainingSet
from robustsign.encoders.controller import BetaController
from robustsign.encoders.filters import kl_between, kl_to_prior, swapped_latents
from robustsign.encoders.networks import DECODERS, Encoder
from robustsign.errors import InputError
from robustsign.settings import EncoderSettings
from robustsign.training import Objective, Review

_SMOOTHING = 0.02  # of the running averages


class FilterVae(Objective):
    """Half of each batch is pairs; the other half trains the plain ControlVAE loss."""

    largest_gradient = 1000.0  # the loss is a sum over pixels
    supervision = "pairs of images (only the head sees class labels)"
    latent_kl: Tensor
    pair_shares: Tensor
    figures: Tensor

    def __init__(self, data: TrainingSet, settings: EncoderSettings, seed: int) -> None:
        super().__init__()
        self.data, self.settings = data, settings
        self.factors = len(data.dataset.factors)
        self.latents = settings.latents or (10 if self.factors else 32)
        self.kl_start = settings.kl_start or 2.5 * self.latents
        self.kl_target = settings.kl_target or (11 if self.factors else 1.5 * self.latents)
        pair_count = max(3, round(settings.pair_share * len(data.train)))
        pairs, changed = draw_pairs(data.dataset, data.train.indices, pair_count, seed)
        self.pairs, self.changed = torch.from_numpy(pairs).to(data.device), torch.from_numpy(changed).to(data.device)
        self.encoder = Encoder(data.side, self.latents).to(data.device)
        total = sum(data.train.images(rows).sum(0, keepdim=True) for rows in data.train.all_rows())
        self.encoder.mean_image += total / len(data.train)
        self.decoder = DECODERS[settings.decoder](self.latents, self.encoder.mean_image)
        self.controller = BetaController(settings.beta_min, settings.integral_gain)
        self.register_buffer("latent_kl", torch.zeros(self.latents))
        self.register_buffer("pair_shares", torch.zeros(pair_count, self.latents))  # of each pair's last divergence
        self.register_buffer("figures", torch.zeros(3))  # β, reconstruction error, swap rate

    def loss(self, done: float) -> Tensor:
        settings, count = self.settings, min(self.settings.batch_size // 4, len(self.pairs))
        chosen = torch.randperm(len(self.pairs), device=self.data.device)[:count]
        rows = torch.cat([self.pairs[chosen].T.flatten(), self.data.train.random_rows(settings.batch_size - 2 * count)])
        a, b = slice(0, count), slice(count, 2 * count)
        images = self.data.train.images(rows)
        means, log_variances = self.encoder.posterior(images)
        codes = means + torch.randn_like(means) * (log_variances / 2).exp()
        kl = kl_to_prior(means, log_variances).mean(0)
        ramp = min(1, done / settings.kl_ramp)
        with torch.no_grad():
            self.latent_kl.lerp_(kl, _SMOOTHING)
            swap = self.swap(chosen, kl_between(means[a], log_variances[a], means[b], log_variances[b]))
            beta = self.controller(self.kl_start + ramp * (self.kl_target - self.kl_start) - kl.sum())
        drawn = self.decoder(
            torch.cat([codes, torch.where(swap, codes[b], codes[a]), torch.where(swap, codes[a], codes[b])])
        )
        targets = functional.adaptive_avg_pool2d(images, drawn.shape[-1]).contiguous()
        errors = (drawn - torch.cat([targets, targets[: 2 * count]])).square().sum((1, 2, 3))
        errors = errors * (images.shape[-1] / drawn.shape[-1]) ** 2  # as if summed over the full image
        reconstruction, swap_error = errors[: len(rows)].mean(), errors[len(rows) :].mean()
        self.figures.lerp_(torch.stack([beta, reconstruction.detach(), swap.any(1).float().mean()]), _SMOOTHING)
        # The code starts wide, where it is easy to learn, and is then squeezed into one latent per factor.
        surplus = ramp * settings.surplus_cost * kl[self.surplus_latents()].sum()
        omega = settings.omega * (min(1, done / settings.swap_ramp) if settings.swap_ramp else 1)
        return reconstruction + beta * (kl.sum() + surplus) + omega * swap_error

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        encoder: dict[str, Any] = {
            "params": self.encoder.parameters(),
            "lr": learning_rate * self.settings.encoder_rate,
        }
        return torch.optim.Adam(
            [encoder, {"params": self.decoder.parameters()}], learning_rate, (0.9, 0.99), fused=True
        )

    def swap(self, pairs: Tensor, divergence: Tensor) -> Tensor:
        relevant = (self.latent_kl >= self.settings.alpha).expand_as(divergence)
        self.pair_shares[pairs] = functional.normalize(divergence * relevant, 1)
        return swapped_latents(relevant, divergence, self.settings.gamma, self.settings.gate)

    def surplus_latents(self) -> Tensor:
        """All but the few latents that between them best explain how the pairs differ.

        The latents of highest KL would not do: two of those often serve the same factor.
        """
        candidates = torch.tensor(
            list(combinations(range(self.latents), self.factors or self.latents)), device=self.data.device
        )
        best = candidates[self.pair_shares.T[candidates].amax(1).sum(1).argmax()]
        return torch.ones_like(self.latent_kl, dtype=torch.bool).index_fill_(0, best, False)

    def review(self) -> Review:
        beta, reconstruction, swap_rate = self.figures.tolist()
        return {"reconstruction": reconstruction, "beta": beta, "swap_rate": swap_rate, "kl": self.latent_kl.tolist()}


class IndexedFilterVae(FilterVae):
    """More supervision: each pair says which factor changed, and that factor owns one latent."""

    supervision = "pairs of images that name the changed factor (only the head sees class labels)"

    def __init__(self, data: TrainingSet, settings: EncoderSettings, seed: int) -> None:
        if not data.dataset.factors:
            raise InputError("filter-vae-indexed needs data with factor labels. Use --method filter-vae for photos.")
        super().__init__(data, settings, seed)

    def swap(self, pairs: Tensor, divergence: Tensor) -> Tensor:
        return ~functional.one_hot(self.changed[pairs], self.latents).bool()

    def surplus_latents(self) -> Tensor:
        return torch.arange(self.latents, device=self.data.device) >= self.factors


METHODS = {"filter-vae": FilterVae, "filter-vae-indexed": IndexedFilterVae}
