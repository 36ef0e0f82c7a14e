"""Which latents the heads read, and what each one draws."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from robustsign.attacks.pixels import to_bytes
from robustsign.data.sheets import tiled

_BINS = 20
_TRAVERSAL_STEPS = 12


def choose_latents(means: np.ndarray, relevant: np.ndarray, factors: Mapping[str, np.ndarray]) -> dict[str, int]:
    """One latent per factor, by mutual information; without factors, every relevant latent."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics import mutual_info_score

    if not factors:
        return {f"latent {index}": int(index) for index in np.flatnonzero(relevant | ~relevant.any())}
    binned = [np.digitize(column, np.histogram_bin_edges(column, _BINS)[1:-1]) for column in means.T]
    information = np.array(
        [
            [mutual_info_score(values, column) / mutual_info_score(values, values) for column in binned]
            for values in factors.values()
        ]
    )
    # The mean of an irrelevant latent can still echo a factor, faintly: take one only for want of another.
    _, chosen = linear_sum_assignment(information + relevant, maximize=True)
    return dict(zip(factors, chosen.tolist(), strict=True))


@torch.no_grad()
def traversals(decoder: nn.Module, means: Tensor, latents: Sequence[int]) -> np.ndarray:
    """One row per latent: a typical training image, redrawn as that latent crosses its range."""
    typical = means[(means - means.mean(0)).norm(dim=1).argmin()]
    codes = typical.repeat(len(latents), _TRAVERSAL_STEPS, 1)
    for row, latent in enumerate(latents):
        shares = torch.linspace(0.02, 0.98, _TRAVERSAL_STEPS, device=means.device)
        codes[row, :, latent] = means[:, latent].quantile(shares)
    drawn = to_bytes(decoder(codes.flatten(0, 1)))
    return tiled(drawn.reshape(len(latents), _TRAVERSAL_STEPS, *drawn.shape[1:]))
