"""What is attacked, and how its scores are read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

Scorer = Callable[[Tensor], Tensor]  # N×3×H×W floats in 0..1 to N×classes
NO_ANSWER = -1


@dataclass(frozen=True, eq=False)
class Target:
    """A classifier with all of its preprocessing after the resize. Ours and users' look the same."""

    judge: Scorer  # the real model, which alone decides whether an attack worked
    size: tuple[int, int]  # height, width
    surrogates: Sequence[Scorer] = ()  # differentiable stand-ins; none for a black box
    faithful: bool = True  # whether the surrogates always answer as the judge does
    twin: Scorer | None = None  # the judge as torch operations, for the fast sticker search
    graded: Scorer | None = None  # the judge's answers by scores that change gradually, where its own move in steps


class TwoStage(nn.Module):
    """A classifier whose costly trunk may be shared with others."""

    def __init__(self, trunk: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images))


def split_stages(scorer: Scorer) -> tuple[Scorer, Scorer]:
    """Its trunk and its head. A model of one stage is all trunk."""
    return (scorer.trunk, scorer.head) if isinstance(scorer, TwoStage) else (scorer, nn.Identity())


def decide(scores: Tensor) -> Tensor:
    """The class with the highest score. An output that holds NaN is no answer, so never correct."""
    return scores.argmax(1).masked_fill(scores.isnan().any(1), NO_ANSWER)


@torch.no_grad()
def decide_all(targets: Iterable[Target], images: Tensor) -> list[Tensor]:
    """Each target's answers. A shared trunk runs once."""
    stages = [split_stages(target.judge) for target in targets]
    trunks = {id(trunk): trunk for trunk, _ in stages}
    features = {key: trunk(images) for key, trunk in trunks.items()}
    return [decide(head(features[id(trunk)])) for trunk, head in stages]


def own_score(scores: Tensor, labels: Tensor) -> Tensor:
    """Each image's score for its label."""
    return scores.gather(1, labels[:, None])[:, 0]


def rival_scores(scores: Tensor, labels: Tensor) -> Tensor:
    """The scores, with minus infinity for each image's label."""
    return scores.scatter(1, labels[:, None], -torch.inf)


def margin(scores: Tensor, labels: Tensor) -> Tensor:
    """The true class's lead over its best rival: negative where the model is wrong."""
    return own_score(scores, labels) - rival_scores(scores, labels).amax(1)


def as_logits(scores: Tensor) -> Tensor:
    """Take the logarithm of probabilities, whose differences vanish next to 1."""
    probabilities = (scores.amin(1, keepdim=True) >= 0) & ((scores.sum(1, keepdim=True) - 1).abs() < 1e-3)
    return torch.where(probabilities, scores.clamp(min=1e-37).log(), scores)
