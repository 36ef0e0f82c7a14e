"""What became of one sign. Only a `Trial` makes outcomes."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np


class HeldPlace(TypedDict):
    """Where a plain sticker that stays in place came closest to defeating an approach."""

    place: int
    kept: tuple[int, str] | None  # the place and the fill of the most harmful one


class Details(TypedDict, total=False):
    """What a search noted of one sign. It is stored with the results, and a user's attack may add keys of its own."""

    # The trial notes these.
    attack: str  # the one whose proposal met the goal
    inherited: bool  # a weaker attack had broken the sign already
    near_tie: bool  # rounding could have changed the answer
    unanswered: bool  # a rig's table lacks the picture
    random_outputs: bool  # the model scored the same image in two ways
    untried: bool  # no change was proposed
    window: tuple[int, int] | None  # the size of the part of a frame that was searched
    only_window_fooled: bool
    # The proposal that met the goal.
    step: int
    parameters: list[float]  # of an effect, such as a shadow's corners
    boxes: list[list[float]]  # the frame's labelled ones, where the effect moved them
    position: list[int]  # of a sticker's top left corner
    side: int
    fill: str
    # Gradients.
    repairs: list[str]
    no_gradient: bool
    wrong_gradient: bool
    tried_gradients: bool
    tried_transfer: bool
    went_uphill: bool
    only_copy_fooled: bool
    # Whether the search was strong enough.
    late: bool  # it succeeded only in the second half of its steps
    late_in_cascade: bool
    is_late: bool  # it succeeded only with the last of its queries
    is_blind: bool  # every query got the same score
    queries: int
    search_came_closer: bool
    survives_unbounded: bool
    # Square stickers.
    placements: int
    exhaustive: bool
    fell_to_denser_search: bool
    near_miss_fell: bool
    closest: list[int] | HeldPlace  # where a stronger attack carries on
    harm_map: str  # one bit for each position, in hexadecimal
    # Phantoms.
    phantom: str  # what was shown
    had_no_room: bool
    # Stickers for a whole class.
    sticker: str  # a PNG file in base64
    is_alone: bool  # the data has no other sign of the class to search on
    is_cross_validated: bool
    search_photos: int
    search_fooled: int


@dataclass(frozen=True)
class Outcome:
    correct: bool  # under an attack: whether the attacker's goal was never met
    predicted: int  # the answer that met the goal, or else the answer on the clean image
    details: Details = field(default_factory=Details)
    example: np.ndarray | None = None  # the H×W×3 bytes that fooled the model, before any condition over the attack
    legible: bool = True  # an estimate, of the picture that the model saw
