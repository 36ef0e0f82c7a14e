"""Which latents the heads read, and what each one draws."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.pixels import to_bytes
from robustsign.data.sheets import tiled

_TRAVERSAL_STEPS = 12


def choose_latents(means: np.ndarray, relevant: np.ndarray, factors: Mapping[str, np.ndarray]) -> dict[str, int]:
    """One latent per factor, by mutual information; without factors, every relevant latent."""
    from scipy.optimize import linear_sum_assignment

    from robustsign.training.encoders.information import mutual_information

    if not factors:
        read = np.flatnonzero(relevant).tolist() or range(len(relevant))  # all of them, if none is relevant
        return {f"latent {index}": index for index in read}
    information = mutual_information(means, np.stack(list(factors.values()), 1)).T
    # The mean of an irrelevant latent can still echo a factor, faintly: take one only for want of another.
    matched, chosen = linear_sum_assignment(information + relevant, maximize=True)
    return {list(factors)[factor]: int(latent) for factor, latent in zip(matched, chosen, strict=True)}


@torch.no_grad()
def traversals(draw: Callable[[Tensor], Tensor], means: Tensor, latents: Sequence[int]) -> np.ndarray:
    """One row per latent: a typical training image, redrawn as that latent crosses its range."""
    typical = means[(means - means.mean(0)).norm(dim=1).argmin()]
    codes = typical.repeat(len(latents), _TRAVERSAL_STEPS, 1)
    for row, latent in enumerate(latents):
        shares = torch.linspace(0.02, 0.98, _TRAVERSAL_STEPS, device=means.device)
        codes[row, :, latent] = means[:, latent].quantile(shares)
    drawn = to_bytes(draw(codes.flatten(0, 1)))
    return tiled(drawn.reshape(len(latents), _TRAVERSAL_STEPS, *drawn.shape[1:]))
