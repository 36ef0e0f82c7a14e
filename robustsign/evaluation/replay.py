"""Confirms a run's saved examples on the model again, from the PNG files alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustsign.attacks.harness import Budget, LinfBudget, StickerBudget
from robustsign.attacks.pixels import to_floats, to_levels
from robustsign.attacks.target import decide
from robustsign.classifiers.formats.torch_files import names_a_function
from robustsign.core.errors import InputError
from robustsign.data.photos import open_photo
from robustsign.models.defences import SUFFIX, cleansed
from robustsign.models.model import Model
from robustsign.models.opening import Opener, stated_settings
from robustsign.results.names import threat_of

_BUDGETS: dict[str, type[LinfBudget | StickerBudget]] = {"linf": LinfBudget, "sticker": StickerBudget}


@dataclass
class Replayed:
    confirmed: int = 0
    faults: list[str] = field(default_factory=list)


def reopen(
    folder: Path, name: str, info: Mapping[str, Any], source: str | None, device: torch.device, trust: bool
) -> Model:
    """The model of the run, from where it was then or from `source`. Another model is refused."""
    facts = info["models"][name]
    if source is None:
        own = folder / "models" / name.removesuffix(SUFFIX)
        source = str(own) if own.is_dir() else facts["source"]
        if not source:
            raise InputError(f"{name} came from a Python session. Name it with --model file.py:function.")
        if names_a_function(source) and not trust:
            raise InputError(
                f"Replaying would run the code {source}, which the results name. Pass --trust to allow that."
            )
    model = Opener(stated_settings(facts), device, trust).open(source)
    if facts["source"] and facts["sha256"] != model.card["sha256"]:
        raise InputError(
            f"{source} is not the model that was tested as {name}: its hash differs. Name that one with --model."
        )
    return cleansed(model, facts["patch_cleanser"]) if "patch_cleanser" in facts else model


@torch.no_grad()
def replay(folder: Path, model: Model, examples: list[dict[str, Any]]) -> dict[str, Replayed]:
    """By condition: how many examples still fool the model within their budget, and what is wrong with the rest."""
    found: dict[str, Replayed] = {}
    for example in examples:
        image, clean = (
            to_floats(np.array(open_photo(folder / example[key]))[None], model.device) for key in ("file", "clean")
        )
        kind = _BUDGETS.get(threat_of(example["condition"]))
        budget: Budget | None = kind(example["severity"]) if kind else None
        tally = found.setdefault(example["condition"], Replayed())
        if image.shape != clean.shape or (
            budget and not budget.allows(to_levels(image) - to_levels(clean), None).all()
        ):
            tally.faults.append(f"{example['file']} is over its budget")
        elif decide(model(image)).item() == example["true_output"]:
            tally.faults.append(f"{example['file']} does not fool the model")
        else:
            tally.confirmed += 1
    return found
