"""Attacks that may change every pixel by a few grey levels: the paper's PGD, and the cascade."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_

import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import LinfBudget
from robustsign.attacks.checks import Check
from robustsign.attacks.gradients import ascent
from robustsign.attacks.gradients.ascent import Ascent, PixelBounds
from robustsign.attacks.gradients.differences import note_wrong_gradients
from robustsign.attacks.gradients.repair import Repaired, repaired_surrogates, through_rounding
from robustsign.attacks.noise.polish import polish
from robustsign.attacks.noise.square import rays, square
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial

_NEAR_MISS = 0.3  # the share of its clean margin under which an image gets the longer attacks
_MOST_TARGETS = 9
_CLEARLY_CLOSER = 0.97
_CLEARLY_FURTHER = 1.1
_MOMENTUM = 0.5

_UNBOUNDED = Check(
    "unbounded attack reaches zero",
    lambda _, details: details.get("survives_unbounded"),
    "the attack failed on {images} even with no limit on the change",
)
PGD_CHECKS = (
    Check(
        "enough steps",
        lambda _, details: details.get("late"),
        "more steps were still helping: {images} fell in the second half of the attack",
        tolerant=True,
    ),
    _UNBOUNDED,
)
CASCADE_CHECKS = (
    Check(
        "gradient-free search no stronger",
        lambda _, details: details.get("attack") in ("square", "rays") and "tried_gradients" in details,
        "a search without gradients broke {images} that the gradient attacks missed",
        needs="tried_gradients",
        tolerant=True,
    ),
    Check(
        "gradients lead the right way",
        lambda _, details: details.get("search_came_closer"),
        "the gradients mislead: a search without them came closer to breaking {images}",
        needs="search_came_closer",
        tolerant=True,
    ),
    Check(
        "steps lower the margin",
        lambda correct, details: correct and details.get("went_uphill"),
        "the gradients mislead: following them made the model surer of {images}",
        needs="went_uphill",
        tolerant=True,
        most_survivors_suffice=True,
    ),
    Check(
        "the attacker's copy answers as the model",
        lambda correct, details: correct and details.get("only_copy_fooled"),
        "the attack fooled its own copy of the model, but not the model, on {images}",
        needs="only_copy_fooled",
        tolerant=True,
    ),
    Check(
        "transfer no stronger",
        lambda _, details: details.get("attack") == "transfer" and "tried_gradients" in details,
        "examples made for another model broke {images} that the gradient attacks missed",
        needs="tried_transfer",
        tolerant=True,
    ),
    Check(
        "enough steps",
        lambda _, details: details.get("late_in_cascade"),
        "more steps were still helping: {images} fell only to the longest attack",
        needs="tried_gradients",
        tolerant=True,
    ),
    _UNBOUNDED,
)


@dataclass(frozen=True)
class Effort:
    """How hard the cascade searches. Each stage takes a multiple of `steps` or `queries`."""

    steps: int = 20
    targets: int = 3  # rival classes that are aimed at, one after the other
    restarts: int = 1
    queries: int = 150
    blind_queries: int = 4500  # for an image without a gradient to trust


@dataclass(frozen=True)
class _Reach:
    """What the gradient attacks on one surrogate achieved, for each image of the batch."""

    lowest_margin: Tensor
    had_gradient: Tensor
    went_uphill: Tensor  # whether steps down the margin's gradient ended above the clean margin


def pgd(trial: Trial, levels: int, steps: int = 40) -> None:
    """Run PGD (Madry et al., 2018) as the Filter-VAE paper runs it, with no repair but a gradient through rounding."""
    rows = trial.survivors()
    scorer = through_rounding(trial)
    attack = Ascent("pgd", ascent.cross_entropy, [levels / 4] * steps)
    progress = attack.run(trial, scorer, PixelBounds.around(trial, rows, levels, "pgd"))
    trial.note(rows[~progress.had_gradient], no_gradient=True)
    note_wrong_gradients(trial, [scorer, *trial.target.surrogates[1:]])
    late = [row for row in rows.tolist() if trial.details(row).get("step", 0) > steps / 2]
    trial.note(late, late=True)


def worst_case(trial: Trial, levels: int, effort: Effort, helpers: Sequence[Scorer] = ()) -> None:
    """Run a cascade of attacks, cheapest first, each on the survivors only.

    `helpers` are other models, whose adversarial examples are tried on the target.
    """
    if not len(trial.survivors()):
        return
    surrogates, repairs = repaired_surrogates(trial)
    if repairs:
        trial.note(trial.survivors(), repairs=repairs)
    progress = [_gradient_attacks(trial, surrogate, levels, effort) for surrogate in surrogates]
    has_gradient = reduce(or_, (each.had_gradient for each in progress), torch.zeros_like(trial.standing))
    trial.note(trial.survivors(~has_gradient), no_gradient=True)
    trial.note(has_gradient.nonzero()[:, 0], tried_gradients=True)
    note_wrong_gradients(trial, surrogates)
    trial.note(trial.survivors(reduce(and_, (each.went_uphill for each in progress), has_gradient)), went_uphill=True)
    start = _transferred(trial, levels, effort, helpers)
    blind = trial.noted("no_gradient") | trial.noted("wrong_gradient") | trial.noted("went_uphill")
    if surrogates and trial.target.faithful:
        margins = torch.stack([each.lowest_margin for each in progress])
        trial.note(trial.survivors(margins.amax(0) < 0), only_copy_fooled=True)
        # A repaired surrogate gives the judge's own scores from before they saturate.
        reached = square(trial, surrogates[0], levels, effort.queries, has_gradient)
        # A blind search that gets closer than the gradient shows the gradient to mislead, even if it breaks nothing.
        closer = reached < _CLEARLY_CLOSER * margins.amin(0)
        for row in trial.survivors(has_gradient)[:, None]:
            trial.note(row, search_came_closer=bool(closer[row]))
    else:
        square(trial, trial.target.judge, levels, effort.queries, ~blind)
    _search_blindly(trial, levels, effort.blind_queries, blind, start)


def by_queries(trial: Trial, levels: int, effort: Effort, helpers: Sequence[Scorer] = ()) -> None:
    """Search by the model's scores or answers alone, from what fools the `helpers`."""
    start = _transferred(trial, levels, effort, helpers)
    _search_blindly(trial, levels, effort.blind_queries, trial.standing, start)


def _transferred(trial: Trial, levels: int, effort: Effort, helpers: Sequence[Scorer]) -> Tensor | None:
    """Try what fools each helper. Return which values the last one's example raises, if there is a helper."""
    raised = None
    for helper in helpers:
        rows = trial.survivors()
        trial.note(rows, tried_transfer=True)
        steps = ascent.decaying(levels / 2, levels / 8, effort.steps)
        transfer = Ascent("transfer", ascent.log_odds, steps, 0.9, judge_every_step=True)
        reached = transfer.run(trial, helper, PixelBounds.around(trial, rows, levels)).last_point
        clean = to_levels(trial.batch.images)
        raised = clean.index_copy(0, rows, reached) > clean
    return raised


def _search_blindly(trial: Trial, levels: int, queries: int, among: Tensor, start: Tensor | None) -> None:
    """Spend a third of the queries on the scores, where there are any, and the others on the answers."""
    if not len(trial.survivors(among)):
        return
    with torch.no_grad():
        scores = trial.target.judge(trial.batch.images)
    has_scores = ((scores != 0) & (scores != 1)).any(1)  # and not just its answer
    square(trial, trial.target.judge, levels, queries // 3, among & has_scores, start)
    rays(trial, levels, queries - queries // 3, among & has_scores, start)
    rays(trial, levels, queries, among & ~has_scores, start)


def _gradient_attacks(trial: Trial, scorer: Scorer, levels: int, effort: Effort) -> _Reach:
    """Run the cascade's gradient attacks on one surrogate."""
    labels = trial.batch.labels
    faithful = trial.target.faithful
    with torch.no_grad():
        scores = scorer(trial.batch.images)
    rivals = trial.goal.aims(scores, labels)[:, :_MOST_TARGETS]
    clean_margin = trial.goal.margin(scores, labels)
    lowest = clean_margin.clone()
    has_gradient = torch.zeros_like(trial.standing)
    last_point = to_levels(trial.batch.images)
    last_margin = clean_margin.clone()
    lowest_by_aim = torch.full_like(scores, torch.inf)

    def attack(
        name: str, loss: ascent.Loss, steps: int, rows: Tensor, start: str | None, aims: Tensor = labels
    ) -> None:
        # Long attacks begin with steps across the whole ball, which short ones have no time to recover from.
        sizes = ascent.decaying(levels * (2 if steps > effort.steps else 1), levels / 20, steps)
        progress = Ascent(name, loss, sizes, _MOMENTUM).run(
            trial, scorer, PixelBounds.around(trial, rows, levels, start), aims[rows]
        )
        has_gradient[rows] |= progress.had_gradient
        last_point[rows] = progress.last_point
        last_margin[rows] = progress.last_margin
        lowest[rows] = torch.fmin(lowest[rows], progress.lowest_margin)
        if aims is not labels:
            lowest_by_aim[rows, aims[rows]] = torch.fmin(lowest_by_aim[rows, aims[rows]], progress.lowest_margin)

    def near_misses() -> Tensor:
        """Return the survivors that nearly fell, or all if the surrogate's margin says nothing of the judge's."""
        return trial.survivors(~(lowest > _NEAR_MISS * clean_margin)) if faithful else trial.survivors()

    attack("cross_entropy", ascent.log_odds, effort.steps, trial.survivors(), None)
    attack("margin", ascent.negative_margin, effort.steps, trial.survivors(), "margin")
    after_descent = last_margin.clone()
    # The rival that is easiest to reach is often not among those that score highest on the clean image.
    aimed_at = rivals.T if faithful else rivals.T[: effort.targets]
    for rank, aims in enumerate(aimed_at):
        rows = trial.survivors() if rank < effort.targets else near_misses()
        attack("targeted", ascent.targeted_margin, max(1, effort.steps // 2), rows, None, aims)
    easiest = lowest_by_aim.argsort(dim=1, stable=True).T[: len(aimed_at)]
    for restart in range(effort.restarts):
        aims = easiest[restart % len(easiest)]
        attack("restart", ascent.targeted_margin, 3 * effort.steps, near_misses(), f"targeted {restart}", aims)
        attack("restart", ascent.log_odds, 2 * effort.steps, near_misses(), f"untargeted {restart}")
    # What only this last and longest attack breaks shows that more steps were still helping.
    rows = near_misses()
    attack(
        "longer", ascent.targeted_margin, (6 if faithful else 4) * effort.steps, rows, "longer", lowest_by_aim.argmin(1)
    )
    trial.note(rows[~trial.standing[rows]], late_in_cascade=True)
    if isinstance(scorer, Repaired) and scorer.bridges:
        rows = trial.survivors(has_gradient & (lowest <= _NEAR_MISS * clean_margin))
        bounds = replace(PixelBounds.around(trial, rows, levels), start=last_point[rows])
        polish(trial, scorer, bounds, 8 * effort.steps)
    return _Reach(lowest, has_gradient, has_gradient & (after_descent > _CLEARLY_FURTHER * clean_margin.abs()))


def check_unbounded(trial: Trial, attack: Callable[[Trial, int], None]) -> None:
    """Note the survivors that `attack` cannot break even when it may change the image at will."""
    rows = trial.survivors()
    if len(rows):
        batch = trial.batch
        survivors = Batch(batch.images[rows], batch.labels[rows], [batch.ids[r] for r in rows.tolist()], batch.seed)
        unbounded = Trial(trial.target, survivors, LinfBudget(255), trial.goal)
        attack(unbounded, 255)
        trial.note(rows[unbounded.standing], survives_unbounded=True)
