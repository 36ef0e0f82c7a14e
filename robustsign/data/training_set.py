"""Training and validation images as tensors. The test split never gets in here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.pixels import to_floats
from robustsign.data.dataset import Dataset
from robustsign.data.sampling import training_splits


@dataclass(frozen=True)
class Split:
    indices: np.ndarray
    pixels: Tensor  # N×H×W×3 bytes, on the device
    labels: Tensor

    def __len__(self) -> int:
        return len(self.indices)

    def images(self, rows: Tensor) -> Tensor:
        return to_floats(self.pixels[rows], self.pixels.device)

    def random_rows(self, count: int) -> Tensor:
        return torch.randint(len(self), (count,), device=self.pixels.device)

    def all_rows(self, batch_size: int = 128) -> tuple[Tensor, ...]:
        return torch.arange(len(self), device=self.pixels.device).split(batch_size)


class TrainingSet:
    def __init__(self, dataset: Dataset, side: int | None, device: torch.device) -> None:
        self.dataset, self.device = dataset, device
        self.side = side or (64 if dataset.rendered else 32)
        self._splits = training_splits(dataset)

    @cached_property
    def train(self) -> Split:
        return self._load("train")

    @cached_property
    def val(self) -> Split:
        return self._load("val")

    def _load(self, split: str) -> Split:
        indices = self._splits[split]
        pixels = torch.from_numpy(self.dataset.pixels(indices, (self.side, self.side)))
        return Split(indices, pixels.to(self.device), torch.from_numpy(self.dataset.labels[indices]).to(self.device))

    def recipe(self) -> dict[str, Any]:
        return {"data": self.dataset.digest, "size": self.side}

    def card(self) -> dict[str, Any]:
        """What a model must remember of its data."""
        ids = self.dataset.class_ids
        return {
            "classes": list(self.dataset.class_names),
            "class_ids": None if ids is None else list(ids),
            "size": self.side,
            "crop": self.dataset.crop,
            # A dataset without splits is recognised by this, so that its training part is never tested on.
            "trained_on": self.dataset.digest,
        }
