"""Under --decision: a sticker or a shadow that stays in place through an approach, and aims at its decision."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

from robustsign.attacks.approaches import shadow, sticker
from robustsign.attacks.approaches.trial import ApproachTrial
from robustsign.core.errors import InputError
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.road import WorstShadow
from robustsign.threats.stickers import SET_BY, SearchedSticker, Sticker
from robustsign.threats.threat import Attack, Inputs, Sample, Tools

_described = partial(
    Description,
    unit="pixels a side",
    family="sticker_held",
    settings=("sticker_fill", "sticker_positions", "decision"),
    set_by=SET_BY,
)


@dataclass(frozen=True)
class Held(Attack):
    rule: str = ""

    suites: ClassVar[tuple[Any, ...]] = ()  # it joins the attack that it is a form of

    def described(self, request: Request) -> Description:
        about = super().described(request)
        return about if request.settings.decision else replace(about, held_form_of="")

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        if request.dataset and not request.settings.decision:
            raise InputError(f"{self.name} stays on a sign through an approach, so it needs --decision.")
        return replace(super().set_up(request, severity), rule=request.settings.decision or "")


@dataclass(frozen=True)
class HeldSticker(Held, Sticker):
    about = _described(
        "Plain sticker, held in place",
        "A fixed {n}×{n} pixel sticker that stays on the sign through the approach, and is smaller where the sign is.",
        held_form_of="sticker",
        skipped_checks=Sticker.about.skipped_checks,
    )
    position = 31
    checks: ClassVar[tuple[Any, ...]] = sticker.CHECKS
    sample = Sample("Stickers held in place", "sticker_images", "approach", "trunk")

    @property
    def inputs(self) -> Inputs:
        return Inputs(regions="required" if self.on_sign else "where known")

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return replace(super().set_up(request, severity), mapped=())

    def search_approach(self, approach: ApproachTrial, tools: Tools) -> None:
        self._search(approach, tools).place(self.patch_tensors())

    def _search(self, approach: ApproachTrial, tools: Tools) -> sticker.StickerSearch:
        limits = [cast(Attack, frame.budget).severity for frame in approach.frames]  # a detector's differ
        return sticker.StickerSearch(approach, tools.scanner, self.name, limits, self.most_positions)


@dataclass(frozen=True)
class HeldOptimisedSticker(HeldSticker):
    starts: int = 3
    restarts: int = 2

    about = _described(
        "Crafted sticker, held in place",
        "A {n}×{n} pixel sticker that stays on the sign, with its place and pattern chosen against the decision.",
        held_form_of="sticker_optimized",
        includes=("sticker_held",),
    )
    needs_gradients = True

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        usual = replace(super().set_up(request, severity), after=(_PLAIN.set_up(request, severity),))
        return replace(usual, starts=6, restarts=4) if request.is_audit else usual

    def search_approach(self, approach: ApproachTrial, tools: Tools) -> None:
        self._search(approach, tools).craft(self.patch_tensors(), self.starts, self.restarts)

    def passes(self, size: tuple[int, int]) -> int:
        return SearchedSticker.passes(self, size) + 2 * sticker.STEPS * (self.starts + 1) * self.restarts


@dataclass(frozen=True)
class HeldShadow(Held, WorstShadow):
    about = replace(
        WorstShadow.about,
        title="Worst shadow, held in place",
        sentence="One triangle of shade that takes {n}% of the lightness, and stays on the sign through the approach.",
        held_form_of="shadow",
        suite="",  # a report without --decision does not lack it
        settings=("effort", "queries", "decision"),
    )
    position = 51
    sample = Sample("Shadows held in place", "linf_images", "approach")

    def search_approach(self, approach: ApproachTrial, tools: Tools) -> None:
        shadow.search(approach, self.effect, self.name, self.queries)


_PLAIN = HeldSticker("sticker_held")
register(_PLAIN, HeldOptimisedSticker("sticker_optimized_held"), HeldShadow("shadow_held"))
