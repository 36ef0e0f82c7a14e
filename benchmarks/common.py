"""What the benchmarks share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

import robustsign
from robustsign.models.model import Model

T = TypeVar("T")
NO_DATA = "not measured: ROBUSTSIGN_TEST_DATA is not set"


@dataclass(frozen=True)
class Setup:
    run: Path  # a finished run, for our own models and the rendered signs
    real_data: Path | None
    device: str

    def own_model(self, name: str) -> Model:
        return robustsign.load_model(self.run / "models" / name, device=self.device)

    def timed(self, work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
        """The shortest of the times, and the last result."""
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            result = work()
            if self.device.startswith("cuda"):
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return min(times), result


@dataclass(frozen=True)
class Row:
    work: str
    outcome: str
    agrees: bool = True
    ours: float | None = None  # seconds
    peer: float | None = None
    peer_name: str = ""
    target: float | None = None  # for the ratio, on two cores

    def __str__(self) -> str:
        ratio = f"{self.peer / self.ours:.1f}×" if self.peer and self.ours else ""
        ours, peer = (f"{seconds:.2f} s" if seconds else "" for seconds in (self.ours, self.peer))
        outcome = self.outcome if self.agrees else f"DISAGREES: {self.outcome}"
        cells = self.work, ours, self.peer_name, peer, ratio, f"{self.target:g}×" if self.target else "", outcome
        return f"| {' | '.join(cells)} |"
