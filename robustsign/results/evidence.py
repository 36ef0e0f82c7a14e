"""The parts of the results that take the models and the data to make. Paths are those of `Results.pictures`."""

from dataclasses import dataclass, field
from typing import Any, TypedDict


class Example(TypedDict):
    """One saved failure. Classes are rows of the class table."""

    model: str
    condition: str
    severity: int
    image: int
    label: int
    true_output: int
    predicted: int
    file: str
    clean: str


@dataclass
class Evidence:
    examples: list[Example] = field(default_factory=list)
    samples: dict[str, str] = field(default_factory=dict)  # by threat: a picture of it
    sticker_maps: list[dict[str, Any]] = field(default_factory=list)
    latents: dict[str, dict[str, Any]] = field(default_factory=dict)  # by model
    patch_cleanser: dict[str, dict[str, Any]] = field(default_factory=dict)  # by model: what the wrapper costs
    # The rows of the CSV files of these names.
    envelope: list[dict[str, Any]] = field(default_factory=list)
    stickers_3d: list[dict[str, Any]] = field(default_factory=list)
    rejection: list[dict[str, Any]] = field(default_factory=list)
    evidence_key: str = ""  # of what it was made for; empty until it is whole
