"""Signed gradient ascent within bounds on the pixel values: the engine of every gradient attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import cos, inf, pi

import torch
from torch import Tensor

from robustsign.attacks.goals import Goal
from robustsign.attacks.gradients.submissions import Submissions
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import draw
from robustsign.attacks.target import Scorer, own_score
from robustsign.attacks.trial import Trial

# From the goal, scores, true classes and aimed-at classes to one value per image, which the attack raises.
Loss = Callable[[Goal, Tensor, Tensor, Tensor], Tensor]


def cross_entropy(goal: Goal, scores: Tensor, labels: Tensor, aims: Tensor) -> Tensor:
    return goal.cross_entropy(scores, labels)


def log_odds(goal: Goal, scores: Tensor, labels: Tensor, aims: Tensor) -> Tensor:
    """Return the wanted classes' log odds.

    This has cross-entropy's gradient direction, but does not round to zero on a confident model.
    """
    return goal.wanted_scores(scores, labels).logsumexp(1) - goal.unwanted_scores(scores, labels).logsumexp(1)


def negative_margin(goal: Goal, scores: Tensor, labels: Tensor, aims: Tensor) -> Tensor:
    return -goal.margin(scores, labels)


def targeted_margin(goal: Goal, scores: Tensor, labels: Tensor, aims: Tensor) -> Tensor:
    return own_score(scores, aims) - goal.unwanted_scores(scores, labels).amax(1)


def decaying(first: float, last: float, steps: int) -> list[float]:
    """Return step sizes that fall from `first` towards `last` along half a cosine."""
    return [last + (first - last) * (1 + cos(pi * step / steps)) / 2 for step in range(steps)]


@dataclass
class PixelBounds:
    """The pixel values, in grey levels, that each attempt may take. Several may share an image."""

    rows: Tensor
    low: Tensor
    high: Tensor
    start: Tensor
    details: dict[str, Tensor] = field(default_factory=dict)  # recorded where the attempt succeeds

    @classmethod
    def around(cls, trial: Trial, rows: Tensor, levels: int, random_start: str | None = None) -> "PixelBounds":
        """Return the L∞ ball around each image.

        `random_start` names the stream of randomness; None starts at the clean image.
        """
        start = to_levels(trial.batch.images[rows])
        low = (start - levels).clamp_(min=0)
        high = (start + levels).clamp_(max=255)
        if random_start and len(rows):
            rngs = trial.generators(rows, random_start)
            start += draw(rngs, lambda rng: rng.uniform(-levels, levels, start.shape[1:]), start)
        return cls(rows, low, high, start.clamp(low, high))


@dataclass
class Progress:
    """What each attempt reached. Its last point and margin mean nothing where the image fell."""

    lowest_margin: Tensor
    had_gradient: Tensor  # to follow, on most steps
    last_point: Tensor  # in grey levels
    last_margin: Tensor


@dataclass(frozen=True)
class Ascent:
    """One gradient attack: the loss that it raises, and its steps. Successes are recorded under its name."""

    name: str
    loss: Loss
    step_sizes: Sequence[float]  # in grey levels
    momentum: float = 0
    judge_every_step: bool = False  # for a scorer that may be right where the judge is wrong

    def run(self, trial: Trial, scorer: Scorer, bounds: PixelBounds, aims: Tensor | None = None) -> Progress:
        """Run the attack within the bounds.

        Iterates are scored on the 8-bit grid, and an image is dropped once it is found broken.
        """
        labels = trial.batch.labels[bounds.rows]
        aims = labels if aims is None else aims
        lowest = torch.full_like(labels, torch.inf, dtype=torch.float32)
        useful_steps = torch.zeros_like(labels)
        latest = lowest.clone()
        live = torch.arange(len(labels), device=labels.device)
        point = bounds.start.clone()
        low = bounds.low
        high = bounds.high
        velocity = torch.zeros_like(bounds.start)
        submissions = Submissions(trial, self.name, bounds.rows, bounds.details)
        safe_lead = inf if self.judge_every_step else 0 if trial.target.faithful else trial.target.slack
        for step in range(len(self.step_sizes) + 1):
            if not len(live):
                break
            last = step == len(self.step_sizes)
            images = point.round().div_(255).requires_grad_(not last)
            with torch.enable_grad():
                scores = scorer(images)
                total = self.loss(trial.goal, scores, labels, aims).sum()
            lead = trial.goal.margin(scores.detach(), labels)
            lowest[live] = torch.fmin(lowest[live], lead)
            latest[live] = lead.float()
            kept = submissions.add(images, ~(lead > safe_lead) | last, last)
            if last or not len(submissions.rows):
                break
            gradient = input_gradient(total, images)
            size = gradient.abs().mean((1, 2, 3), keepdim=True)
            useful_steps[live] += size.flatten() > 0
            if self.momentum:
                gradient = velocity.mul_(self.momentum).addcdiv_(gradient, size.clamp(min=1e-37))
            point.add_(gradient.sign(), alpha=self.step_sizes[step]).clamp_(low, high)
            if kept is not None:
                attempts = live, labels, aims, point, low, high, velocity
                live, labels, aims, point, low, high, velocity = (values[kept] for values in attempts)
        had_gradient = 2 * useful_steps >= len(self.step_sizes)
        return Progress(lowest, had_gradient, bounds.start.index_copy(0, live, point.round()), latest)


def input_gradient(total: Tensor, images: Tensor) -> Tensor:
    """Return the gradient of `total`, with zero where the model gives none, or one that is not finite."""
    if not total.requires_grad:
        return torch.zeros_like(images)
    (gradient,) = torch.autograd.grad(total, images, materialize_grads=True)
    return gradient.nan_to_num(0, 0, 0)
