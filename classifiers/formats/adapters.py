"""Wrappers that give a user's network the calling convention of a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from robustsign.attacks.target import Scorer
from robustsign.classifiers.formats.errors import ModelError, first_line

_LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Preprocessing:
    """In this order: scale to the input range, to grey or BGR, subtract the mean, divide by the deviation."""

    input_range: int = 1
    mean: Sequence[float] = (0,)
    std: Sequence[float] = (1,)
    bgr: bool = False
    grey: bool = False
    layout: str = "nchw"

    def __post_init__(self) -> None:
        if not {len(self.mean), len(self.std)} <= {1, 1 if self.grey else 3}:
            raise ModelError("--mean and --std take one number, or one for each channel of the model's input.")

    def __call__(self, images: Tensor) -> Tensor:
        def per_channel(values: Sequence[float]) -> Tensor:
            return images.new_tensor(values)[:, None, None]

        inputs = images * self.input_range  # always a copy, in case the network changes its input
        if self.grey:
            inputs = (inputs * per_channel(_LUMA)).sum(1, keepdim=True)
        elif self.bgr:
            inputs = inputs.flip(1)
        if any(self.mean) or any(deviation != 1 for deviation in self.std):
            inputs = (inputs - per_channel(self.mean)) / per_channel(self.std)
        return inputs.permute(0, 2, 3, 1) if self.layout == "nhwc" else inputs


@dataclass(frozen=True, eq=False)
class Adapted:
    """Preprocessing, then the network, in batches of the size and memory order that it accepts."""

    network: Callable[[Tensor], Any]
    preprocessing: Preprocessing
    contiguous: bool = False
    fixed_batch: int | None = None

    def __call__(self, images: Tensor) -> Tensor:
        inputs = self.preprocessing(images)
        inputs = inputs.contiguous() if self.contiguous else inputs
        if self.fixed_batch is None:
            return _as_scores(self.network(inputs), len(inputs))
        if missing := -len(inputs) % self.fixed_batch:
            inputs = torch.cat([inputs, inputs[[0] * missing]])
        scores = [_as_scores(self.network(part), len(part)) for part in inputs.split(self.fixed_batch)]
        return torch.cat(scores)[: len(images)]


def _as_scores(output: Any, count: int) -> Tensor:
    if isinstance(output, dict):
        output = output.get("logits", next(iter(output.values())))
    if isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != count or output[0].squeeze().ndim != 1:
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ModelError(
            f"For {count} images the model gave {found}. It must give one score per class, for two classes or more."
        )
    return output.flatten(1).float()


def adapt(
    network: Callable[[Tensor], Any], preprocessing: Preprocessing, probe: Tensor, fixed_batch: int | None = None
) -> Adapted:
    """The fastest wrapping in which the network scores the probe, and a single image."""
    failures: list[Exception] = []
    for contiguous, batch in ((False, None), (True, None), (True, fixed_batch or 1)):
        adapted = Adapted(network, preprocessing, contiguous, batch)
        try:
            with torch.no_grad():
                adapted(probe), adapted(probe[:1])
        except Exception as failure:  # a user's code may raise anything
            failures.append(failure)
        else:
            return adapted
    if isinstance(failures[-1], ModelError):
        raise failures[-1]
    shape = "×".join(map(str, preprocessing(probe).shape[1:]))
    raise ModelError(
        f"The model failed on inputs of {shape} ({first_line(failures[-1])}). Check --image-size and --layout."
    ) from failures[-1]


def on_arrays(function: Callable[[np.ndarray], Any], classes: int | None) -> Scorer:
    """A function on NumPy arrays, which gives scores or, if `classes` is known, just its answers."""

    def score(inputs: Tensor) -> Tensor:
        output = torch.as_tensor(np.array(function(inputs.detach().cpu().contiguous().numpy())), device=inputs.device)
        if output.ndim == 1 and classes and not output.is_floating_point():
            return torch.nn.functional.one_hot(output.long(), classes)
        return output

    return score


class Retraced:
    """TorchScript as plain torch calls, which the repair of hidden gradients can watch."""

    def __init__(self, module: Scorer) -> None:
        self.module = module
        self.traces: dict[tuple[object, ...], Scorer] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        key = inputs.shape, inputs.stride()
        if key not in self.traces:
            with torch._C.DisableTorchFunction(), torch.no_grad(), torch.jit.optimized_execution(False):
                self.traces[key] = make_fx(lambda images: self.module(images))(inputs.detach().clone())
        return self.traces[key](inputs)
