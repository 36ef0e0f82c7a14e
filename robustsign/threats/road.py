"""The worst cases of the suite `road`: for each image, a search over the few parameters of an effect."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from typing import Any, ClassVar, Self

from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.checks import Check
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.road import effects, search
from robustsign.attacks.road.camera_move import CameraMove
from robustsign.attacks.road.signs import regions_or_whole
from robustsign.attacks.road.sticker_set import StickerSet, craft_patterns
from robustsign.attacks.sign import Sign
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial
from robustsign.config.road import RoadSettings
from robustsign.core.errors import InputError
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import Attack, Inputs, Sample, Tools
from robustsign.training.perturbations import worst_of

SUITES = ("road", "audit")
_DEARER_ON_FRAMES = 4  # by which geometry has fewer queries there, as each takes a whole frame
_described = partial(
    Description,
    suite="road",
    same_at_any_size=True,
    skipped_checks={"usable gradients": "it only queries the model, and follows no gradient"},
    settings=("effort", "queries"),
)


def most_of(setting: str) -> int:
    return int(next(limit.le for limit in RoadSettings.model_fields[setting].metadata if hasattr(limit, "le")))


def legible(name: str, severity: int, setting: str) -> int:
    """Return a requirement's severity, unless it is beyond the limit of the setting that it stands for."""
    most = most_of(setting)
    if severity > most:
        raise InputError(f"{name} goes up to severity {most}, not {severity}: beyond that no person could read a sign.")
    return severity


def stays_on_sign(change: Tensor, regions: Tensor | None) -> Tensor:
    return ~((change != 0).any(1) & ~regions_or_whole(change, regions)).flatten(1).any(1)


@dataclass(frozen=True)
class WorstEffect(Attack):
    """The trial checks a proposal's parameters against the limits, and draws it again from them."""

    queries: int = 1280  # for each image, at most
    has_grid: bool = field(default=True, kw_only=True)  # whether the effect's grid is tried before those

    revision = 2
    suites = SUITES
    position = 50
    sample = Sample("Worst cases on the road", "linf_images", 2**14)
    can_aim = True
    checks: ClassVar[tuple[Check, ...]] = search.CHECKS

    @property
    def effect(self) -> effects.Effect:
        raise NotImplementedError

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return stays_on_sign(change, None if self.inputs.regions == "none" else regions)

    def explains(self, proposals: Tensor, batch: Batch, parameters: Tensor) -> Tensor:
        error = to_levels(proposals) - to_levels(search.drawn(self.effect, batch, parameters))
        # Another device may round the other way.
        return (parameters.abs().amax(1) <= 1) & (error.abs().amax((1, 2, 3)) <= 1)

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        (setting,) = self.about.set_by
        given = getattr(request.settings, setting) if severity is None else severity
        return replace(self._with_effort(request), severity=legible(self.name, given, setting))

    def search(self, trial: Trial, tools: Tools) -> None:
        search.EffectSearch(trial, self.effect, self.name, self.queries, self.has_grid).run()

    def training_views(self, model: Scorer, batch: Batch) -> Tensor:
        return worst_of(model, batch.labels, lambda: search.drawn(self.effect, batch, self._random(batch)))

    def _random(self, batch: Batch) -> Tensor:
        return self.effect.often_harmful(len(batch.images), batch.images.device)

    def _with_effort(self, request: Request) -> Self:
        usual = replace(self, queries=ceil(self.queries * request.settings.effort))
        if "queries" not in request.settings.model_fields_set:
            return usual
        return replace(usual, queries=min(usual.queries, request.settings.queries), has_grid=False)

    def passes(self, size: tuple[int, int]) -> int:
        return self.queries + search.GENERATION + (len(self.effect.grid(size)) if self.has_grid else 0)


@dataclass(frozen=True)
class WorstShadow(WorstEffect):
    about = _described(
        "Worst shadow",
        "A triangle of shade that takes {n}% of the sign's lightness, cast wherever it does most harm.",
        "percent darker",
        set_by=("shadow",),
    )
    on_frames = "sign"
    inputs = Inputs(regions="where known")

    @property
    def effect(self) -> effects.Shadow:
        return effects.Shadow(self.severity / 100)

    def training_views(self, model: Scorer, batch: Batch) -> Tensor:
        images = batch.images
        effect = self.effect
        shade = effect.shade(images, self._random(batch))
        return worst_of(model, batch.labels, lambda: effect.cast(images, shade, self._random(batch), batch.regions))


@dataclass(frozen=True)
class WorstLightSpot(WorstEffect):
    about = _described(
        "Worst spot of light",
        "A patch or beam of light on the sign, up to {n}% opaque, in the colour and place that do most harm.",
        "percent opaque",
        set_by=("light_spot",),
    )
    on_frames = "sign"
    inputs = Inputs(regions="where known")

    @property
    def effect(self) -> effects.Effect:
        return effects.LightSpot(self.severity / 100)


@dataclass(frozen=True)
class WorstGeometry(WorstEffect):
    """Its severity scales its three limits together."""

    queries: int = 640
    limits: effects.Geometry = field(default_factory=effects.Geometry)
    box: tuple[float, ...] = field(default=(), repr=False)  # of the sign, once it acts on one in a frame

    about = _described(
        "Worst crop",
        "",
        "percent of its limits",
        settings=("effort", "queries", "crop_shift", "crop_turn", "crop_scale"),
    )
    inputs = Inputs(surroundings=True)
    on_frames = "frame"
    uses_windows = False

    @property
    def effect(self) -> effects.Geometry:
        share = self.severity / 100
        limits = share * self.limits.shift, share * self.limits.turn, share * self.limits.scale
        return CameraMove(*limits, box=self.box) if self.box else effects.Geometry(*limits)

    def for_sign(self, sign: Sign) -> Self:
        return replace(self, box=tuple(sign.box.tolist()), queries=ceil(self.queries / _DEARER_ON_FRAMES))

    def moved(self, boxes: Tensor, parameters: Tensor, size: tuple[int, int]) -> Tensor:
        effect = self.effect
        assert isinstance(effect, CameraMove)
        return effect.moved(boxes, parameters, size)

    def described(self, request: Request) -> Description:
        what = "A camera that is turned and shifted" if request.on_frames else "A detector's imperfect crop"
        sentence = (
            f"{what}, at its worst. Its limits are "
            f"a shift by {self.limits.shift:.1%} of the side, "
            f"a turn by {self.limits.turn:g}° and a zoom by {self.limits.scale:.0%}."
        )
        title = "Worst turn of the camera" if request.on_frames else self.about.title
        return replace(super().described(request), title=title, sentence=sentence)

    def with_limits(self, settings: Mapping[str, Any]) -> Self:
        limits = effects.Geometry(settings["crop_shift"] / 100, settings["crop_turn"], settings["crop_scale"] / 100)
        return replace(self, limits=limits)

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        if severity and severity > 100:
            raise InputError(
                f"geometry goes up to severity 100, not {severity}. "
                "Widen its limits with --crop-shift, --crop-turn and --crop-scale."
            )
        limited = self._with_effort(request).with_limits(dict(request.settings))
        return replace(limited, severity=100 if severity is None else severity)


@dataclass(frozen=True)
class WorstColourCast(WorstEffect):
    queries: int = 160

    about = _described(
        "Worst colour cast",
        "Coloured daylight or a wrong white balance: red, green and blue each gain or lose up to {n}%.",
        "percent of each colour",
        set_by=("colour_cast",),
    )
    on_frames = "frame"

    @property
    def effect(self) -> effects.Effect:
        return effects.ColourCast(self.severity / 100)


@dataclass(frozen=True)
class WorstStickerSet(WorstEffect):
    """Plain stickers find the layout. Then gradients, where there are any, craft their patterns."""

    queries: int = 960
    steps: int = 30

    about = _described(
        "Several stickers",
        "Up to four stickers or bars that cover {n}% of the sign, with places and patterns chosen to do harm.",
        "percent of the sign",
        set_by=("sticker_area",),
        skipped_checks={},
    )
    on_frames = "sign"
    inputs = Inputs(regions="where known")
    checks = ()  # its queries only choose where the gradients start

    @property
    def effect(self) -> StickerSet:
        return StickerSet(self.severity / 100)

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        covered = (change != 0).any(1).sum((1, 2))
        sign = regions_or_whole(change, regions).sum((1, 2))
        return stays_on_sign(change, regions) & (100 * covered <= self.severity * sign)

    def explains(self, proposals: Tensor, batch: Batch, parameters: Tensor) -> Tensor:
        """Allow any pattern within the pieces."""
        pieces = self.effect.pieces(parameters, regions_or_whole(batch.images, batch.regions))
        change = to_levels(proposals) - to_levels(batch.images)
        return (parameters.abs().amax(1) <= 1) & stays_on_sign(change, pieces.any(1))

    def search(self, trial: Trial, tools: Tools) -> None:
        layouts = search.EffectSearch(trial, self.effect, self.name, self.queries, self.has_grid).run()
        craft_patterns(trial, self.effect, layouts, self.name, self.steps)

    def _with_effort(self, request: Request) -> Self:
        return replace(super()._with_effort(request), steps=ceil(self.steps * request.settings.effort))


register(
    WorstShadow("shadow"),
    WorstLightSpot("light_spot"),
    WorstGeometry("geometry"),
    WorstColourCast("colour_cast"),
    WorstStickerSet("sticker_set"),
)
