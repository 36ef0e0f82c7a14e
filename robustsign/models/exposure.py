"""What a model has trained on besides clean images. Its figures under such threats say less about others."""

from collections.abc import Mapping
from typing import Any, TypedDict

from robustsign.data.dataset import Dataset

RECROPS = {"recrops": "geometry"}
_NOISE, _STICKERS, _MASKS = {"crafted noise": "linf"}, {"crafted stickers": "sticker"}, {"grey masks": "sticker"}


class Exposure(TypedDict):
    views: dict[str, str]  # each in words, with the family of the threats that it resembles, if any
    is_complete: bool  # false where others trained the model, or did so first


def exposure_of(card: Mapping[str, Any], dataset: Dataset | None = None) -> Exposure:
    """As the model records it, or else as the recipe of one of ours implies. `dataset` may be its training data."""
    if isinstance(stated := card.get("exposure"), dict) and isinstance(stated.get("views"), dict):
        views = {str(words): str(family) for words, family in stated["views"].items()}
        return Exposure(views=views, is_complete=stated.get("is_complete") is True)
    if "recipe" not in card:
        return Exposure(views={}, is_complete=False)
    is_users_method = "encoder.onnx" in card["architecture"].get("graphs", {})
    own_data = dataset if dataset and dataset.digest == card["trained_on"] else None
    return Exposure(views=_views(card, own_data), is_complete=not is_users_method)


def has_trained_on(exposure: Exposure, family: str) -> bool:
    """Stickers prepare a model for every family whose name starts so, such as sticker_3d."""
    return any(seen and f"{family}_".startswith(f"{seen}_") for seen in exposure["views"].values())


def _views(card: Mapping[str, Any], own_data: Dataset | None) -> dict[str, str]:
    recipe, supervision = card["recipe"], card["training"]["supervision"]
    if hardening := recipe.get("hardening"):
        views = RECROPS | {"bands of shade": "shadow"}
        for share, view in (
            ("refilter_share", {"random filters": ""}),
            ("noise_share", _NOISE),
            ("sticker_share", _STICKERS),
            ("mask_share", _MASKS),
        ):
            views |= view if hardening[share] else {}
        return views
    if "encoder" in recipe:
        return RECROPS if "recropped" in supervision else {}
    attack = _NOISE if "PGD" in supervision else _STICKERS if "sticker" in supervision else {}
    if own_data is None:  # the first release did not record whether it trained in the studio
        return attack | {"recrops (unless it trained in the studio)": "geometry"}
    return attack if own_data.in_studio else attack | RECROPS
