"""What is known of a model beside its answers. It imports no torch, so that reports can read it."""

from typing import Any, NotRequired, TypedDict

from robustsign.models.exposure import Exposure

# The formats that other code must know. A reader of files may name any other.
OURS = "robustsign"
ONNX = "ONNX"
PYTHON = "Python"
SERVED = "Open Inference Protocol"
RIG = "answers to a handout"

PATCH_CLEANSER_SUFFIX = "+patchcleanser"  # ends the name of a wrapped model


class FileFacts(TypedDict):
    name: str
    sha256: str


class ServerFacts(TypedDict):
    """As the server states them. Each is empty where it does not."""

    name: str
    version: str
    model_version: str


class DetectorFacts(TypedDict):
    layout: str  # of its outputs
    score: float  # the threshold in force
    nms_overlap: float | None
    grading: NotRequired[int]  # the revision of how its boxes were graded; 1 before format 3


class TrainingFacts(TypedDict):
    profile: str
    steps: int
    batch_size: int
    converged: bool
    seconds: int
    hardware: str
    supervision: str  # in words
    hardened: bool
    attempts: NotRequired[int]


class Architecture(TypedDict):
    """What builds one of our networks. Each has further entries of its own."""

    name: str
    head: NotRequired[str]  # of an encoder's latents
    reads: NotRequired[dict[str, int]]  # the latents that the head reads, by their names


class Card(TypedDict, total=False):
    """It is stored with results, and in part in model.json and in exported files."""

    # Where it came from.
    source: str  # empty for an object that was passed from Python
    format: str
    sha256: str | None  # of its file
    files: list[FileFacts]  # where it has several
    server: ServerFacts  # where it is served
    given_name: str  # before it was told apart from others of that name
    notes: list[str]
    # How a user's model is run.
    preprocessing: dict[str, Any]  # under the names of the settings
    output: str  # which one holds the scores, where several could
    outputs: int  # where that number cannot be read from the model as it is tested
    one_at_a_time: bool
    final_softmax: bool
    detector: DetectorFacts
    classifier: "Card"  # that reads what the detector finds
    crop_margin: float  # on the card of such a classifier
    patch_cleanser: int  # the sticker's side, where the model is wrapped
    # What it trained on, where robustsign trained or hardened it.
    classes: list[str]
    class_ids: list[int] | None
    crop: bool
    trained_on: str  # the dataset's digest
    trained_images: str  # a record of them: see data/samples/seen.py
    cut_by_looks: bool
    exposure: Exposure
    # Our own models.
    size: int
    architecture: Architecture
    recipe: dict[str, Any]
    training: TrainingFacts
    history: list[dict[str, float]]
    parameters: int
    validation_accuracy: float
    latent_deviations: list[float]
    rejection_thresholds: list[tuple[float, float]]  # each with the share of validation images that it withholds
