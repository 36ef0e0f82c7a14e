"""What every kind of model file is read into."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from robustsign.attacks.target import Scorer, Target
from robustsign.core.errors import ModelError
from robustsign.models.formats.adapters import Adapted
from robustsign.models.formats.metadata import class_names
from robustsign.models.formats.preprocessing import Integers

Shape = tuple[int | None, ...]  # None for a dimension that is free
Shrinker = Callable[[int, bool], AbstractContextManager["Supplied"]]  # from the side of a square input
_OTHER_TASKS = ("segment", "pose", "obb", "semantic", "depth")  # of Ultralytics' models


@dataclass(eq=False)
class Supplied:
    """A user's model as it came. Each format says how it becomes a `target`, and what its `identity` is."""

    name: str
    format: str
    network: Callable[[Tensor], Any]  # from preprocessed inputs to all its outputs
    files: Sequence[Path] = ()  # the first is the one to open
    input_shape: Shape | None = None
    integers: Integers | None = None
    class_names: Sequence[str] | None = None  # one per output
    stated: Mapping[str, Any] = field(default_factory=dict)  # its own preprocessing, under the names of the flags
    facts: dict[str, Any] = field(default_factory=dict)  # for the report
    notes: list[str] = field(default_factory=list)  # each a sentence that lacks only the model's name in front
    given: Callable[..., Any] | None = None  # the user's own object, where it is one
    metadata: Mapping[str, Any] = field(default_factory=dict)  # all that it says about itself
    input_names: Sequence[str] = ()  # where they are known; the first takes the images

    @cached_property
    def sha256(self) -> str | None:
        """Return the hash of its files. For one file, it is what sha256sum prints."""
        return hash_files(self.files) if self.files else None

    @property
    def fixed_batch(self) -> int | None:
        return self.input_shape[0] if self.input_shape else None

    @property
    def may_be_random(self) -> bool:
        """False only where its format shows that it draws no random numbers."""
        return True

    @property
    def has_free_size(self) -> bool:
        return self.input_shape is None or None in self.input_shape[1:]

    def take_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Take the class names and the preprocessing from what the model says about itself."""
        task = metadata.get("task")
        if task in _OTHER_TASKS:
            raise ModelError(f"{self.name} is a model for the task '{task}'. Export one for 'detect'.")
        self.metadata = metadata
        self.class_names = class_names(metadata)
        stated: dict[str, Any] = {}
        if metadata.get("imgsz") and self.has_free_size:
            stated["image_size"] = metadata["imgsz"]
        if task == "classify":
            stated["fit"] = "center"
        if task in ("classify", "detect") and self.integers and self.integers.scale:
            stated["input_range"] = 1  # its integers stand for that, and need not be the pixels' own bytes
        self.stated = {**stated, **self.stated}

    def file_facts(self) -> dict[str, Any]:
        """Return the entries of its card that say where it came from. Several files each get their own hash."""
        files = [{"name": file.name, "sha256": hash_files([file])} for file in self.files if len(self.files) > 1]
        return {"format": self.format, "sha256": self.sha256} | ({"files": files} if files else {})

    def check_preprocessing(self, given: Mapping[str, Any]) -> None:
        """Raise if `stated` is known to be wrong, unless the settings that the user has `given` replace it."""

    def target(self, adapted: Adapted, probe: Tensor) -> Target:
        """Return the model as a black box that `adapted` runs. Formats add the gradients that they can."""
        return Target(adapted, (probe.shape[2], probe.shape[3]))

    def identity(self, scorer: Scorer, probe: Tensor) -> list[str | None]:
        """Return hashes that change whenever outcomes might, and not otherwise: stored outcomes go by them."""
        return [self.sha256]

    def threshold(self) -> float:
        """Return the score under which this detector drops boxes by itself, or 0 if it is not known to."""
        return 0

    def normalisation(self) -> Mapping[str, Any]:
        """Return the `mean` and `std` that this detector states for pixels in 0..1, if it does."""
        return {}

    def with_every_box(self) -> AbstractContextManager["Supplied"]:
        """Open this detector without its own threshold and NMS, as far as the format allows that."""
        return nullcontext(self)

    def shrinker(self, size: tuple[int, int], layout: str) -> Shrinker | None:
        """Return a function that opens this detector for a smaller input than `size`, if the format allows that."""
        return None


def hash_files(files: Sequence[Path]) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()


def hash_tensors(tensors: Mapping[str, Any]) -> str:
    plain = {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items() if _is_plain_tensor(t)}
    return hashlib.sha256(save(plain)).hexdigest()


def _is_plain_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_quantized
