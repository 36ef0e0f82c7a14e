"""What results.json says of a run, beside its figures."""

from typing import Any, NotRequired, TypedDict

from robustsign.models.exposure import Exposure


class FileFacts(TypedDict):
    name: str
    sha256: str


class DataFacts(TypedDict):
    source: str
    layout: str
    sha256: str
    synthetic: bool
    preset: NotRequired[str | None]
    crop: str
    images: dict[str, int]  # by split
    classes: list[str]
    class_ids: list[int] | None
    groups_known: bool
    skipped_bad: int
    skipped_unlabelled: int
    bad_files: list[str]
    notes: list[str]


class DetectorFacts(TypedDict):
    layout: str  # of its outputs
    score: float
    nms_overlap: float | None
    grading: NotRequired[int]  # the revision of how its boxes were graded; 1 before format 3


class ModelFacts(TypedDict):
    source: str
    format: str
    sha256: str | None  # of its file
    files: NotRequired[list[FileFacts]]  # where it has several
    digest: str  # of all that its answers depend on
    input_size: tuple[int, int]
    resize: str
    gradients: bool
    severity_table: NotRequired[str]  # without it, the run's
    given_name: NotRequired[str]  # before it was told apart from others of that name
    assumptions: NotRequired[list[str]]  # that a pass rests on
    preprocessing: NotRequired[dict[str, Any]]  # of a user's model
    training: NotRequired[dict[str, Any]]  # of ours
    exposure: NotRequired[Exposure]  # what it trained on beside clean images
    parameters: NotRequired[int]
    detector: NotRequired[DetectorFacts]
    classifier: NotRequired[dict[str, Any]]  # of the one that reads what the detector finds
    patch_cleanser: NotRequired[int]  # the sticker's side, where the model is wrapped


class EarlierVerdict(TypedDict):
    """What the same results were found to be before `report` judged them otherwise."""

    file: FileFacts | None
    outcome: str
    unmet: list[str]  # each failed or undecided requirement, with what was found


class NotMeasured(TypedDict):
    model: str
    condition: str


class RunFacts(TypedDict):
    key: str  # equal for runs of the same models, threats and images
    created: str
    command: NotRequired[str]
    models: dict[str, ModelFacts]
    missing_models: NotRequired[list[str]]  # whose training failed
    data: DataFacts
    approaches: NotRequired[list[list[int]]]  # under --decision: the images of each, in their order
    settings: dict[str, Any]  # as in a config file
    severity_table: str  # or several in words, where the models' sizes chose them
    requirements: list[dict[str, Any]]  # as in their file
    requirements_file: NotRequired[FileFacts | None]
    planned_requirements: NotRequired[dict[str, list[str]]]  # by the key of each that shaped the run: its models
    later_commands: NotRequired[list[str]]  # that changed how the results are judged
    earlier_verdicts: NotRequired[list[EarlierVerdict]]
    not_measured: list[NotMeasured]  # for want of gradients
    warnings: list[str]
    notes: NotRequired[list[str]]  # what was chosen by the size of a model's input
    versions: dict[str, str]
    hardware: str


def severity_table_of(model: str, facts: RunFacts) -> str:
    return facts["models"][model].get("severity_table", facts["severity_table"])
