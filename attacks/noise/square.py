"""Square (Andriushchenko et al., 2020): a random search that needs scores but no gradients."""

from bisect import bisect_left

import torch
from torch import Tensor

from robustsign.attacks.ascent import Box
from robustsign.attacks.harness import Trial
from robustsign.attacks.randomness import draw
from robustsign.attacks.target import Scorer

_FIRST_AREA = 0.8  # the share of the image that the first squares cover
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # shares of the queries


@torch.no_grad()
def square(trial: Trial, scorer: Scorer, levels: int, queries: int) -> Tensor:
    """Returns the lowest margin reached on each image of the batch."""
    rows, lowest = trial.survivors(), torch.full_like(trial.standing, torch.inf, dtype=torch.float32)
    if not len(rows) or not queries:
        return lowest
    box = Box.around(trial, rows, levels)
    low, high = box.low, box.high
    height, width = low.shape[2:]
    rngs = trial.generators(rows, "square")
    stripes = draw(rngs, lambda rng: rng.random((3, 1, width)), low) < 0.5
    dice = draw(rngs, lambda rng: rng.random((queries, 5)), low)  # a position and three signs
    best = torch.where(stripes, high, low)
    for query in range(queries):
        proposal = best
        if query:
            area = _FIRST_AREA / 2 ** bisect_left(_HALVINGS, query / queries)
            side = min(max(1, round((area * height * width) ** 0.5)), height, width)
            down, across = _span(dice[:, query, 0], side, height), _span(dice[:, query, 1], side, width)
            colour = torch.where(dice[:, query, 2:, None, None] < 0.5, high, low)
            proposal = torch.where(down[:, None, :, None] & across[:, None, None, :], colour, best)
        images = (proposal / 255).contiguous(memory_format=torch.channels_last)
        lead = trial.margin(as_logits(scorer(images)), rows)
        suspect = ~(lead > 0)
        trial.submit(rows[suspect], images[suspect], "square", step=query)
        better = lead <= lowest[rows]  # accepting ties lets the search cross plateaus
        best, lowest[rows] = torch.where(better[:, None, None, None], proposal, best), torch.fmin(lead, lowest[rows])
        standing = trial.standing[rows]
        if not standing.any():
            break
        if not standing.all():
            rows, low, high, dice, best = (t[standing] for t in (rows, low, high, dice, best))
    return lowest


def _span(chance: Tensor, side: int, length: int) -> Tensor:
    offset = torch.arange(length, device=chance.device) - (chance[:, None] * (length - side + 1)).floor()
    return (offset >= 0) & (offset < side)


def as_logits(scores: Tensor) -> Tensor:
    """Take the logarithm of probabilities, whose differences vanish next to 1."""
    probabilities = (scores.amin(1, keepdim=True) >= 0) & ((scores.sum(1, keepdim=True) - 1).abs() < 1e-3)
    return torch.where(probabilities, scores.clamp(min=1e-37).log(), scores)
