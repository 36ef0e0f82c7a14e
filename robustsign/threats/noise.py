"""Adversarial noise: every pixel may move by a few grey levels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, floor
from typing import ClassVar, Self

from torch import Tensor

from robustsign.attacks import confident
from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import LinfBudget
from robustsign.attacks.noise import external, linf
from robustsign.attacks.outcome import Outcome
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial
from robustsign.core.errors import InputError, unknown
from robustsign.core.extras import require_extra
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import QUERIES_BESIDE, Attack, Inputs, PartOfFrame, Tools, with_curve
from robustsign.training.perturbations import with_linf_noise

_AUDIT_EFFORT = linf.Effort(steps=50, targets=9, restarts=3, queries=1500, blind_queries=45_000)
_CURVE_LEVELS = (1, 2, 4, 8, 16)
described_noise = partial(Description, unit="grey levels", family="linf", same_at_any_size=True, set_by=("eps",))


def levels_of(eps: float) -> int:
    """Return the whole grey levels in a budget, as images have 8 bits. 0.0313 and 0.031373 both mean 8."""
    levels = floor(eps * 255 + 0.05)
    if eps and not levels:
        raise InputError(f"--eps {eps:g} is less than one grey level, so no image could change. Use 1/255 or more.")
    return levels


@dataclass(frozen=True)
class Noise(Attack):
    position = 20
    on_frames: ClassVar[PartOfFrame] = "frame"
    can_aim = True

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return LinfBudget(self.severity).allows(change, regions)

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return replace(self, severity=levels_of(request.settings.eps) if severity is None else severity)

    def training_views(self, model: Scorer, batch: Batch) -> Tensor:
        return with_linf_noise(model, batch.images, batch.labels, steps=2, epsilon=self.severity / 255)

    def likeliest_errors(self, judge: Scorer, batch: Batch, examples: Tensor, outcomes: Sequence[Outcome]) -> Tensor:
        return confident.under_noise(judge, batch, examples, self.severity)


@dataclass(frozen=True)
class Pgd(Noise):
    steps: int = 40

    about = described_noise(
        "Crafted noise, basic attack",
        "An attacker shifts each pixel by up to {n} of 255 levels, using the usual textbook method.",
        checked_by="linf_worst",
        settings=("pgd_steps",),
    )
    suites = ("pgd", "all", "audit")
    needs_gradients = True
    checks = linf.PGD_CHECKS

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return replace(super().set_up(request, severity), steps=request.settings.pgd_steps)

    def passes(self, size: tuple[int, int]) -> int:
        return 3 * self.steps

    def search(self, trial: Trial, tools: Tools) -> None:
        attack = partial(linf.pgd, steps=self.steps)
        attack(trial, self.severity)
        linf.check_unbounded(trial, attack)


@dataclass(frozen=True)
class WorstLinf(Noise):
    effort: linf.Effort = field(default_factory=linf.Effort)
    transfer_from: str | None = None  # identifies the helper model, if one is used

    about = described_noise(
        "Crafted noise, strongest attack",
        "An attacker shifts each pixel by up to {n} of 255 levels, trying many methods in turn.",
        includes=("linf", "pgd_linf"),
        settings=("pgd_steps", "effort", "queries"),
        set_by=("eps", "surrogate"),
    )
    revision = 2
    suites = ("pgd", "all", "audit")
    checks = linf.CASCADE_CHECKS

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        pgd = PGD.set_up(request, severity)
        effort = _scaled(_AUDIT_EFFORT if request.is_audit else linf.Effort(), request)
        helper = request.helper or ("trained on the spot" if request.is_audit or request.needs_stand_in else None)
        return replace(self, severity=pgd.severity, after=(pgd,), effort=effort, transfer_from=helper)

    def described(self, request: Request) -> Description:
        return replace(super().described(request), content=request.helper)

    def planned(self, request: Request) -> list[Attack]:
        levels = _CURVE_LEVELS if request.is_audit and request.settings.curves else ()
        return with_curve(self.set_up(request), [_CURVE.set_up(request, level) for level in levels])

    def passes(self, size: tuple[int, int]) -> int:
        """Estimate the forward passes for an image that goes through every stage."""
        return 2 * (12 + 5 * self.effort.restarts) * self.effort.steps + self.effort.queries

    @property
    def inputs(self) -> Inputs:
        return Inputs(helper=self.transfer_from is not None)

    def search(self, trial: Trial, tools: Tools) -> None:
        helpers = [tools.helper] if self.transfer_from and tools.helper else []
        linf.worst_case(trial, self.severity, self.effort, helpers)
        if trial.target.surrogates:  # without any, the figure is unreliable already
            linf.check_unbounded(trial, partial(linf.worst_case, effort=self.effort))

    def most_queries(self, size: tuple[int, int]) -> int:
        return self.effort.steps + self.effort.blind_queries + QUERIES_BESIDE


@dataclass(frozen=True)
class QueriedLinf(Noise):
    """The attacker of a sealed system, who can only ask it. It may be passed, as that attacker is the one named."""

    effort: linf.Effort = field(default_factory=linf.Effort)
    transfer_from: str = ""  # identifies the user's helper model, if there is one

    about = described_noise(
        "Crafted noise, by asking the model",
        "An attacker who sees only the model's output shifts each pixel by up to {n} of 255 levels.",
        settings=("queries",),
        set_by=("eps", "surrogate"),
        skipped_checks={"usable gradients": "it only queries the model, and follows no gradient"},
    )
    uses_windows = False  # that attacker has none

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        queries = request.settings.queries
        steps = min(linf.Effort().steps, queries // 4)
        effort = linf.Effort(steps=steps, blind_queries=queries - steps if request.helper else queries)
        return replace(super().set_up(request, severity), effort=effort, transfer_from=request.helper)

    def described(self, request: Request) -> Description:
        about = super().described(request)
        sentence = f"{about.sentence} It asks up to {request.settings.queries:,} times about each image."
        return replace(about, content=request.helper, sentence=sentence)

    @property
    def inputs(self) -> Inputs:
        return Inputs(helper=bool(self.transfer_from))

    def passes(self, size: tuple[int, int]) -> int:
        return self.effort.steps + self.effort.blind_queries

    def search(self, trial: Trial, tools: Tools) -> None:
        linf.by_queries(trial, self.severity, self.effort, [tools.helper] if tools.helper else [])


@dataclass(frozen=True)
class LinfCurve(WorstLinf):
    about = described_noise(
        "Crafted noise",
        "The strongest attack, at {n} of 255 levels.",
        includes=("linf", "pgd_linf", "linf_worst"),
        curve_of="linf_worst",
    )

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        return replace(Noise.set_up(self, request, severity), effort=_scaled(linf.Effort(), request))


@dataclass(frozen=True)
class Torchattack(Noise):
    """Any attack of the torchattacks library, named torchattacks:NAME."""

    about = described_noise(
        "Crafted noise, NAME",
        "The attack NAME of the torchattacks library, held to {n} of 255 levels.",
        checked_by="linf_worst",
    )
    needs_gradients = True
    can_aim = False

    @classmethod
    def named(cls, given: str) -> Self:
        library, _, name = given.partition(":")
        if library.lower() != "torchattacks":
            raise InputError(f"Unknown --attack '{given}'. Write it as torchattacks:NAME, such as torchattacks:APGD.")
        require_extra("torchattacks", f"--attack {given}")
        try:
            return cls(f"torchattacks:{external.attack_class(name).__name__}")
        except LookupError as known:
            raise unknown("attack of torchattacks", name, known.args[0]) from None

    def described(self, request: Request) -> Description:
        about = super().described(request)
        name = self.name.partition(":")[2]
        return replace(about, title=about.title.replace("NAME", name), sentence=about.sentence.replace("NAME", name))

    def search(self, trial: Trial, tools: Tools) -> None:
        external.run_torchattack(trial, self.name.partition(":")[2], self.severity)


def _scaled(effort: linf.Effort, request: Request) -> linf.Effort:
    scale = request.settings.effort
    steps = ceil(effort.steps * scale)
    blind_queries = ceil(effort.blind_queries * scale)
    if "queries" in request.settings.model_fields_set:
        blind_queries = max(0, request.settings.queries - steps)  # the transfer asks once a step
    return linf.Effort(steps, effort.targets, effort.restarts, ceil(effort.queries * scale), blind_queries)


PGD = Pgd("pgd_linf")
_CURVE = LinfCurve("linf_curve")
register(PGD, WorstLinf("linf_worst"), QueriedLinf("linf_queries"), _CURVE)
