"""The one training loop. Methods supply the loss."""

import json
import logging
import time
from dataclasses import dataclass, field
from math import cos, pi
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustsign.config.training import Schedule
from robustsign.core import storage
from robustsign.core.devices import seed_torch
from robustsign.core.errors import DivergedError
from robustsign.core.progress import progress

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHECKPOINTS = 10
_WARM_UP = 100  # steps, at most
_COOL_DOWN = 0.3  # the last share of the steps

Review = dict[str, Any]


class Objective(nn.Module):
    """Keeps all its state in parameters and buffers, and draws all randomness from torch."""

    largest_gradient = 5.0

    def loss(self, done: float) -> Tensor:
        """The loss of one fresh batch, when a share `done` of the steps has passed."""
        raise NotImplementedError

    def review(self) -> Review:
        """Figures for the log, from training or validation data."""
        return {}

    def has_converged(self, history: list[Review]) -> bool:
        return False

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), learning_rate, (0.9, 0.99), fused=True)


@dataclass
class Record:
    steps: int = 0
    seconds: float = 0
    converged: bool = False
    history: list[Review] = field(default_factory=list)


def train(name: str, objective: Objective, schedule: Schedule, seed: int, checkpoint: Path | None = None) -> Record:
    """Each step is seeded on its own, so that a resumed training ends with the same weights."""
    optimiser = objective.optimiser(schedule.learning_rate)
    peak_rates = [group["lr"] for group in optimiser.param_groups]
    record = _restore(checkpoint, objective, optimiser) if checkpoint and checkpoint.exists() else Record()
    if record.steps:
        log.info("Resuming %s at step %d.", name, record.steps)
    started, saved = time.monotonic() - record.seconds, time.monotonic()
    objective.train()
    with progress(f"Training {name}", schedule.steps, record.steps) as advance:
        while record.steps < schedule.steps and not record.converged:
            seed_torch(seed, name, record.steps)
            for group, peak in zip(optimiser.param_groups, peak_rates, strict=True):
                group["lr"] = peak * _rate(record.steps, schedule.steps)
            loss = objective.loss(record.steps / schedule.steps)
            optimiser.zero_grad()
            loss.backward()
            norm = nn.utils.clip_grad_norm_(objective.parameters(), objective.largest_gradient)
            if not (loss + norm).isfinite():
                raise DivergedError(
                    f"Training {name} diverged at step {record.steps + 1}: the loss is no longer finite. "
                    "Lower its learning_rate in a --config file, or try another --seed."
                )
            optimiser.step()
            record.steps += 1
            if record.steps % schedule.review_interval == 0 or record.steps == schedule.steps:
                record.history.append({"step": record.steps, "loss": loss.item(), **objective.eval().review()})
                record.converged = objective.train().has_converged(record.history)
                if checkpoint:
                    log.info("%s: %s", name, _one_line(record.history[-1]))
            record.seconds = time.monotonic() - started
            if checkpoint and time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                _save(checkpoint, objective, optimiser, record)
                saved = time.monotonic()
            advance(1)
    objective.eval()
    return record


def _rate(step: int, steps: int) -> float:
    cooled = max(0, step / steps - 1 + _COOL_DOWN) / _COOL_DOWN
    return min(1, (step + 1) / min(_WARM_UP, steps / 10)) * (1 + cos(pi * cooled)) / 2


def _one_line(review: Review) -> str:
    rounded = json.loads(json.dumps(review), parse_float=lambda text: float(f"{float(text):.3g}"))
    return ", ".join(f"{key} {value}" for key, value in rounded.items())


def _save(path: Path, objective: Objective, optimiser: torch.optim.Optimizer, record: Record) -> None:
    moments = {
        f"optimiser/{index}/{key}": value
        for index, state in optimiser.state_dict()["state"].items()
        for key, value in state.items()
    }
    storage.write_tensors(path, "checkpoint", objective.state_dict() | moments, record=vars(record))


def _restore(path: Path, objective: Objective, optimiser: torch.optim.Optimizer) -> Record:
    tensors, metadata = storage.read_tensors(path, "checkpoint")
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    states: dict[int, dict[str, Tensor]] = {}
    for name in [name for name in tensors if name.startswith("optimiser/")]:
        _, index, key = name.split("/")
        value, parameter = tensors.pop(name), parameters[int(index)]
        # The fused optimiser needs each moment in its parameter's memory order.
        in_order = torch.empty_like(parameter).copy_(value) if value.ndim else value
        states.setdefault(int(index), {})[key] = in_order
    objective.load_state_dict(tensors)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
    return Record(**metadata["record"])
