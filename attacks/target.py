"""What is attacked, and how its scores are read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor, nn

Scorer = Callable[[Tensor], Tensor]  # N×3×H×W floats in 0..1 to N×classes
NO_ANSWER = -1
_LARGEST_ROUNDING_LOSS = 0.25  # of the sum of probabilities
_TIE_SHARE = 0.01  # of the largest logit. Half precision rounds to a twentieth of that
_WIDEST_TIE = 0.2  # in logits


@dataclass(frozen=True, eq=False)
class Target:
    """A classifier with all of its preprocessing after the resize. Ours and users' look the same."""

    judge: Scorer  # the real model, which alone decides whether an attack worked
    size: tuple[int, int]  # height, width
    surrogates: Sequence[Scorer] = ()  # differentiable stand-ins; none for a black box
    faithful: bool = True  # whether the surrogates always answer as the judge does
    traceable: Scorer | None = None  # the judge as torch operations that can be traced, for the fast sticker search
    graded: Scorer | None = None  # the judge's answers by scores that change gradually, where its own move in steps
    slack: float = inf  # of surrogates that are not faithful: a margin of theirs above which the judge is not fooled


class TwoStage(nn.Module):
    """A classifier whose costly trunk may be shared with others."""

    def __init__(self, trunk: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images))


def split_stages(scorer: Scorer) -> tuple[Scorer, Scorer]:
    """Return the scorer's trunk and head. A model of one stage is all trunk."""
    return (scorer.trunk, scorer.head) if isinstance(scorer, TwoStage) else (scorer, nn.Identity())


def decide(scores: Tensor) -> Tensor:
    """Return the class with the highest score. An output that holds NaN is no answer, so never correct."""
    return scores.argmax(1).masked_fill(scores.isnan().any(1), NO_ANSWER)


@torch.no_grad()
def scores_of_all(targets: Iterable[Target], images: Tensor) -> list[Tensor]:
    """Return each target's scores. A shared trunk runs once."""
    stages = [split_stages(target.judge) for target in targets]
    trunks = {id(trunk): trunk for trunk, _ in stages}
    features = {key: trunk(images) for key, trunk in trunks.items()}
    return [head(features[id(trunk)]) for trunk, head in stages]


def own_score(scores: Tensor, labels: Tensor) -> Tensor:
    """Return each image's score for its label."""
    return scores.gather(1, labels[:, None])[:, 0]


def rival_scores(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the scores, with minus infinity for each image's label."""
    return scores.scatter(1, labels[:, None], -torch.inf)


def margin(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the true class's lead over its best rival: negative where the model is wrong."""
    return own_score(scores, labels) - rival_scores(scores, labels).amax(1)


def are_probabilities(scores: Tensor) -> Tensor:
    """Return an N×1 mask of the rows that are probabilities.

    A quantised model rounds each one by up to 1/256, so their sum can miss 1 by that much for every class.
    """
    tolerance = min(0.01 + scores.shape[1] / 256, _LARGEST_ROUNDING_LOSS)
    are_shares = ((scores >= 0) & (scores <= 1 + 1e-3)).all(1, keepdim=True)
    return are_shares & ((scores.sum(1, keepdim=True) - 1).abs() < tolerance)


def as_logits(scores: Tensor) -> Tensor:
    """Take the logarithm of probabilities, whose differences vanish next to 1."""
    return torch.where(are_probabilities(scores), scores.clamp(min=1e-37).log(), scores)


def as_probabilities(scores: Tensor) -> Tensor:
    """Apply a softmax, except to rows that are probabilities already."""
    return torch.where(are_probabilities(scores), scores, scores.softmax(1))


def is_near_tie(scores: Tensor) -> Tensor:
    """Return whether the two best classes are so close that rounding, as in half precision, could swap them."""
    logits = as_logits(scores)
    best, second = logits.topk(2, 1).values.T
    largest = logits.nan_to_num(0, 0, 0).abs().amax(1)
    return best - second < (_TIE_SHARE * largest).clamp(max=_WIDEST_TIE)
