"""How a user's model wants its input."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from robustsign.config.section import Caseless, Flag, Positive, Section, listed

MAX_INPUT_SIDE = 1024  # of a classifier's input
MAX_FRAME_SIDE = 4096  # of a detector's input


def _size(value: Any) -> Any:
    sides = listed(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if isinstance(sides, list | tuple) and len(sides) == 1 else sides


Side = Annotated[int, Field(ge=1, le=MAX_FRAME_SIDE)]


class ModelSettings(Section):
    """How a user's model wants its input, and how its output is read."""

    model_config = ConfigDict(protected_namespaces=())  # for model_output

    input_range: Annotated[
        Literal[1, 255] | None, Flag("N", "The value of white: 1, or 255, which a graph that takes bytes implies")
    ] = None
    resize: Annotated[
        Literal["bilinear", "bicubic", "nearest", "lanczos", "linear", "area"],
        Caseless,
        Flag("HOW", "Pillow's bilinear, bicubic, nearest or lanczos, or OpenCV's linear or area"),
    ] = "bilinear"
    fit: Annotated[
        Literal["stretch", "center", "letterbox"],
        Caseless,
        Flag(
            "HOW", "For a photo of another shape than the input: stretch, center (cut its ends) or letterbox (pad it)"
        ),
    ] = "stretch"
    center_share: Annotated[
        float, Field(ge=0.1, le=1), Flag("SHARE", "Keep this much of each side: 0.875 resizes to 256 and cuts out 224")
    ] = 1
    like_transformers: bool = False  # resize with torch and not Pillow, and round a centre crop's odd margin down
    letterbox_level: Annotated[int, Field(ge=0, le=255), Flag("N", "The grey of a letterbox's padding")] = 114
    equalise: Annotated[
        Literal["none", "histogram", "clahe"],
        Caseless,
        Flag("HOW", "Equalise the brightness: none, histogram or clahe"),
    ] = "none"
    clahe_clip: Annotated[Positive, Flag("LIMIT", "CLAHE's clip limit, as in OpenCV")] = 2
    clahe_tiles: Annotated[int, Field(ge=1, le=64), Flag("N", "CLAHE's tiles along each side")] = 8
    image_size: Annotated[
        Annotated[tuple[Side, Side], BeforeValidator(_size)] | None,
        Flag("SIZE", "32, or height by width as 48x32. ONNX files state it"),
    ] = None
    mean: Annotated[
        list[float], BeforeValidator(listed), Flag("A,B,C", "Subtracted per channel, in the input range")
    ] = [0]
    std: Annotated[list[Positive], BeforeValidator(listed), Flag("A,B,C", "Divided by per channel, after the mean")] = [
        1
    ]
    bgr: Annotated[bool, Flag("", "The model wants blue, green, red")] = False
    layout: Annotated[
        Annotated[Literal["nchw", "nhwc"], Caseless] | None,
        Flag("NAME", "nchw or nhwc, if the model does not state it"),
    ] = None
    classes: Annotated[
        str | list[str] | None, Flag("FILE", "A file with the label of each output, or gtsrb, studio or text-order")
    ] = None
    model_output: Annotated[
        Annotated[str, BeforeValidator(str)] | None,
        Flag("NAME", "Which of the model's outputs holds the scores: its name, or its position in a tuple from 0"),
    ] = None
    classifier: Annotated[
        str | None, Flag("MODEL", "A classifier that reads what the detector finds. The flags above then describe it")
    ] = None
    crop_margin: Annotated[
        float, Field(ge=0, le=1), Flag("SHARE", "The border around a box that --classifier gets, on each side")
    ] = 0.1
    detector_layout: Annotated[
        str | None, Flag("NAME", "How a detector's outputs are laid out, such as YOLOX, where that cannot be guessed")
    ] = None
    server_timeout: Annotated[Positive, Flag("SECONDS", "How long to wait for a served model's reply")] = 30
    score: Annotated[float, Field(ge=0.001, lt=1), Flag("X", "A detector's threshold: lower scores are no sign")] = 0.25
    nms_overlap: Annotated[
        float, Field(gt=0, le=1), Flag("IOU", "A detector's NMS drops a box that overlaps a better one by more")
    ] = 0.6
    sign_outputs: Annotated[
        list[Annotated[int, Field(ge=0)]],
        BeforeValidator(listed),
        Flag("A,B", "Of a detector that finds other things too: the outputs that are signs, from 0"),
    ] = []
