"""What every source of signs has. It is the one place that knows how signs form approaches."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from robustsign.data.approaches import Approaches
from robustsign.data.dataset import Dataset
from robustsign.data.samples.sampling import stratified_order
from robustsign.evaluation.sources.pictures import Pictures
from robustsign.evaluation.subject import Subject
from robustsign.threats.threat import BaseThreat

_GPU_FACTOR = 8  # by which batches are longer there


class SignSource(ABC):
    """Signs are known by their positions in the dataset. With `approaches`, a sample holds whole approaches."""

    on_frames: ClassVar[bool]

    def __init__(self, dataset: Dataset, approaches: Approaches | None, seed: int) -> None:
        self.dataset = dataset
        self.approaches = approaches
        self.seed = seed

    @abstractmethod
    def load(self, subject: Subject, units: Sequence[int], *threats: BaseThreat) -> Pictures:
        """Return the pictures of these units as the model takes them, with the inputs of these threats."""

    @abstractmethod
    def usual_batch_length(self, subject: Subject, threat: BaseThreat) -> int:
        """Return the number of units to work on at once, on a CPU."""

    @abstractmethod
    def sharing_key(self, subject: Subject, threat: BaseThreat) -> Hashable:
        """Return what is equal for models that save work by meeting this threat together."""

    def units(self, subject: Subject, threat: BaseThreat, signs: np.ndarray) -> np.ndarray:
        """Return the units of work that give these signs' outcomes, in the order of the data."""
        return np.sort(signs)

    def can_meet(self, threat: BaseThreat) -> bool:
        return threat.suits(self.on_frames)

    def warnings(self, threats: Sequence[BaseThreat]) -> list[str]:
        """Say which of these threats cannot be met. Raise where none can."""
        return []

    def notes(self, subjects: Sequence[Subject]) -> list[str]:
        return []

    def assumptions(self) -> list[str]:
        """Return what a pass on these signs takes for granted."""
        return []

    def identity(self) -> list[object]:
        """Return what the results depend on, beyond the dataset's digest."""
        return []

    def pool(self, subject: Subject, threat: BaseThreat) -> np.ndarray:
        """Return what this threat's samples draw from, in their order."""
        return subject.order

    def grouping(self, units: np.ndarray) -> Approaches | None:
        """Return the approaches that these units form, if they form any."""
        return self.approaches

    def listed(self, units: np.ndarray) -> pd.DataFrame:
        """Return the file, the label and the group of each unit."""
        dataset = self.dataset
        files = [dataset.files[unit] for unit in units]
        return pd.DataFrame(
            {"file": files, "label": dataset.labels[units], "group": dataset.groups_or_singles()[units]}, units
        )

    def in_order(self, signs: np.ndarray, is_shuffled: bool) -> np.ndarray:
        """Return the order in which samples draw these signs: stratified by class, or else as they come."""
        if self.approaches:
            return self.approaches.in_order(self.dataset, signs, self.seed if is_shuffled else None)
        return stratified_order(self.dataset, signs, self.seed) if is_shuffled else signs

    def count(self, signs: np.ndarray) -> int:
        """Return the size of this sample: its signs, or its approaches."""
        approaches = self.grouping(signs)
        return len(approaches.split(signs) if approaches else signs)

    def first(self, signs: np.ndarray, count: int | None) -> np.ndarray:
        """Return a sample of this size from the beginning. None takes all."""
        approaches = self.grouping(signs)
        return approaches.first(signs, count) if approaches else signs[:count]

    def completed(self, chosen: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Return the chosen ones among these signs, with the rest of their approaches."""
        return self.approaches.touching(signs, chosen) if self.approaches else chosen

    def whole_approaches(self, signs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Narrow a mask of these signs to the approaches of which it picks every frame."""
        return chosen & ~np.isin(signs, self.completed(signs[~chosen], signs))

    def batches(
        self, subject: Subject, threat: BaseThreat, units: np.ndarray, length: int | None
    ) -> Iterator[np.ndarray]:
        """Cut units into those that are worked on together. `length` is the user's batch size."""
        if threat.sample.batch == "approach":
            approaches = self.grouping(units)
            yield from approaches.frames_with(units) if approaches else ()
        elif threat.sample.batch == "class":
            labels = self.dataset.labels[units]
            yield from (units[labels == label] for label in np.unique(labels))
        else:
            factor = _GPU_FACTOR if subject.model.device.type == "cuda" else 1
            length = length or factor * self.usual_batch_length(subject, threat)
            yield from (units[start : start + length] for start in range(0, len(units), length))
