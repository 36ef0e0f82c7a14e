"""Random searches over squares, without gradients: one that needs scores, and one that needs only answers."""

from bisect import bisect_left

import torch
from torch import Tensor

from robustsign.attacks.gradients.ascent import PixelBounds
from robustsign.attacks.gradients.submissions import Submissions
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import Generators, draw, draw_uniform
from robustsign.attacks.target import Scorer, as_logits, decide
from robustsign.attacks.trial import Trial

_FIRST_AREA = 0.8  # the share of the image that the first squares cover
_HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # shares of the queries
_NO_STRENGTH_YET = 510  # half of it is any change at all
_LEAST_GAIN = 0.004  # the share by which a new square must lower the strength


@torch.no_grad()
def square(
    trial: Trial, scorer: Scorer, levels: int, queries: int, among: Tensor | bool = True, start: Tensor | None = None
) -> Tensor:
    """Run Square (Andriushchenko et al., 2020). Return the lowest margin reached on each image of the batch.

    `start` says which values of each image go up at first. Without it, upright stripes do.
    """
    rows = trial.survivors(among)
    lowest = torch.full_like(trial.standing, torch.inf, dtype=torch.float32)
    if not len(rows) or not queries:
        return lowest
    bounds = PixelBounds.around(trial, rows, levels)
    low = bounds.low
    high = bounds.high
    stripes, draws = _draw_search(trial.generators(rows, "square"), queries, low)
    best = torch.where(stripes if start is None else start[rows], high, low)
    submissions = Submissions(trial, "square", rows)
    for query in range(queries):
        proposal = _repainted(best, low, high, draws[:, query], query / queries) if query else best
        images = _as_images(proposal)
        lead = trial.margin(as_logits(scorer(images)), rows)
        better = lead <= lowest[rows]  # accepting ties lets the search cross plateaus
        best = torch.where(better[:, None, None, None], proposal, best)
        lowest[rows] = torch.fmin(lead, lowest[rows])
        kept = submissions.add(images, ~(lead > 0), last=query == queries - 1)
        if kept is not None:
            rows, low, high, draws, best = (values[kept] for values in (rows, low, high, draws, best))
        if not len(rows):
            break
    return lowest


@torch.no_grad()
def rays(trial: Trial, levels: int, queries: int, among: Tensor | bool = True, start: Tensor | None = None) -> None:
    """Search on the judge's answers alone, after RayS (Chen and Gu, 2020).

    It holds a sign for each value, and the least strength at which that pattern meets the goal. A repainted square
    is kept if the pattern then works at a lower strength.
    """
    rows = trial.survivors(among)
    if not len(rows) or not queries:
        return
    clean = to_levels(trial.batch.images[rows])
    rngs = trial.generators(rows, "rays")
    stripes, draws = _draw_search(rngs, queries, clean)
    signs = torch.where(stripes if start is None else start[rows], 1.0, -1.0).expand_as(clean)
    dither = draw_uniform(rngs, clean.shape[1:], clean) / 2  # lets a strength lie between two grey levels
    strength = clean.new_full((len(rows), 1, 1, 1), _NO_STRENGTH_YET)
    gain = torch.full_like(strength, 0.5)  # the next to try: a great one on the same pattern, the least on a new one
    submissions = Submissions(trial, "rays", rows)
    for query in range(queries):
        repainted = _repainted(signs, -signs.new_ones(()), signs.new_ones(()), draws[:, query], query / queries)
        proposal = repainted.where(gain <= _LEAST_GAIN, signs)
        lower = (strength * (1 - gain)).clamp(min=levels)
        images = _as_images((clean + proposal * (lower + dither).round()).clamp(0, 255))
        met = trial.goal.is_met(decide(trial.target.judge(images)), trial.batch.labels[rows])
        kept = submissions.add(images, met & (lower.flatten() == levels), last=query == queries - 1)
        met = met[:, None, None, None]
        # Until some pattern has worked, the search wanders.
        signs = proposal.where(met | (strength == _NO_STRENGTH_YET), signs)
        strength = lower.where(met, strength)
        gain = torch.where(met, 2 * gain, gain / 4).clamp(_LEAST_GAIN, 0.5)
        if kept is not None:
            attempts = rows, clean, signs, draws, dither, strength, gain
            rows, clean, signs, draws, dither, strength, gain = (values[kept] for values in attempts)
        if not len(rows):
            break


def _draw_search(rngs: Generators, queries: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Draw each image's upright stripes to start from, and for each query a position and three signs."""
    stripes = draw(rngs, lambda rng: rng.random((3, 1, like.shape[3])), like) < 0.5
    return stripes, draw(rngs, lambda rng: rng.random((queries, 5)), like)


def _repainted(values: Tensor, low: Tensor, high: Tensor, draws: Tensor, done: float) -> Tensor:
    """Set one square of each image to the low or high end in each channel. Squares shrink as the search goes on."""
    height, width = values.shape[2:]
    area = _FIRST_AREA / 2 ** bisect_left(_HALVINGS, done)
    side = min(max(1, round((area * height * width) ** 0.5)), height, width)
    down = _span(draws[:, 0], side, height)
    across = _span(draws[:, 1], side, width)
    colour = torch.where(draws[:, 2:, None, None] < 0.5, high, low)
    return torch.where(down[:, None, :, None] & across[:, None, None, :], colour, values)


def _span(chance: Tensor, side: int, length: int) -> Tensor:
    """Return N×length booleans that mark a run of `side`, placed by a number in 0..1."""
    offset = torch.arange(length, device=chance.device) - (chance[:, None] * (length - side + 1)).floor()
    return (offset >= 0) & (offset < side)


def _as_images(levels: Tensor) -> Tensor:
    return (levels / 255).contiguous(memory_format=torch.channels_last)
