"""What results.json says of a run, beside its figures."""

from typing import Any, Literal, NotRequired, TypedDict

from robustsign.models.card import Card, FileFacts


class DataFacts(TypedDict):
    source: str
    layout: str
    labels_from: NotRequired[str]  # in words
    sha256: str
    synthetic: bool
    scene: Literal["studio", "street"] | None  # where we rendered it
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
    is_video: NotRequired[bool]


class ModelFacts(Card):
    """A model's card without its bulky entries, and how it was tested."""

    digest: str  # of all that its answers depend on
    input_size: tuple[int, int]
    resize: str
    gradients: bool
    severity_table: NotRequired[str]  # without it, the run's
    assumptions: NotRequired[list[str]]  # that a pass rests on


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
    range_speed: NotRequired[float]  # in km/h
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
