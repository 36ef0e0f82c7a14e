"""Which threats are run, how hard, and on how many images."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from robustsign.attacks.grid import pixels_per_cell
from robustsign.config.approach import Decision
from robustsign.config.drive import DriveSettings
from robustsign.config.road import RoadSettings
from robustsign.config.section import Caseless, Count, Flag, Names, Positive, Share, as_texts, listed
from robustsign.core.errors import InputError

USUAL_STICKER = 5  # the default sticker's side, in the pixels of a 32 px image


def scaled_side(pixels: int, size: tuple[int, int]) -> int:
    """Return a length that covers the share of this input that it covers of 32 px. It never shrinks."""
    return round(pixels * min(pixels_per_cell(size)))


def _fraction(value: Any) -> Any:
    try:
        return float(Fraction(value.replace(" ", ""))) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError):
        raise ValueError("should be a number or a fraction, such as 8/255") from None


def _pixels_or_percent(value: Any) -> int | str:
    text = str(value).replace(" ", "").lower()
    if pixels := re.fullmatch(r"(\d+)(\.0*)?(px)?", text):
        return int(pixels[1])
    if re.fullmatch(r"\d*[.,]?\d+%", text) and (percent := float(text[:-1].replace(",", "."))) <= 100:
        return f"{percent:.10g}%"
    raise ValueError("should be whole pixels, such as 5, or up to 100% of the image's side, such as 15%")


def _count_or_all(value: Any) -> int | str:
    text = str(value).strip().lower()
    if text.isdecimal() and int(text):
        return int(text)
    if text == "all":
        return text
    raise ValueError("should be a whole number above 0, or all")


def _has_no_address(source: str | None) -> str | None:
    if source and source.lower().startswith(("http://", "https://")):
        raise ValueError("should be a file, as a served model gives no gradients to transfer")
    return source


class AttackSettings(RoadSettings, DriveSettings):
    suite: Annotated[
        str, Caseless, Flag("NAME", "all, corruptions, pgd, sticker, road, range, proofs, audit or certify")
    ] = "all"
    only: Annotated[Names, Flag("A,B", "Just these conditions, such as fog,linf_worst,night+rain")] = []
    extra_attacks: Annotated[
        Names, Flag("NAME", "One more attack, such as torchattacks:APGD", name="attack", repeatable=True)
    ] = []
    threat: Annotated[
        list[str],
        BeforeValidator(as_texts),
        Flag("FILE.py:NAME", "A threat of your own. Repeatable", repeatable=True),
    ] = []
    severity: Annotated[
        list[Count], BeforeValidator(listed), Flag("A,B", "The severity of corruptions and proofs, or several")
    ] = []
    tested_classes: Annotated[
        list[str],
        BeforeValidator(as_texts),
        Field(alias="class"),
        Flag("NAME", "Test only this class: a name, an id or a pattern. Repeatable", name="class", repeatable=True),
    ] = []
    frames_per_sign: Annotated[
        Count | None, Flag("N", "The data holds up to N frames of a sign, without saying which")
    ] = None
    decision: Decision = None  # with it, the sizes of samples below count approaches
    limit: Annotated[Count | None, Flag("N", "A seeded sample of N images, stratified by class")] = None
    first: Annotated[Count | None, Flag("N", "The first N test images")] = None
    # The profile sets these four. None takes the whole test split.
    corruption_images: Annotated[Count | None, Flag("N", "The sample for corruptions and weather")] = None
    linf_images: Annotated[Count | None, Flag("N", "For noise, certificates and the road's worst cases")] = None
    sticker_images: Annotated[Count | None, Flag("N", "For square stickers")] = None
    view_images: Annotated[Count | None, Flag("N", "For sticker_3d and sticker_universal")] = None
    map_images: int = Field(default=8, ge=0)  # on which the sticker search maps every position
    batch_size: Annotated[Count | None, Flag("N", "Images at a time. It changes no outcome")] = None
    severity_table: Annotated[
        Annotated[Literal["cifar", "imagenet", "sign"], Caseless] | None,
        Flag("NAME", "cifar, imagenet, or sign, which scales with the image (default: sign)"),
    ] = None
    corruption_engine: Annotated[
        Literal["torch", "reference"], Caseless, Flag("NAME", "torch, or reference for imagecorruptions")
    ] = "torch"
    eps: Annotated[
        Share, BeforeValidator(_fraction), Flag("X", "The budget of adversarial noise, also as in 4/255")
    ] = 8 / 255
    pgd_steps: Count = 40
    effort: Positive = 1  # scales the steps, queries and views of linf_worst, sticker_3d and the road's attacks
    curves: bool = True  # in an audit: accuracy at other values of ε and other sticker sizes
    queries: Annotated[Count, Flag("N", "The most that a search without gradients asks about one image")] = 4500
    surrogate: Annotated[
        str | None, AfterValidator(_has_no_address), Flag("MODEL", "A model to transfer adversarial examples from")
    ] = None
    sticker_size: Annotated[
        Annotated[int | str, BeforeValidator(_pixels_or_percent)] | None,
        Flag("SIDE", "A sticker's side, in the model's pixels or as in 15% (default: 5/32 of a side)"),
    ] = None
    sticker_positions: Annotated[
        Annotated[int | Literal["all"], BeforeValidator(_count_or_all)] | None,
        Flag("N|all", "How many of its positions to try (default: all; above 64 px, about 50)"),
    ] = None
    sticker_cm: Annotated[int, Flag("N", "Its side on the sign, for sticker_3d")] = Field(default=15, ge=0, le=300)
    sticker_fill: Annotated[Names, Flag("A,B", "Its colours")] = Field(default=["black", "white"], min_length=1)
    sticker_image: Annotated[str | None, Flag("FILE", "A picture to use in place of the fills")] = None
    sticker_region: Annotated[
        Literal["image", "sign"], Caseless, Flag("WHERE", "image, or sign for its mask or ROI")
    ] = "image"
    phantom_seconds: Annotated[float, Flag("X", "For how long a phantom is shown in a video")] = Field(
        default=0.5, gt=0, le=5
    )
    require: Annotated[str | None, Flag("FILE", "A TOML file of thresholds. Sets the exit status")] = None
    scheduler: Annotated[str | None, Flag("ADDRESS", "Run on the Dask cluster at this address")] = None

    def sticker_side(self, size: tuple[int, int]) -> int:
        """Return the sticker's side in pixels on an input of this size. A share is of the shorter side."""
        if isinstance(self.sticker_size, str):
            percent = float(self.sticker_size.removesuffix("%"))
            return max(1, round(percent * min(size) / 100)) if percent else 0
        return scaled_side(USUAL_STICKER, size) if self.sticker_size is None else self.sticker_size

    @property
    def table(self) -> str:
        """The severity table in force, where it does not follow the model's size."""
        if self.corruption_engine == "torch":
            return self.severity_table or "cifar"
        if self.severity_table not in (None, "imagenet"):
            raise InputError("The reference engine knows only --severity-table imagenet.")
        return "imagenet"
