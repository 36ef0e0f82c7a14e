"""How a user's model wants its input."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from robustsign.config.section import Caseless, Flag, Positive, Section, listed

MAX_INPUT_SIDE = 1024


def _size(value: Any) -> Any:
    sides = listed(value.lower().replace("x", ",") if isinstance(value, str) else value)
    return [*sides, *sides] if isinstance(sides, list | tuple) and len(sides) == 1 else sides


Side = Annotated[int, Field(ge=1, le=MAX_INPUT_SIDE)]


class ModelSettings(Section):
    """How a user's model wants its input."""

    input_range: Annotated[
        Literal[1, 255] | None, Flag("N", "The value of white: 1, or 255, which a graph that takes bytes implies")
    ] = None
    resize: Annotated[Literal["bilinear", "bicubic"], Caseless, Flag("HOW", "bilinear or bicubic")] = "bilinear"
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
        str | list[str] | None, Flag("FILE", "A file with the label of each output, or gtsrb or studio")
    ] = None
