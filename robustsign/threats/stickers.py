"""Square stickers on the image, and the certificate against them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, comb
from pathlib import Path
from typing import ClassVar, Self

import torch
from PIL import Image, ImageColor
from torch import Tensor

from robustsign.attacks import confident
from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import LinfBudget, StickerBudget
from robustsign.attacks.certificates.patch_cleanser import MASKS_PER_SIDE, PatchCleanser
from robustsign.attacks.goals import ReadAs
from robustsign.attacks.grid import USUAL_SIDE
from robustsign.attacks.outcome import Outcome
from robustsign.attacks.sign import Sign
from robustsign.attacks.stickers import search
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial
from robustsign.config.attack import USUAL_STICKER, AttackSettings, scaled_side
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.data.photos.decoding import open_photo
from robustsign.models.defences import with_patch_cleanser
from robustsign.models.model import Model
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import (
    QUERIES_BESIDE,
    Attack,
    BaseThreat,
    Certificate,
    Inputs,
    PartOfFrame,
    Sample,
    Tools,
    with_curve,
)
from robustsign.training.perturbations import with_searched_masks, with_sticker

_CURVE_SIDES = (1, 3, 5, 7, 9)
_LEAST_AREA = 1 / 256  # of the image. The default sticker covers six times as much
_LARGEST_EXHAUSTIVE_SIDE = 64
_TRIES_PER_PLACE = 1.25  # on a large input, for each sticker that would fit into it side by side
_TRIES_ON_A_SIGN = 256  # in a detector's frame, where that is every position on a sign of up to 18 px
_FEWEST_TRIES = 50
_MOST_TRIES = 512
_AUDIT_FACTOR = 4
_SETTINGS = ("sticker_fill", "sticker_region", "sticker_positions", "queries")
SET_BY = ("sticker_size", "sticker_image")
_described = partial(Description, unit="pixels a side", family="sticker", settings=_SETTINGS, set_by=SET_BY)


@dataclass(frozen=True)
class AboutStickers(BaseThreat):
    """What the sticker attacks share with the certificate against them."""

    position = 30

    def described(self, request: Request) -> Description:
        picture = request.settings.sticker_image
        about = replace(super().described(request), content=storage.file_digest(Path(picture)) if picture else "")
        if not request.on_frames:
            return about
        sentence = f"{about.sentence.replace('{n}×{n} pixel', 'square')} Its side is {{n}}% of the sign's."
        return replace(about, unit="percent of the sign's side", sentence=sentence, same_at_any_size=True)

    def notes(self, request: Request) -> list[str]:
        size = request.size
        given = request.settings.sticker_size
        side = request.settings.sticker_side(size)
        is_scaled = isinstance(given, str) or (given is None and side != USUAL_STICKER)
        if request.on_frames or self.severity != side or not is_scaled:
            return []
        share = given or f"by default {USUAL_STICKER}/{USUAL_SIDE}"
        return [f"At {size[0]}×{size[1]} pixels, a sticker's side is {side} pixels: {share} of the image's side."]

    def warnings(self, request: Request) -> list[str]:
        height, width = request.size
        area = self.severity**2 / (height * width)
        if request.on_frames or not 0 < area < _LEAST_AREA:
            return []
        return [
            f"A sticker of {self.severity}×{self.severity} pixels covers only {100 * area:.2g}% of a {height}×{width} "
            "image, which is too small to matter: surviving it shows little. --sticker-size 15% covers about 2%."
        ]


@dataclass(frozen=True)
class SearchedSticker(AboutStickers, Attack):
    """A sticker whose place is searched for: everywhere, or on a large input within a budget."""

    on_sign: bool = False
    most_positions: int | None = None  # None tries them all

    revision = 2
    on_frames: ClassVar[PartOfFrame] = "sign"
    can_aim = True
    sample = Sample("Stickers", "sticker_images", 2**16, "trunk")
    checks = search.BUDGETED_CHECKS

    @property
    def inputs(self) -> Inputs:
        return Inputs(regions="required" if self.on_sign else "none")

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return StickerBudget(self.severity).allows(change, regions)

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        side = request.settings.sticker_side(request.size) if severity is None else severity
        if request.on_frames and (side > 100 or (isinstance(request.settings.sticker_size, int) and side)):
            raise InputError("For a detector, a sticker's size is a share of the sign's side, up to 100%, as in 15%.")
        if request.model and side > min(request.size):
            raise InputError(
                f"--sticker-size {side} is larger than the {min(request.size)} px input of {request.model.name}."
            )
        on_sign = request.settings.sticker_region == "sign" and not request.on_frames
        return replace(self, severity=side, on_sign=on_sign, most_positions=_most_positions(request, side))

    def for_sign(self, sign: Sign) -> Self:
        return replace(self, severity=self.severity and max(1, round(self.severity * min(sign.target.size) / 100)))

    def training_views(self, model: Scorer, batch: Batch) -> Tensor:
        return with_sticker(model, batch.images, batch.labels, steps=2, candidates=3, side=self.severity)

    def likeliest_errors(self, judge: Scorer, batch: Batch, examples: Tensor, outcomes: Sequence[Outcome]) -> Tensor:
        corners = [outcome.details.get("position") for outcome in outcomes]
        return confident.under_sticker(judge, batch, examples, corners, self.severity)

    def positions_in(self, size: tuple[int, int]) -> int:
        return (size[0] - self.severity + 1) * (size[1] - self.severity + 1)

    def passes(self, size: tuple[int, int]) -> int:
        """Estimate one patch's passes. Its checks double a budget, and windows about halve an exhaustive search."""
        positions = self.positions_in(size)
        return min(2 * (self.most_positions or positions), positions // 2)

    def notes(self, request: Request) -> list[str]:
        height, width = request.size
        positions = self.positions_in(request.size)
        if not self.severity or positions <= (self.most_positions or positions):
            return super().notes(request)
        room = "A large sign has more" if request.on_frames else f"A {height}×{width} image has {positions:,}"
        return [
            *super().notes(request),
            f"The search for a sticker's place has a budget of {self.most_positions:,} positions. {room}, so it is "
            "not exhaustive. --sticker-positions sets another budget, or all.",
        ]


@dataclass(frozen=True)
class Sticker(SearchedSticker):
    patches: tuple[tuple[str, bytes], ...] = ()  # each with a name, as RGB bytes
    mapped: tuple[int, ...] = ()  # images on which every position is scored

    about = _described(
        "Plain sticker",
        "A fixed {n}×{n} pixel sticker, placed wherever it does most harm.",
        skipped_checks={"usable gradients": "it tries place after place, and needs no gradient"},
    )
    suites = ("sticker", "all", "audit")

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        sticker = super().set_up(request, severity)
        settings = request.settings
        mapped = request.order[: settings.map_images * (5 if request.is_audit else 1)]
        return replace(sticker, patches=_patches(settings, sticker.severity), mapped=tuple(map(int, mapped)))

    def for_sign(self, sign: Sign) -> Self:
        sticker = super().for_sign(sign)
        before = self.severity, self.severity
        pictures = {name: Image.frombytes("RGB", before, pixels) for name, pixels in self.patches if self.severity}
        resized = {name: one.resize((sticker.severity,) * 2, Image.Resampling.BOX) for name, one in pictures.items()}
        return replace(sticker, patches=tuple((name, one.tobytes()) for name, one in resized.items()))

    def passes(self, size: tuple[int, int]) -> int:
        return len(self.patches) * super().passes(size)

    def most_queries(self, size: tuple[int, int]) -> int:
        positions = self.positions_in(size)
        tried = min(positions, search.DENSER * (self.most_positions or positions))
        return len(self.patches) * tried + 2 * QUERIES_BESIDE

    def patch_tensors(self) -> dict[str, Tensor]:
        return {
            name: torch.tensor(list(pixels)).view(self.severity, self.severity, 3).permute(2, 0, 1) / 255
            for name, pixels in self.patches
        }

    def search(self, trial: Trial, tools: Tools) -> None:
        search.exhaustive(trial, tools.scanner, self.patch_tensors(), self.mapped, self.most_positions)


@dataclass(frozen=True)
class OptimisedSticker(SearchedSticker):
    positions: int = 3
    restarts: int = 2
    is_on_frame: bool = field(default=False, repr=False)

    about = _described(
        "Crafted sticker",
        "A {n}×{n} pixel sticker whose place and pattern are both chosen to do harm.",
        includes=("sticker",),
    )
    suites = ("sticker", "all", "audit")
    needs_gradients = True

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        sticker = replace(super().set_up(request, severity), after=(_PLAIN.set_up(request, severity),))
        return replace(sticker, positions=6, restarts=4) if request.is_audit else sticker

    def for_sign(self, sign: Sign) -> Self:
        """The plain sticker and the colours have found the weak places, so the grey square tries fewer."""
        fewer = self.most_positions and ceil(self.most_positions / 4)
        return replace(super().for_sign(sign), is_on_frame=True, most_positions=fewer)

    def planned(self, request: Request) -> list[Attack]:
        sides: Sequence[int] = _CURVE_SIDES if request.is_audit and request.settings.curves else ()
        if not isinstance(request.settings.sticker_size, int):  # a side in pixels keeps the curve in pixels too
            sides = tuple(scaled_side(side, request.size) for side in sides)
        fitting = [side for side in sides if side <= min(request.size)]
        return with_curve(self.set_up(request), [_CURVE.set_up(request, side) for side in fitting])

    def passes(self, size: tuple[int, int]) -> int:
        return super().passes(size) + 2 * len(search.ROA_STEPS) * (self.positions + 1) * self.restarts

    def search(self, trial: Trial, tools: Tools) -> None:
        if isinstance(trial.goal, ReadAs):
            search.aimed(trial, self.severity, self.positions, self.restarts)
        else:
            effort = self.positions, self.restarts, self.most_positions
            search.optimised(trial, tools.scanner, self.severity, *effort, colours_first=self.is_on_frame)


@dataclass(frozen=True)
class StickerCurve(OptimisedSticker):
    about = _described(
        "Crafted sticker",
        "The crafted sticker, at {n}×{n} pixels.",
        includes=("sticker_optimized",),
        curve_of="sticker_optimized",
    )

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return SearchedSticker.set_up(self, request, severity)


@dataclass(frozen=True)
class StickerCertificate(AboutStickers, Certificate):
    """A proof, for a model wrapped in PatchCleanser, that no sticker of this side changes its answer."""

    about = _described(
        "Any sticker, certified",
        "Proof that no {n}×{n} pixel sticker can change the answer.",
        includes=("sticker", "sticker_optimized"),
        skipped_checks={"usable gradients": "a proof follows no gradient"},
        settings=(),
        set_by=("sticker_size",),
    )
    suites = ("certify",)
    why_not_on_frames = "PatchCleanser's proof is for a classifier"
    sample = Sample("Certificates", "linf_images", 2**12)  # small batches, as each image takes thousands of passes

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        """The masks are laid out for the run's one side, whatever `severity` asks for."""
        return replace(self, severity=request.settings.sticker_side(request.size))

    def passes(self, size: tuple[int, int]) -> int:
        return comb(MASKS_PER_SIDE**2 + 1, 2)

    def defended(self, model: Model, settings: AttackSettings) -> Model:
        """The certificate is the wrapped model's, so the bare one must not seem to have it."""
        return with_patch_cleanser(model, settings.sticker_side(model.size))

    def training_views(self, model: Scorer, batch: Batch) -> Tensor:
        return with_searched_masks(model, batch.images, batch.labels, self.severity)

    def prove(self, trial: Trial) -> list[bool]:
        wrapper = trial.target.judge
        assert isinstance(wrapper, PatchCleanser) and wrapper.sticker == self.severity
        # The proof takes the bare model for a fixed function.
        bare = Trial(replace(trial.target, judge=wrapper.inner), trial.batch, LinfBudget(0))
        trial.note(range(len(trial.batch.ids)), random_outputs=bare.random)
        return wrapper.certified(trial.batch.images, trial.batch.labels)


def _most_positions(request: Request, side: int) -> int | None:
    usual = _usual_positions(request, side)
    if "queries" not in request.settings.model_fields_set:
        return usual
    # Each fill gets that many, and a near miss several times as many.
    fills = 1 if request.settings.sticker_image else len(request.settings.sticker_fill)
    height, width = request.size
    if not usual and fills * (height - side + 1) * (width - side + 1) <= request.settings.queries:
        return None
    allowed = max(1, request.settings.queries // (fills * search.DENSER))
    return min(usual or allowed, allowed)


def _usual_positions(request: Request, side: int) -> int | None:
    asked = request.settings.sticker_positions
    if asked is not None:
        return asked if isinstance(asked, int) else None
    height, width = request.size
    if request.on_frames:
        usual = _TRIES_ON_A_SIGN
    elif side and max(height, width) > _LARGEST_EXHAUSTIVE_SIDE:
        usual = min(max(round(_TRIES_PER_PLACE * height * width / side**2), _FEWEST_TRIES), _MOST_TRIES)
    else:
        return None
    return usual * (_AUDIT_FACTOR if request.is_audit else 1)


def _patches(settings: AttackSettings, side: int) -> tuple[tuple[str, bytes], ...]:
    if settings.sticker_image:
        image = open_photo(Path(settings.sticker_image))
        return (("image", image.resize((side, side), Image.Resampling.BOX).tobytes() if side else b""),)
    try:
        return tuple((fill, bytes(ImageColor.getrgb(fill)[:3]) * side**2) for fill in settings.sticker_fill)
    except ValueError as error:
        raise InputError(f"Bad --sticker-fill ({error}). Use colour names or #rrggbb, such as black,white.") from error


_PLAIN = Sticker("sticker")
_CURVE = StickerCurve("sticker_curve")
register(_PLAIN, OptimisedSticker("sticker_optimized"), _CURVE, StickerCertificate("sticker_certified"))
