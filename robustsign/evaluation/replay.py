"""Confirms a run's saved examples on the model again, from the PNG files alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import is_within
from robustsign.attacks.detectors.boxes import LabelledBoxes
from robustsign.attacks.detectors.scene import FrameScene
from robustsign.attacks.detectors.sign import SignInFrame
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.sign import Crop, Sign
from robustsign.attacks.target import decide
from robustsign.core.errors import InputError
from robustsign.data.photos.decoding import open_photo
from robustsign.models.card import PATCH_CLEANSER_SUFFIX, RIG, Card
from robustsign.models.formats.user_code import names_code
from robustsign.models.model import Detector, Model
from robustsign.models.opening import Opener
from robustsign.models.serving.address import is_address
from robustsign.models.spec import ModelSpec, PartSpec
from robustsign.results.evidence import Example
from robustsign.threats.abilities import HasFurtherLimits, sized_for
from robustsign.threats.description import Description
from robustsign.threats.registry import built_in
from robustsign.threats.threat import Attack, blaming
from robustsign.threats.users import load_threat


@dataclass
class Replayed:
    confirmed: int = 0
    faults: list[str] = field(default_factory=list)


def reopen(
    folder: Path, name: str, card: Card, sources: Sequence[str | None], device: torch.device, trust: bool
) -> Model:
    """Open the model of the run from where it was then, or from `sources`, by part. Another model is refused."""
    if card["format"] == RIG:
        raise InputError(f"{name} is known only by its answers to a handout, so it cannot be asked again.")

    def open_part(position: int, part: PartSpec) -> Model:
        called = f"the classifier of {name}" if position else name
        place = sources[position] or _former_place(folder, called, part, trust)
        model = Opener(part.settings, device, trust).open(place)
        if part.source and part.sha256 != model.card["sha256"]:
            raise InputError(
                f"{place} is not the model that was tested as {called}: its hash differs. Name that one with --model."
            )
        return model

    return ModelSpec.of(card).open(open_part)


def _former_place(folder: Path, name: str, part: PartSpec, trust: bool) -> str:
    saved = folder / "models" / name.removesuffix(PATCH_CLEANSER_SUFFIX)
    place = str(saved) if saved.is_dir() else part.source
    if not place:
        raise InputError(f"{name} came from a Python session. Name it with --model file.py:function.")
    if is_address(place):  # results may come from anyone, and a token would go along
        raise InputError(f"Replaying would send pictures to {place}, which the results name. Name it with --model.")
    if names_code(place) and not trust:
        raise InputError(f"Replaying would run the code {place}, which the results name. Pass --trust to allow that.")
    return place


def reopen_attack(about: Description, settings: Mapping[str, Any], sources: Sequence[str], trust: bool) -> Attack:
    """Return the threat that knows this attack's budget, under the run's stored attack settings."""
    ours = built_in()
    attack = ours.get(about.name) or ours.get(about.checked_by) or _users_attack(about, sources, trust)
    assert isinstance(attack, Attack)
    return attack.with_limits(settings) if isinstance(attack, HasFurtherLimits) else attack


def _users_attack(about: Description, sources: Sequence[str], trust: bool) -> Attack:
    """Load it from `sources`, or else from where it was."""
    if not sources and not (about.source and trust):
        raise InputError(
            f"Checking the budget of {about.name} would run its code. "
            f"Name it with --threat {about.source or 'FILE.py:' + about.name}."
        )
    for threat in map(load_threat, sources or [about.source]):
        is_same_code = threat.author and about.code_digest in ("", threat.author.digest)
        if isinstance(threat, Attack) and threat.name == about.name and is_same_code:
            return threat
    raise InputError(f"The code of {about.name} is not what was run. Name the earlier version with --threat.")


@torch.no_grad()
def replay(
    folder: Path, model: Model, examples: Sequence[Example], attacks: Mapping[str, Attack]
) -> dict[str, Replayed]:
    """Count by condition the examples that still fool the model within their budget, and say what ails the rest."""
    found: dict[str, Replayed] = {}
    for example in examples:
        tally = found.setdefault(example["condition"], Replayed())
        attack = attacks.get(example["condition"])
        picture = _picture(folder / example["file"], model)
        clean = _picture(folder / example["clean"], model)
        sign = _sign_of(_before_condition(example), clean, folder, model, bool(attack and attack.on_frames == "sign"))
        attacked = _picture(folder / example["attacked"], model) if "attacked" in example else picture
        is_whole = picture.shape == attacked.shape == clean.shape
        if not is_whole or (attack and not _is_allowed(attack, example, sign, attacked)):
            tally.faults.append(f"{example['file']} is over its budget")
        elif _answer(example, picture, folder, model) == example["true_output"]:
            tally.faults.append(f"{example['file']} does not fool the model")
        else:
            tally.confirmed += 1
    return found


def _before_condition(example: Example) -> Example:
    """Return the example with its sign's box where the attack met it. A condition may have moved it since."""
    if "frame" not in example or "clean_box" not in example:
        return example
    return example | {"frame": example["frame"] | {"boxes": [example["clean_box"]] * len(example["frame"]["boxes"])}}


def _answer(example: Example, picture: Tensor, folder: Path, model: Model) -> int:
    return int(decide(_sign_of(example, picture, folder, model, is_box=False).target.judge(picture)))


def _picture(path: Path, model: Model) -> Tensor:
    return to_floats(np.array(open_photo(path))[None], model.device)


def _sign_of(example: Example, clean: Tensor, folder: Path, model: Model, is_box: bool) -> Sign:
    if isinstance(model, Detector):
        facts = example["frame"]
        outputs = clean.new_tensor(facts["outputs"]).long()
        labelled = LabelledBoxes(clean.new_tensor(facts["boxes"]).view(-1, 4), outputs, facts["are_placed"])
        if phantom := example.get("phantom"):
            ignored = clean.new_tensor(phantom["ignored"]).view(-1, 4)
            return FrameScene(model.pipeline, clean, labelled, ignored, phantom["sign_side"])
        return SignInFrame.of(model.pipeline, clean, labelled, example["sign"], is_box)
    regions = _picture(folder / example["region"], model)[:, 0] > 0 if "region" in example else None
    around = _picture(folder / example["surroundings"], model) if "surroundings" in example else None
    batch = Batch(clean, torch.tensor([example["true_output"]]), [example["image"]], 0, regions, around)
    classifier = model.as_classifier()
    return Crop(
        batch, replace(classifier.target, judge=classifier)
    )  # the model itself refuses a picture of another size


def _is_allowed(attack: Attack, example: Example, sign: Sign, picture: Tensor) -> bool:
    image = sign.cut(picture)
    if not torch.equal(sign.pasted(image), picture):
        return False
    if "attacked" in example and torch.equal(image, sign.batch.images):  # the condition alone fooled the model
        return True
    parameters = picture.new_tensor([example["parameters"]]) if "parameters" in example else None
    with blaming(attack):
        return is_within(sized_for(sign, replace(attack, severity=example["severity"])), image, sign.batch, parameters)
