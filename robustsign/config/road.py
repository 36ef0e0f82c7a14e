"""The budgets of the threats on the road. Their upper limits keep a sign legible."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from robustsign.config.section import Flag, Section, Weight


def _without_percent_sign(value: Any) -> Any:
    return value.strip().removesuffix("%") if isinstance(value, str) else value


Percent = Annotated[int, BeforeValidator(_without_percent_sign), Field(ge=0)]
FinePercent = Annotated[float, BeforeValidator(_without_percent_sign), Field(ge=0)]


class RoadSettings(Section):
    """A part of the attack settings."""

    shadow: Annotated[Percent, Flag("P%", "The lightness that a shadow takes"), Field(le=75)] = 57
    light_spot: Annotated[Percent, Flag("P%", "The opacity of a spot of light"), Field(le=70)] = 50
    colour_cast: Annotated[Percent, Flag("P%", "How much each colour may gain or lose"), Field(le=50)] = 30
    crop_shift: Annotated[FinePercent, Flag("P%", "For geometry: the shift, of the side"), Field(le=20)] = 100 * 3 / 32
    crop_turn: Annotated[float, Flag("DEGREES", "For geometry: the turn"), Field(ge=0, le=20)] = 15
    crop_scale: Annotated[FinePercent, Flag("P%", "For geometry: the change of scale"), Field(le=25)] = 15
    sticker_area: Annotated[Percent, Flag("P%", "Of the sign, for sticker_set and sticker_universal"), Field(le=20)] = 8
    sticker_mask: Annotated[str | None, Flag("FILE", "A picture that is white where sticker_universal lies")] = None
    l2_eps: Annotated[
        Weight | None, Flag("X", "The budget of l2_worst, with pixels in 0..1 (default: 0.5 for each 32 px of side)")
    ] = None
