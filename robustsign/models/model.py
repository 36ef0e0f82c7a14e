"""A model under test is a classifier of single signs, or a detector of signs in frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from robustsign.attacks.detectors.detector import DetectorPipeline
from robustsign.attacks.target import Target
from robustsign.core.errors import InputError
from robustsign.data.photos.framing import Framing, Size
from robustsign.models.card import OURS, RIG, SERVED, Card
from robustsign.models.formats.adapters import Adapted

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(ABC):
    name: str
    outputs: int
    digest: str  # of its weights and its preprocessing
    device: torch.device
    card: Card
    class_names: Sequence[str] | None = None  # one per output
    class_ids: Sequence[int] | None = None
    files: Sequence[Path] = ()  # that it was read from
    network: Callable[..., Any] | None = None  # where it is a Python object
    framing: Framing = field(default=Framing())

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, outputs={self.outputs})"

    @property
    @abstractmethod
    def size(self) -> Size:
        """The height and width of its input."""

    @property
    @abstractmethod
    def has_gradients(self) -> bool: ...

    @property
    def parts(self) -> Sequence["Model"]:
        """The models that it is made of. The last names the signs."""
        return (self,)

    @property
    def bare(self) -> Self:
        """The model without its defence."""
        return self

    @property
    def is_defended(self) -> bool:
        return self.bare is not self

    @property
    def is_ours(self) -> bool:
        return self.card["format"] == OURS

    @property
    def is_code(self) -> bool:
        """Whether a part of it is a user's Python code, which no hash covers wholly."""
        return any(part.network is not None for part in self.parts)

    @property
    def is_served(self) -> bool:
        return any(part.card["format"] == SERVED for part in self.parts)

    @property
    def is_rig(self) -> bool:
        """Whether it is known only by its answers to a handout, and so cannot be asked about other pictures."""
        return self.card["format"] == RIG

    def named(self, name: str) -> Self:
        return replace(self, name=name)

    def as_classifier(self) -> "Classifier":
        if not isinstance(self, Classifier):
            raise InputError(f"{self.name} is a detector, and this needs a classifier of single signs.")
        return self

    def as_detector(self) -> "Detector":
        if not isinstance(self, Detector):
            raise InputError(f"{self.name} is a classifier, and this needs a detector of signs in frames.")
        return self


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Classifier(Model):
    target: Target
    pictures: dict[str, bytes] = field(default_factory=dict)  # that its training drew
    defence: "Defence | None" = None

    @property
    def size(self) -> Size:
        return self.target.size

    @property
    def has_gradients(self) -> bool:
        return bool(self.target.surrogates)

    @property
    def bare(self) -> "Classifier":
        return self.defence.around if self.defence else self

    def __call__(self, images: Tensor) -> Tensor:
        """Return the scores of N×3×H×W floats in 0..1, at the model's `size`."""
        if images.shape[1:] != (3, *self.size) or not 0 <= images.min() <= images.max() <= 1:
            raise InputError(f"{self.name} takes N×3×{self.size[0]}×{self.size[1]} floats in 0..1.")
        return self.target.judge(images.to(self.device))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detector(Model):
    pipeline: DetectorPipeline
    input_size: Size
    stages: tuple["Detector", Classifier] | None = None  # where a classifier reads what a detector finds

    @property
    def size(self) -> Size:
        return self.input_size

    @property
    def has_gradients(self) -> bool:
        return self.pipeline.has_gradients

    @property
    def parts(self) -> Sequence[Model]:
        return self.stages or (self,)


@dataclass(frozen=True, eq=False)
class Defence(ABC):
    """A wrapper around a classifier that answers in its place."""

    around: Classifier

    @abstractmethod
    def wrapped(self) -> Classifier:
        """Return the defended model, under a name that says so."""

    @property
    @abstractmethod
    def passes_per_answer(self) -> int:
        """The fewest passes of the bare model that one answer takes."""

    @abstractmethod
    def cost(self, images: Tensor) -> dict[str, Any]:
        """Measure its cost on these images, for the report."""

    @abstractmethod
    def exported(self, graph: "onnx.ModelProto", adapted: Adapted) -> "onnx.ModelProto":
        """Return the bare model's graph with the defence around it."""
