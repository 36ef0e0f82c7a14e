"""What opens a model again: in `replay`, and on another machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from robustsign.config.model import ModelSettings
from robustsign.models.card import Card
from robustsign.models.defences import with_patch_cleanser
from robustsign.models.detectors.opening import with_classifier
from robustsign.models.formats.outputs import DEFAULT_OUTPUT
from robustsign.models.model import Model


@dataclass(frozen=True)
class PartSpec:
    """One network."""

    source: str
    sha256: str | None
    settings: ModelSettings
    patch_cleanser: int | None  # the sticker's side, where it is wrapped


@dataclass(frozen=True)
class ModelSpec:
    parts: tuple[PartSpec, ...]  # a classifier or a detector, or a detector and the classifier that reads for it
    crop_margin: float = 0

    @classmethod
    def of(cls, card: Card) -> "ModelSpec":
        cards = [card, card["classifier"]] if "classifier" in card else [card]
        parts = [
            PartSpec(one["source"], one["sha256"], stated_settings(one), one.get("patch_cleanser")) for one in cards
        ]
        return cls(tuple(parts), cards[-1].get("crop_margin", 0))

    def open(self, open_part: Callable[[int, PartSpec], Model]) -> Model:
        """Put the model together. `open_part` opens the bare network at a position among the parts."""
        models = []
        for position, part in enumerate(self.parts):
            model = open_part(position, part)
            models.append(with_patch_cleanser(model, part.patch_cleanser) if part.patch_cleanser else model)
        return with_classifier(models[0], models[1], self.crop_margin) if len(models) == 2 else models[0]


def stated_settings(card: Card) -> ModelSettings:
    """Return the settings that open a model again as its card records it, whatever its file states.

    Older cards leave out the settings that were at their default.
    """
    recorded = {key: value for key, value in card.get("preprocessing", {}).items() if key != "grey"}
    numbers = [str(output) for output in range(card.get("outputs", 0))]
    # A card may come from anyone, so it names no file and no code to open.
    reading: dict[str, Any] = {
        "classifier": None,
        "model_output": card.get("output", DEFAULT_OUTPUT),
        "classes": numbers or None,
    }
    if "detector" in card:
        reading["detector_layout"] = card["detector"]["layout"]
    return ModelSettings.model_validate(ModelSettings().model_dump() | recorded | reading)
