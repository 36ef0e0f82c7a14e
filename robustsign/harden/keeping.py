"""Chooses the weights to keep, on signs that did not train them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

_SHARES_OF_THE_CHANGE = (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0)


class Marks(NamedTuple):
    """Accuracies on the validation images."""

    clean: float
    under_threats: Mapping[str, float]

    @property
    def mean_under_threats(self) -> float:
        return sum(self.under_threats.values()) / len(self.under_threats)


class Keeper(nn.Module):
    """Holds the original weights, and the best so far among those that keep enough of the clean accuracy."""

    best_mark: Tensor
    least_clean: Tensor

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self.weights = list(weights)
        self.original = nn.ParameterList(nn.Parameter(one.detach().clone(), False) for one in self.weights)
        self.best = nn.ParameterList(nn.Parameter(one.detach().clone(), False) for one in self.weights)
        self.register_buffer("best_mark", torch.tensor(-1.0))
        self.register_buffer("least_clean", torch.tensor(0.0))

    def consider(self, marks: Marks) -> None:
        """Keep the present weights if they are as good as any before."""
        if marks.clean >= self.least_clean and marks.mean_under_threats >= self.best_mark:
            self.best_mark.fill_(marks.mean_under_threats)
            _copy(self.weights, into=list(self.best))

    def settle(self, clean_accuracy: Callable[[], float], marks: Callable[[], Marks]) -> None:
        """Leave the best weights in place.

        Where the last ones lost too much, a part of the way to them may not (Wortsman et al., 2022).
        """
        last = [weight.detach().clone() for weight in self.weights]
        for share in _SHARES_OF_THE_CHANGE:
            _copy([old.lerp(new, share) for old, new in zip(self.original, last, strict=True)], into=self.weights)
            if clean_accuracy() >= self.least_clean:
                self.consider(marks())
                break
        _copy(list(self.best), into=self.weights)


@torch.no_grad()
def _copy(values: Sequence[Tensor], into: Sequence[Tensor]) -> None:
    for weight, value in zip(into, values, strict=True):
        weight.copy_(value)
