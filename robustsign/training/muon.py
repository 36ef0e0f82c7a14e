"""Muon (Jordan et al., 2024), which learns from attacked images in far fewer steps than Adam."""

from collections.abc import Callable, Iterable
from math import sqrt
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_STEP = 0.4  # the root mean square of a step, as a share of the learning rate: about that of Adam's
_KERNEL_DECAY = 0.5
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # which brings every singular value near 1 in five rounds


class Muon(torch.optim.AdamW):
    """A group with `is_orthogonal` steps equally far along every direction of its momentum. Adam takes the others."""

    def __init__(self, groups: Iterable[dict[str, Any]], learning_rate: float, weight_decay: float = 0) -> None:
        super().__init__(groups, learning_rate, (0.9, 0.99), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in (group for group in self.param_groups if group.get("is_orthogonal")):
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                # Adam expects a count of steps in every state that it loads.
                state = self.state[weight] or {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
                self.state[weight] = state
                direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_orthogonal(direction.flatten(1)).view(weight.shape), alpha=_STEP * group["lr"])
                weight.grad = None  # so that Adam passes it over
        super().step(closure)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Return about the nearest matrix whose singular values are all alike, with a root mean square of 1."""
    is_tall = len(matrix) > matrix.shape[1]
    wide = matrix.T if is_tall else matrix
    wide = wide / (wide.norm() + 1e-12)
    first, third, fifth = _POLYNOMIAL
    for _ in range(5):
        gram = wide @ wide.T
        wide = first * wide + (third * gram + fifth * gram @ gram) @ wide
    return (wide.T if is_tall else wide).contiguous() * sqrt(wide.shape[1])


def groups_for_muon(parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
    """Return the groups of a network of ours. Its first convolution and its dense layers learn better by Adam."""
    every = list(parameters)
    kernels = [parameter for parameter in every if parameter.ndim == 4][1:]
    others = [parameter for parameter in every if not any(parameter is kernel for kernel in kernels)]
    return [{"params": others}, {"params": kernels, "is_orthogonal": True, "weight_decay": _KERNEL_DECAY}]
