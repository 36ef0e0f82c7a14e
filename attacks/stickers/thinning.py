"""Chooses which positions of a sticker to try, where trying them all would take too long."""

from collections.abc import Callable
from math import ceil, sqrt

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.ascent import input_gradient
from robustsign.attacks.harness import Trial
from robustsign.attacks.target import Scorer

_ROUNDS = 8  # of refinement, which share the half of the budget that the first guesses leave


@torch.enable_grad()
def predicted_margins(trial: Trial, scorer: Scorer, row: int, patch: Tensor, corners: Tensor) -> Tensor:
    """For each corner, the change of the margin that the gradient on the clean image predicts."""
    image = trial.batch.images[[row]].requires_grad_()
    gradient = input_gradient(trial.margin(scorer(image), corners.new_tensor([row])).sum(), image)
    covered = functional.avg_pool2d(gradient * image.detach(), patch.shape[1], 1, divisor_override=1).sum(1)
    return (functional.conv2d(gradient, patch[None])[0] - covered)[0, corners[:, 0], corners[:, 1]]


def coarse_to_fine(
    corners: Tensor, side: int, budget: int, predicted: Tensor | None, score: Callable[[Tensor], Tensor | None]
) -> Tensor:
    """The margin at each corner, infinite where it was not tried. At most `budget` are.

    `score` gives the margins at some corners, or None to end the search. It starts from a lattice and from the
    corners with the lowest `predicted` margins, and then closes in on the best so far.
    """
    margins, tried = corners.new_full((len(corners),), torch.inf, dtype=torch.float32), corners[:, 0] < 0
    on_lattice = budget // (2 if predicted is None else 4)
    spacing = ceil(sqrt(len(corners) / max(1, on_lattice)))
    chosen = ((corners - corners[0]) % spacing == 0).all(1).nonzero()[:on_lattice, 0]
    if predicted is not None:
        chosen = torch.cat([chosen, lowest_apart(corners, predicted, budget // 4, side // 3)]).unique()
    for done in range(_ROUNDS + 1):
        if not len(chosen) or (found := score(corners[chosen])) is None:
            break
        margins[chosen], tried[chosen] = found, True
        step = max(1, round((spacing / 2) ** (1 - done / (_ROUNDS - 2))))
        share = (budget - int(tried.sum())) // max(1, _ROUNDS - done)
        chosen = _untried_around_best(corners, margins, tried, step)[:share]
    return margins


def _untried_around_best(corners: Tensor, margins: Tensor, tried: Tensor, step: int) -> Tensor:
    """Indices of the corners one step from a tried one, those beside the lowest margins first."""
    table = margins.new_full((1, *(corners.amax(0) + 1).tolist()), torch.inf)
    table[0, corners[:, 0], corners[:, 1]] = margins
    around = functional.unfold(functional.pad(table, [step] * 4, value=torch.inf), 3, dilation=step)
    around = around.view(9, *table.shape[1:])[:, corners[:, 0], corners[:, 1]]
    best = around.amin(0).masked_fill(tried, torch.inf)
    return best.argsort(stable=True)[: int((best < torch.inf).sum())]


def lowest_apart(corners: Tensor, values: Tensor, count: int, distance: int) -> Tensor:
    """Indices of the corners with the lowest values, no two within `distance` of each other."""
    ranked = values.argsort(stable=True)
    chosen: list[int] = []
    while len(ranked) and len(chosen) < count:
        chosen.append(int(ranked[0]))
        ranked = ranked[(corners[ranked] - corners[ranked[0]]).abs().amax(1) > distance]
    return corners.new_tensor(chosen)
