"""What a model has trained on besides clean images. Its figures under such threats say less about others."""

from collections.abc import Mapping
from typing import Any, TypedDict

from robustsign.data.dataset import Dataset

RECROPS = {"recrops": "geometry"}
OTHER_LIGHT = {"other light and backgrounds": "colour_cast"}
NOISE = {"crafted noise": "linf"}
STICKERS = {"crafted stickers": "sticker"}


class Exposure(TypedDict):
    views: dict[str, str]  # each in words, with the family of the threats that it resembles, if any
    is_complete: bool  # false where others trained the model, or did so first


def exposure_of(card: Mapping[str, Any], dataset: Dataset | None = None) -> Exposure:
    """Return the exposure that a model records. `dataset` may be its training data."""
    recorded = card.get("exposure")
    if not (isinstance(recorded, dict) and isinstance(recorded.get("views"), dict)):
        return Exposure(views={}, is_complete=False)
    views = {str(words): str(family) for words, family in recorded["views"].items()}
    if recorded.get("recrops_unless_in_studio"):
        if dataset is None or dataset.digest != card.get("trained_on"):
            views["recrops (unless it trained in the studio)"] = "geometry"
        elif not dataset.in_studio:
            views |= RECROPS
    return Exposure(views=views, is_complete=recorded.get("is_complete") is True)


def has_trained_on(exposure: Exposure, family: str) -> bool:
    """Return whether a model trained on this family. Stickers also count for families such as sticker_3d."""
    return any(seen and f"{family}_".startswith(f"{seen}_") for seen in exposure["views"].values())
