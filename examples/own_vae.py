"""A method and a head of your own.

robustsign train-encoder --method examples/own_vae.py:DipVae --head spn --head examples/own_vae.py:NearestCentre
"""

import torch
from torch import nn

import robustsign


class DenseEncoder(nn.Module):
    def __init__(self, side, latents):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3 * side * side, 128), nn.ELU(), nn.Linear(128, 2 * latents))

    def posterior(self, images):
        """Means and log variances, each N×latents, for N×3×side×side floats in 0..1."""
        means, log_variances = self.layers(images.view(images.shape[0], -1) - 0.5).chunk(2, 1)
        return means, log_variances - 4

    def forward(self, images):
        return self.posterior(images)[0]


class DipVae(robustsign.Vae):
    """DIP-VAE-I (Kumar et al., 2018) pulls the covariance of the means towards the identity."""

    def new_encoder(self):  # leave this out to keep robustsign's encoder
        return DenseEncoder(self.data.side, self.latents)

    def penalty(self, posterior, kl, done):
        """The loss beyond reconstruction. `kl` has a value per latent, and `done` runs from 0 to 1."""
        covariance = posterior.means.T.cov()
        variances = covariance.diagonal()
        return kl.sum() + (covariance - variances.diag()).square().sum() + 10 * (variances - 1).square().sum()


class NearestCentre(nn.Module):
    """Scores each class by the distance to the mean of its codes."""

    def __init__(self, latents, classes):
        super().__init__()
        self.register_buffer("centres", torch.zeros(classes, latents))

    def fit(self, codes, labels):  # leave this out to have the parameters trained by cross-entropy
        for label in labels.unique():
            self.centres[label] = codes[labels == label].mean(0)

    def forward(self, codes):
        return -(codes[:, None] - self.centres).square().sum(2)
