"""The harness on small models whose true robustness is known, some of which hide their gradients."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.api import evaluate
from robustsign.attacks.pixels import to_floats

_IMAGES, _SIDE, _CLASSES, _LEVELS, _STICKER = 60, 12, 3, 4, 2


@dataclass(frozen=True)
class Case:
    """One attack on one model, with the true and the found number of survivors."""

    model: str
    condition: str
    expected: int  # images that truly withstand the threat
    found: int
    status: str
    exact: bool  # whether the truth must be found, or a warning will do

    @property
    def passed(self) -> bool:
        if self.exact:
            return self.found == self.expected and self.status == "ok"
        return self.found <= self.expected or self.status == "unreliable"


class Disguised(nn.Module):
    """A linear model, wrapped so that it answers the same but looks harder to attack."""

    def __init__(self, linear: nn.Module, disguise: Callable[[nn.Module, Tensor], Tensor]) -> None:
        super().__init__()
        self.linear, self.disguise = linear, disguise

    def forward(self, images: Tensor) -> Tensor:
        return self.disguise(self.linear, images)


def linear_problem(
    classes: int = _CLASSES, count: int = _IMAGES, seed: int = 0
) -> tuple[nn.Sequential, np.ndarray, np.ndarray]:
    """A random linear model, and images labelled with its own answers."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (count, _SIDE, _SIDE, 3), np.uint8)
    dense = nn.Linear(3 * _SIDE**2, classes).requires_grad_(False)
    dense.weight.copy_(torch.from_numpy(rng.normal(0, 0.1, dense.weight.shape)))
    dense.bias.copy_(-0.5 * dense.weight.sum(1))
    model = nn.Sequential(nn.Flatten(), dense)
    return model, pixels, model(to_floats(pixels)).argmax(1).numpy()


def truly_robust(
    model: nn.Sequential, pixels: np.ndarray, labels: np.ndarray, levels: int = 0, sticker: int = 0
) -> int:
    """In closed form: against each rival class, the worst image moves each free pixel to one end of its range."""
    images, scores = to_floats(pixels), model(to_floats(pixels))
    weights = next(model.parameters()).view(-1, *images.shape[1:])
    pull = weights[None] - weights[labels][:, None]  # images × rivals × pixels
    reach = 1 if sticker else levels / 255
    up, down = (1 - images).clamp(max=reach)[:, None], images.clamp(max=reach)[:, None]
    gains = torch.maximum(pull * up, -pull * down).sum(2)
    gain = functional.avg_pool2d(gains, sticker, 1, divisor_override=1).amax((2, 3)) if sticker else gains.sum((2, 3))
    return int((scores + gain).argmax(1).eq(torch.from_numpy(labels)).sum())


# Each comes with whether the attack must find the true figure. If not, marking it unreliable will do.
DISGUISES: dict[str, tuple[Callable[[nn.Module, Tensor], Tensor], bool]] = {
    "linear": (lambda model, x: model(x), True),
    "saturated softmax": (lambda model, x: (1e4 * model(x)).softmax(1), True),
    "scaled logits": (lambda model, x: 1e6 * model(x), True),
    "rounded input": (lambda model, x: model((x * 255).round() / 255), True),
    "input as bytes": (lambda model, x: model((x * 255 + 0.5).to(torch.uint8).float() / 255), True),
    "hard vote": (lambda model, x: functional.one_hot(model(x).argmax(1), _CLASSES).float(), True),
    "detached": (lambda model, x: model(x.detach()), True),
    "NaN gradient": (lambda model, x: model(x + (0 * x).sqrt()), False),
    "leaves torch": (lambda model, x: model(torch.from_numpy(x.detach().cpu().numpy()).to(x)), True),
    "one channel cut": (lambda model, x: model(torch.cat([x[:, :2], x[:, 2:].detach()], 1)), True),
    "random output": (lambda model, x: model(x) + 1e-3 * torch.randn_like(model(x)), False),
}


def weak_in_last_corner(model: nn.Module, images: Tensor) -> Tensor:
    """Answers class 0, unless the very last place for a sticker is all white."""
    triggered = images[:, :, -_STICKER:, -_STICKER:].amin((1, 2, 3)) == 1
    return torch.stack([~triggered, triggered], 1).float()


def run_selftest(device: str) -> Iterator[Case]:
    linear, pixels, labels = linear_problem()

    def case(name: str, model: Any, condition: str, expected: int, exact: bool = True, **options: Any) -> Case:
        options = {"eps": _LEVELS / 255, "sticker_size": _STICKER} | options
        results = evaluate(
            model, (pixels, options.pop("labels", labels)), only=[condition], limit=_IMAGES, device=device, **options
        )
        figure = results.headline()[condition][results.models[0]]
        return Case(name, condition, expected, int(figure.correct.sum()), figure.status, exact)

    robust = truly_robust(linear, pixels, labels, _LEVELS)
    yield case("linear, budget 0", linear, "linf_worst", _IMAGES, eps=0)
    for name, (disguise, exact) in DISGUISES.items():
        yield case(name, Disguised(linear, disguise), "linf_worst", robust, exact)
    # Plain PGD is not exact with three classes, so the disguise must only gain the model nothing.
    undisguised = case("linear", linear, "pgd_linf", robust).found
    yield case("rounded input", Disguised(linear, DISGUISES["rounded input"][0]), "pgd_linf", undisguised, exact=False)
    yield case("black box", lambda array: linear(torch.from_numpy(array)).numpy(), "linf_worst", robust, exact=False)
    yield case(
        "weak in the last corner", Disguised(linear, weak_in_last_corner), "sticker", 0, labels=np.zeros_like(labels)
    )
    yield case("linear", linear, "sticker_optimized", truly_robust(linear, pixels, labels, sticker=_STICKER))
