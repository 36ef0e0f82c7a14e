"""Shows drawn phantoms one after the other, until one is accepted."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustsign.attacks.approaches.trial import ApproachTrial
from robustsign.attacks.phantoms.drawings import KINDS, UNIT, WIDEST, Drawing
from robustsign.attacks.phantoms.places import free_in_all, random_place
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import decide

SCALES = (2, 1.5, 1)  # of a usual sign. Each kind is shown once at each


def widest(sign_side: int) -> int:
    return round(max(SCALES) * WIDEST * sign_side)


@torch.no_grad()
def show(approach: ApproachTrial, signs: Sequence[Image.Image], kinds: int, sign_side: int, name: str) -> None:
    """Show the first `kinds` of phantom. `signs` are the pictures that they may carry."""
    frames = approach.frames
    is_free = free_in_all(frames)
    row = approach.label.new_zeros(1)
    was_shown = False
    for kind, draw in list(KINDS.items())[: kinds if signs else 0]:
        (rng,) = frames[0].generators(row, kind)
        for scale in SCALES:
            drawing = draw(signs[int(rng.integers(len(signs)))], rng)
            width, height = (max(1, round(scale * sign_side * side / UNIT)) for side in drawing.picture.size)
            place = random_place(is_free, height, width, rng)
            if not (place and approach.stands):
                continue
            was_shown = True
            small = drawing._replace(picture=drawing.picture.resize((width, height), Image.Resampling.LANCZOS))
            proposal = [_with(small, place, frame.batch.images) for frame in frames]
            if len(frames) == 1 or _fools_the_middle_frame(approach, proposal):
                approach.submit(proposal, name, phantom=kind, position=list(place))
    approach.note(had_no_room=not was_shown)


def _fools_the_middle_frame(approach: ApproachTrial, proposal: Sequence[Tensor]) -> bool:
    """What fails there is not worth a pass of every frame."""
    middle = len(proposal) // 2
    answer = decide(approach.frames[middle].target.judge(proposal[middle]))
    return bool(approach.goal.is_met(answer, approach.label[None]))


def _with(drawing: Drawing, place: tuple[int, int], frame: Tensor) -> Tensor:
    colours, cover = to_floats(np.array(drawing.picture)[None], frame.device).split(3, 1)
    changed = frame.clone()
    top, left = place
    behind = changed[..., top : top + cover.shape[2], left : left + cover.shape[3]]
    behind += cover * (colours * (1 - behind) if drawing.is_light else colours - behind)
    return changed
