"""Models wrapped in PatchCleanser. They are named MODEL+patchcleanser, and can be used like any other."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from robustsign.attacks.certificates.patch_cleanser import MASKS_PER_SIDE, PatchCleanser
from robustsign.attacks.target import Target
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.models.model import Model

SUFFIX = "+patchcleanser"


def with_patch_cleanser(model: Model, sticker: int) -> Model:
    """Against square stickers of this side. A hardened model gets as many masks as it trained on."""
    if model.inner:
        same_size = model.card["patch_cleanser"] == sticker
        return model if same_size else with_patch_cleanser(model.inner, sticker).named(model.name)
    bare = model.target
    if not 0 < sticker <= min(bare.size):
        raise InputError(f"PatchCleanser around {model.name} needs a --sticker-size from 1 to {min(bare.size)}.")
    per_side = model.card.get("recipe", {}).get("hardening", {}).get("masks_per_side", MASKS_PER_SIDE)
    wrapper = PatchCleanser(bare.judge, model.outputs, bare.size, sticker, per_side).to(model.device).eval()
    facts = {key: value for key, value in model.card.items() if key != "rejection_thresholds"}
    return replace(
        model,
        name=model.name + SUFFIX,
        target=Target(wrapper, bare.size, bare.surrogates, faithful=False),
        digest=storage.digest([model.digest, SUFFIX, sticker, per_side]),
        card=facts | {"patch_cleanser": sticker},
        inner=model,
    )


@torch.no_grad()
def cost(model: Model, images: Tensor) -> dict[str, Any]:
    """Of a wrapped model, in passes of the bare one per image."""
    wrapper = model.target.judge
    assert isinstance(wrapper, PatchCleanser)
    before = wrapper.passes
    wrapper(images)
    return {
        "masks": len(wrapper.masks),
        "mask_size": [int(wrapper.masks[0].any(axis).sum()) for axis in (1, 0)],
        "passes_per_answer": (wrapper.passes - before) / len(images),
        "passes_per_certificate": len(wrapper.pairs),
    }
