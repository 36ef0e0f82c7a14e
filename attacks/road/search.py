"""The search for an effect's worst parameters. It only queries the model, so it works on a black box."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.checks import Check
from robustsign.attacks.gradients.repair import repaired_surrogates
from robustsign.attacks.pixels import round_to_8_bits
from robustsign.attacks.road.effects import Effect
from robustsign.attacks.target import as_logits, decide
from robustsign.attacks.trial import Trial

GENERATION = 16  # queries for each image at a time
ROUND = 20  # generations between two fresh starts
_BLIND_GENERATIONS = 4
_SATURATED = 80  # a lead that only the logarithm of a probability of zero gives
_FEW_PARAMETERS = 4  # so few that blind draws cover them

CHECKS = (
    Check(
        "enough queries",
        lambda correct, details: not correct and details.get("is_late"),
        "the search still broke {images} in its last quarter, so a higher `effort` would break more",
        tolerant=True,
    ),
    Check(
        "scores guide the search",
        lambda correct, details: correct and details.get("is_blind"),
        "the model's scores never moved, so the search was blind on {images} that it did not break",
        tolerant=True,
        most_survivors_suffice=True,
    ),
)


def drawn(effect: Effect, batch: Batch, parameters: Tensor) -> Tensor:
    """Apply the effect to a batch's images, at 8 bits."""
    return round_to_8_bits(effect(batch.images, parameters, batch.regions, batch.surroundings))


class EffectSearch:
    """Tries the effect's grid, then rounds of an evolution strategy. An image is dropped as soon as it is broken."""

    def __init__(self, trial: Trial, effect: Effect, name: str, queries: int, has_grid: bool = True) -> None:
        """Prepare the search. `queries` is the most that an image gets after the grid."""
        self.trial = trial
        self.effect = effect
        self.name = name
        self.grid = effect.grid(trial.target.size).numpy()[: None if has_grid else 0]
        self.generations = ceil(queries / GENERATION)
        self.spent = 0  # queries for each image that still stands
        self.late = len(self.grid) + 0.75 * self.generations * GENERATION
        self.guides = repaired_surrogates(trial)[0] if trial.standing.any() else []
        every_row = torch.arange(len(trial.standing))
        self.signs = [trial.batch.take(row) for row in every_row.to(trial.standing.device).split(1)]
        self.rngs = trial.generators(every_row, name)
        self.lowest = np.full(len(every_row), np.inf)
        self.highest = np.full(len(every_row), -np.inf)

    @torch.no_grad()
    def run(self) -> Tensor:
        """Search, and return each round's best parameters for the images that still stand: images×rounds×parameters."""
        for start in range(0, len(self.grid), GENERATION):
            if rows := self.trial.survivors().tolist():
                self._leads(rows, np.stack([self.grid[start : start + GENERATION]] * len(rows)))
        rounds = [self._round(min(ROUND, self.generations - start)) for start in range(0, self.generations, ROUND)]
        for row in self.trial.survivors().tolist():
            is_blind = self.lowest[row] == self.highest[row] and self.effect.parameter_count > _FEW_PARAMETERS
            self.trial.note([row], queries=self.spent, is_blind=bool(is_blind))
        return torch.from_numpy(np.stack(rounds, 1)).to(self.trial.batch.images)

    def _round(self, generations: int) -> np.ndarray:
        best = np.zeros((len(self.signs), self.effect.parameter_count))
        best_leads = np.full(len(best), np.inf)
        for generation in range(generations):
            rows = self.trial.survivors().tolist()
            if not rows:
                break
            children = np.stack([next_generation(best[row], generation, self.rngs[row]) for row in rows])
            for row, of_row, leads in zip(rows, children, self._leads(rows, children), strict=True):
                if leads.min() <= best_leads[row]:  # a tie moves on too, so that the search crosses plateaus
                    best[row] = of_row[leads.argmin()]
                    best_leads[row] = leads.min()
        return best

    def _leads(self, rows: Sequence[int], candidates: np.ndarray) -> np.ndarray:
        """Return how far each row's candidates are from the goal. The first that meets it is submitted."""
        trial = self.trial
        count = candidates.shape[1]
        parameters = torch.from_numpy(candidates).to(trial.batch.images)
        images = torch.cat(
            [drawn(self.effect, self.signs[row], of_row) for row, of_row in zip(rows, parameters, strict=True)]
        )
        owners = trial.batch.labels.new_tensor(rows).repeat_interleave(count)
        scores = trial.scores(images, parameters.flatten(0, 1))
        leads = trial.margin(as_logits(scores), owners)
        is_flat = leads > _SATURATED
        if self.guides and is_flat.any():
            hidden = trial.margin(as_logits(self.guides[0](images[is_flat])), owners[is_flat])
            leads[is_flat] = _SATURATED + hidden.to(leads).clamp(min=0)
        self.spent += count
        is_met = trial.goal.is_met(decide(scores), trial.batch.labels[owners]).view(-1, count)
        firsts = (is_met & (is_met.cumsum(1) == 1)).flatten().nonzero()[:, 0]
        details = {"parameters": parameters.flatten(0, 1)[firsts], "queries": self.spent}
        trial.submit(owners[firsts], images[firsts], self.name, is_late=self.spent > self.late, **details)
        found = leads.nan_to_num(torch.inf).view(-1, count).double().cpu().numpy()
        self.lowest[rows] = np.minimum(self.lowest[rows], found.min(1))
        self.highest[rows] = np.maximum(self.highest[rows], found.max(1))
        return found


def next_generation(parent: np.ndarray, generation: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the next candidates.

    The first generations of a round are drawn blind. Later ones move a few of the parent's parameters.
    """
    shape = GENERATION, len(parent)
    if generation < _BLIND_GENERATIONS:
        return rng.uniform(-1.2, 1.2, shape).clip(-1, 1)  # some on the limits, where the worst cases often lie
    steps = rng.normal(size=shape) * np.geomspace(0.05, 1, GENERATION)[:, None]
    ranks = rng.random(shape).argsort(1)
    is_moved = ranks <= rng.integers(max(3, len(parent) // 3), size=(GENERATION, 1))
    return np.where(is_moved, parent + steps, parent).clip(-1, 1)
