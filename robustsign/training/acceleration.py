"""Optional speed-ups of training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from robustsign.classifiers.layers import Normalise
from robustsign.config.training import SpeedSettings


@contextmanager
def accelerated(model: nn.Module, speed: SpeedSettings) -> Iterator[None]:
    """Apply the speed-ups to the stacks of layers. Losses, latents and thresholds stay in float32."""
    stacks = list(_stacks(model)) if speed.mixed_precision or speed.compile else []
    for stack in stacks:
        forward = partial(_in_bfloat16, stack.forward) if speed.mixed_precision else stack.forward
        vars(stack)["forward"] = torch.compile(forward) if speed.compile else forward
    # A dull photo's detail is smaller than the rounding of its brightness.
    inputs = [layer for layer in model.modules() if isinstance(layer, Normalise) and speed.mixed_precision]
    for layer in inputs:
        vars(layer)["forward"] = partial(_in_float32, layer.forward)
    try:
        yield
    finally:
        for stack in (*stacks, *inputs):
            del vars(stack)["forward"]


def _stacks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from [child] if isinstance(child, nn.Sequential) else _stacks(child)


def _in_bfloat16(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    with torch.autocast(inputs.device.type, torch.bfloat16):
        return forward(inputs).float()


def _in_float32(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    with torch.autocast(inputs.device.type, enabled=False):
        return forward(inputs)
