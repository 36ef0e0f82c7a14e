"""The pairs of training images that are Filter-VAE's only supervision."""

from collections import defaultdict
from itertools import cycle

import numpy as np

from robustsign.data.dataset import NO_GROUP, Dataset
from robustsign.errors import InputError


def draw_pairs(dataset: Dataset, indices: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """count×2 positions in `indices`, and for each pair the factor that differs.

    Without factors, a pair is two frames of one physical sign, or else two images of one class.
    """
    if dataset.factors:
        factors = np.stack([values[indices] for values in dataset.factors.values()], 1)
        pools = [_alike(np.delete(factors, changed, 1)) for changed in range(factors.shape[1])]
    else:
        groups = dataset.groups[indices]
        tracks = [pool for pool in _alike(groups[:, None]) if groups[pool[0]] != NO_GROUP]
        pools = [tracks or _alike(dataset.labels[indices, None])]
    if not all(pools):
        raise InputError(f"The training images of {dataset.source} hold no two that could form a pair.")
    rng = np.random.default_rng(seed)
    # Going round the pools spreads few pairs over all signs.
    turns = [cycle([pool[index] for index in rng.permutation(len(pool))]) for pool in pools]
    changed = np.arange(count) % len(pools)
    return np.array([rng.choice(next(turns[factor]), 2, replace=False) for factor in changed]), changed


def _alike(keys: np.ndarray) -> list[list[int]]:
    """The sets of two or more rows that are equal."""
    rows = defaultdict(list)
    for row, key in enumerate(keys.tolist()):
        rows[tuple(key)].append(row)
    return [members for members in rows.values() if len(members) > 1]
