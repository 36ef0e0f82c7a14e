"""A recipe is the part of the settings that some stored work depends on. Its digest names that work."""

from typing import Any

from robustsign.config.section import Section
from robustsign.config.settings import Settings

_SCHEDULE = "steps batch_size learning_rate review_interval"
_BASELINE = f"{_SCHEDULE} width optimiser attack_steps until_converged"
# Format 1 states these even at their defaults. Never add to this table.
_ALWAYS_STATED = {
    "render": "scene size colours angles train_scenes val_scenes test_scenes preset signs backgrounds",
    "speed": "mixed_precision compile",
    "encoder": f"{_SCHEDULE} method encoder_rate latents decoder likelihood pair_changes pair_share gate alpha gamma "
    "omega swap_ramp kl_start kl_target kl_ramp beta_min integral_gain surplus_cost beta capacity capacity_weight "
    "tc_weight discriminator_width sparsity decision components",
    "heads": f"{_SCHEDULE} latents spn_smallest_slice",
    "cnn": _BASELINE,
    "fsr": _BASELINE,
    "kemlp": f"{_BASELINE} rules distrust sticker_candidates",
    "hardening": f"{_BASELINE} refilter_share noise_share sticker_share mask_share noise_levels sticker_side "
    "mask_candidates masks_per_side",
}


def recipe_of(settings: Settings, *sections: str) -> dict[str, Any]:
    """The seed, the speed-ups and these sections."""
    return {"seed": settings.seed} | {name: stated(name, getattr(settings, name)) for name in ("speed", *sections)}


def stated(name: str, section: Section) -> dict[str, Any]:
    """A setting at its default is left out, so that adding one sets no stored work aside."""
    always, changed = _ALWAYS_STATED.get(name, "").split(), section.model_dump(exclude_defaults=True)
    return {key: value for key, value in section.model_dump().items() if key in always or key in changed}
