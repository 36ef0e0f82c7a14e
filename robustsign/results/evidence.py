"""The parts of the results that take the models and the data to make. Paths are those of `Results.pictures`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

_CLOSE_UP_SPAN = 1.8  # in lengths of the box


def close_up_of(box: Sequence[float]) -> tuple[int, int, int, int]:
    """Return the part of a frame that the saved close-up of this box shows."""
    left, top, right, bottom = box
    x = (left + right) / 2
    y = (top + bottom) / 2
    reach = _CLOSE_UP_SPAN * max(right - left, bottom - top) / 2
    return round(x - reach), round(y - reach), round(x + reach) + 1, round(y + reach) + 1


class Found(TypedDict):
    box: list[float]
    score: float
    answer: int  # a row of the class table


class FrameFacts(TypedDict):
    """Of a saved frame. Boxes are left, top, right and bottom, in its pixels."""

    boxes: list[list[float]]  # of its labelled signs
    outputs: list[int]  # their classes, as the model's outputs
    are_placed: bool  # false where the data has no boxes
    found: list[Found]  # by the detector


class FalseAlarm(TypedDict):
    """A frame with imagined signs."""

    model: str
    condition: NotRequired[str]  # older results have clean frames only, and any false alarm in them
    photo: str  # its name in the data
    file: str
    frame: FrameFacts
    rows: list[int]  # of the false alarms among what was found


class PhantomFacts(TypedDict):
    box: list[float]  # of the false sign
    sign_side: int  # of a usual sign, by which the budget goes
    ignored: list[list[float]]  # boxes in which nothing counts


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
    legible: NotRequired[bool]
    hides_difference: NotRequired[bool]  # whether a sticker covers what tells the true class from the answer
    # What the check of its budget takes beside the clean image.
    attacked: NotRequired[str]  # for an attack under a condition: the picture before that
    clean_box: NotRequired[list[float]]  # the sign's box before a condition or the attack moved it
    parameters: NotRequired[list[float]]
    region: NotRequired[str]
    surroundings: NotRequired[str]
    # For a detector, whose files are whole frames.
    frame: NotRequired[FrameFacts]
    sign: NotRequired[int]  # which of the frame's
    phantom: NotRequired[PhantomFacts]  # in place of a sign. The label is then -1
    close_ups: NotRequired[list[str]]  # of the clean frame, and of any changed one


class ExplainedExample(Example):
    evidence: list[list[float]]  # by latent: its log-likelihood ratio on the clean and on the failing image
    circuit: dict[str, Any]  # of the true class


class Latents(TypedDict):
    names: list[str]
    shifts: dict[str, list[float]]  # by threat, in standard deviations
    traversals: NotRequired[str]
    failure: NotRequired[ExplainedExample]


class StickerMap(TypedDict):
    model: str
    label: int
    images: int
    file: str  # white where a sticker that is centred there fools the model on all the images
    clean: str


class Strip(TypedDict):
    """One approach as a threat left it."""

    model: str
    condition: str
    images: list[int]
    file: str  # their pictures side by side


class RejectionPoint(TypedDict):
    model: str
    condition: str
    withheld_in_validation: float
    n: int
    coverage: float
    error: float  # the share of all images that get an answer, and a wrong one
    error_among_answers: float
    ci_low: float
    ci_high: float
    bound: str
    status: NotRequired[str]


Band = TypedDict(
    "Band",
    {
        "model": str,
        "attribute": str,
        "title": str,
        "from": float,
        "to": float,
        "n": int,
        "accuracy": float,
        "ci_low": float,
        "ci_high": float,
    },
)


@dataclass
class Evidence:
    examples: list[Example] = field(default_factory=list)
    false_alarms: list[FalseAlarm] = field(default_factory=list)
    samples: dict[str, str] = field(default_factory=dict)  # by threat: a picture of it
    sticker_maps: list[StickerMap] = field(default_factory=list)
    strips: list[Strip] = field(default_factory=list)
    latents: dict[str, Latents] = field(default_factory=dict)  # by model
    patch_cleanser: dict[str, dict[str, Any]] = field(default_factory=dict)  # by model: what the wrapper costs
    # The rows of the CSV files of these names.
    envelope: list[Band] = field(default_factory=list)
    stickers_3d: list[dict[str, Any]] = field(default_factory=list)  # its threat chooses the columns
    stickers_universal: list[dict[str, Any]] = field(default_factory=list)  # likewise
    rejection: list[RejectionPoint] = field(default_factory=list)
    evidence_key: str = ""  # of what it was made for; empty until it is whole
