"""The β-VAEs, which only weigh the KL or a part of it."""

from math import log, pi

from torch import Tensor

from robustsign.training.encoders.vae import Posterior, Vae


class BetaVaeH(Vae):
    """Higgins et al. (2017)."""

    def penalty(self, posterior: Posterior, kl: Tensor, done: float) -> Tensor:
        return (self.settings.beta or 4) * kl.sum()


class BetaVaeB(Vae):
    """Burgess et al. (2018): the KL is held to a capacity that grows."""

    def penalty(self, posterior: Posterior, kl: Tensor, done: float) -> Tensor:
        capacity = self.settings.capacity * min(1, done / self.settings.kl_ramp)
        return self.settings.capacity_weight * (kl.sum() - capacity).abs()


class BetaTcVae(Vae):
    """Chen et al. (2018): β weighs the total correlation alone."""

    def penalty(self, posterior: Posterior, kl: Tensor, done: float) -> Tensor:
        return kl.sum() + ((self.settings.beta or 6) - 1) * total_correlation(posterior)


def log_normal(values: Tensor, means: Tensor, log_variances: Tensor) -> Tensor:
    return -0.5 * ((values - means).square() / log_variances.exp() + log_variances + log(2 * pi))


def total_correlation(posterior: Posterior) -> Tensor:
    """KL(q(z) ‖ Π q(zⱼ)), with the batch's posteriors as the components of q."""
    densities = log_normal(posterior.codes[:, None], posterior.means, posterior.log_variances)
    joint = densities.sum(2).logsumexp(1) - log(len(densities))
    marginals = (densities.logsumexp(1) - log(len(densities))).sum(1)
    return (joint - marginals).mean()
