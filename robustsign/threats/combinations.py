"""Threats that are made of others: corruptions one after the other, and an attack under them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import MovesBoxes
from robustsign.attacks.checks import Check
from robustsign.attacks.goals import Goal
from robustsign.attacks.trial import Trial
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.data.dataset import Dataset
from robustsign.threats.abilities import HasRemarks, LeavesPhotosOut
from robustsign.threats.camera import ThroughCamera
from robustsign.threats.description import Description
from robustsign.threats.request import Request
from robustsign.threats.threat import (
    Attack,
    Authorship,
    BaseThreat,
    Certificate,
    Corruption,
    Inputs,
    PartOfFrame,
    Sample,
    Tools,
)

_REGIONS = ("none", "where known", "required")


def combined(parts: Sequence[BaseThreat]) -> BaseThreat:
    """Return the threat that is named by these, joined by +. An attack comes first, wherever it is named."""
    name = "+".join(part.name for part in parts)
    corruptions = tuple(part for part in parts if isinstance(part, Corruption))
    others = [part for part in parts if not isinstance(part, Corruption)]
    if len({part.name for part in parts}) < len(parts) or sum(part.inputs.photos for part in parts) > 1:
        raise InputError(f"{name} repeats a condition.")
    if len(others) > 1:
        raise InputError(f"{name} has several attacks. Combine one with conditions such as fog, night or drive.")
    if range_part := next((part for part in parts if part.about.suite == "range"), None):
        raise InputError(f"{range_part.name} does not combine. Use drive in its place.")
    condition = Succession("+".join(part.name for part in corruptions), author=_author(corruptions), parts=corruptions)
    if not others:
        return condition
    if not can_be_under(others[0]):
        raise InputError(f"{others[0].name} does not combine: only an attack on each sign by itself does.")
    assert isinstance(others[0], Attack)
    pattern = "+".join(part.name if isinstance(part, Corruption) else "*" for part in parts)
    return AttackUnder.of(others[0], condition, pattern)


def can_be_under(threat: BaseThreat) -> bool:
    is_on_one_sign = threat.sample.batch != "class" and not threat.about.counts_frames
    return is_on_one_sign and not isinstance(threat, Corruption | Certificate)


@dataclass(frozen=True)
class _OfParts(BaseThreat):
    """What follows from the parts alone, for both kinds of combination."""

    @property
    def members(self) -> Sequence[BaseThreat]:
        raise NotImplementedError

    @property
    def revision(self) -> int:  # type: ignore[override]
        return sum(part.revision for part in self.members)

    @property
    def inputs(self) -> Inputs:
        every = [part.inputs for part in self.members]
        regions: Any = max((inputs.regions for inputs in every), key=_REGIONS.index)
        return replace(every[0], regions=regions, photos=any(inputs.photos for inputs in every))

    def usable(self, dataset: Dataset, images: np.ndarray) -> np.ndarray:
        masks = [part.usable(dataset, images) for part in self.members if isinstance(part, LeavesPhotosOut)]
        return np.all([np.ones(len(images), bool), *masks], 0)

    def notes(self, request: Request) -> list[str]:
        return [note for part in self.members if isinstance(part, HasRemarks) for note in part.notes(request)]

    def warnings(self, request: Request) -> list[str]:
        return [text for part in self.members if isinstance(part, HasRemarks) for text in part.warnings(request)]

    def _described_parts(self, request: Request) -> dict[str, Any]:
        """Return the entries of a description that gather those of the parts."""
        parts = [part.described(request) for part in self.members]
        tables = ["severity_table"] if any(part.in_benchmark for part in parts) else []
        return {
            "name": self.name,
            "title": " + ".join(part.title for part in parts),
            "same_at_any_size": all(part.same_at_any_size for part in parts),
            "settings": tuple(dict.fromkeys([*(key for part in parts for key in part.settings), *tables])),
            "set_by": tuple(dict.fromkeys(key for part in parts for key in part.set_by)),
            "revision": self.revision,
            "content": storage.digest([(part.content, part.default_severity) for part in parts]),
            "camera": "".join(part.camera for part in parts),
            "simulates": tuple(kind for part in parts for kind in part.simulates),
        }


@dataclass(frozen=True)
class Succession(_OfParts, Corruption):
    """Corruptions one after the other. Those that have severities share one."""

    parts: tuple[Corruption, ...] = field(default=(), kw_only=True)

    @property
    def members(self) -> Sequence[Corruption]:
        return self.parts

    @property
    def steps(self) -> Sequence[Corruption]:
        return self.parts

    @property
    def about(self) -> Description:  # type: ignore[override]
        return Description("", "", "severity" if self._graded else "")

    @property
    def sample(self) -> Sample:  # type: ignore[override]
        return ThroughCamera.sample if self.inputs.photos else Corruption.sample

    @property
    def on_frames(self) -> PartOfFrame:  # type: ignore[override]
        return "frame" if all(part.on_frames for part in self.parts) else None

    @property
    def lasts(self) -> bool:
        return any(part.lasts for part in self.parts)

    @property
    def _graded(self) -> list[Corruption]:
        return [part for part in self.parts if part.about.unit == "severity"]

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        severity = severity or min((part.set_up(request).severity for part in self._graded), default=0)
        parts = [part.set_up(request, severity if part in self._graded else None) for part in self.parts]
        return replace(self, severity=severity, parts=tuple(parts))

    def planned(self, request: Request) -> list[Self]:
        for part in self.parts:
            part.planned(request)  # raises for a severity that it lacks
        asked = sorted(set(request.settings.severity)) if self._graded else []
        return [self.set_up(request, severity) for severity in asked or [0]]

    def described(self, request: Request) -> Description:
        parts = [part.described(request) for part in self.parts]
        has_full_name = any(part.full_name for part in parts)
        return replace(
            super().described(request),
            **self._described_parts(request),
            sentence=" Then: ".join(part.sentence for part in parts),
            highest_severity=min((part.highest_severity for part in parts if part.highest_severity), default=0),
            full_name="+".join(part.full_name or part.name for part in parts) if has_full_name else "",
        )

    def apply(self, batch: Batch) -> Tensor:
        return self.changed(batch).images

    def changed(self, batch: Batch) -> Batch:
        for part in self.parts:
            batch = part.changed(batch)
        return batch


@dataclass(frozen=True)
class AttackUnder(_OfParts, Attack):
    """An attack whose every proposal goes through a condition before the model sees it.

    The source puts the condition into each sign's target, so the attack itself runs as it always does.
    """

    attack: Attack = field(kw_only=True)
    condition: Succession = field(kw_only=True)
    pattern: str = field(kw_only=True)  # its name, with * for the attack's

    @classmethod
    def of(cls, attack: Attack, condition: Succession, pattern: str) -> Self:
        return cls(
            pattern.replace("*", attack.name),
            attack.severity,
            after=tuple(cls.of(weaker, condition, pattern) for weaker in attack.after),
            goal=attack.goal,
            author=_author([attack, condition]),
            attack=attack,
            condition=condition,
            pattern=pattern,
        )

    @property
    def members(self) -> Sequence[BaseThreat]:
        return self.attack, self.condition

    @property
    def about(self) -> Description:  # type: ignore[override]
        return self._renamed(self.attack.about)

    @property
    def sample(self) -> Sample:  # type: ignore[override]
        return self.attack.sample

    @property
    def on_frames(self) -> PartOfFrame:  # type: ignore[override]
        # A condition is drawn for the boxes where they are labelled.
        return None if isinstance(self.attack, MovesBoxes) else self.condition.on_frames and self.attack.on_frames

    @property
    def why_not_on_frames(self) -> str:  # type: ignore[override]
        return "it moves the boxes of the condition" if self.attack.on_frames else self.attack.why_not_on_frames

    @property
    def needs_gradients(self) -> bool:  # type: ignore[override]
        return self.attack.needs_gradients

    @property
    def can_aim(self) -> bool:  # type: ignore[override]
        return self.attack.can_aim

    @property
    def checks(self) -> tuple[Check, ...]:  # type: ignore[override]
        return self.attack.checks

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        """`severity` is the attack's budget. The condition's is that of --severity."""
        of_condition, *more = self.condition.planned(request) if request.settings.severity else [None]
        if more:
            raise InputError(f"{self.name} takes one --severity at a time.")
        attack = self.attack.set_up(replace(request, order=()), severity)  # the sticker maps are of clean signs
        return self.of(attack, of_condition or self.condition.set_up(request), self.pattern)

    def planned(self, request: Request) -> list[Self]:
        self.condition.planned(request)  # raises for what it lacks
        return [self.set_up(request)]

    def described(self, request: Request) -> Description:
        attack = self._renamed(self.attack.described(request))
        condition = self.condition.described(request)
        strength = condition.strength(self.condition.severity)
        is_usual = self.condition.severity == self.condition.set_up(request).severity
        name_of_condition = iter((condition.full_name or condition.name).split("+"))
        full_parts = [self.attack.name if part == "*" else next(name_of_condition) for part in self.pattern.split("+")]
        return replace(
            attack,
            **self._described_parts(request),
            sentence=f"{attack.sentence} Then{f', at {strength}' if strength else ''}: {condition.sentence}",
            full_name="+".join(full_parts) if condition.full_name else "",
            attack_part=self.attack.name,
            unusual="" if is_usual else f"{condition.name} ran at {strength}, which is not its usual one",
        )

    def aimed_at(self, goal: Goal) -> Self:
        return self.of(self.attack.aimed_at(goal), self.condition, self.pattern)

    def passes(self, size: tuple[int, int]) -> int:
        return 2 * self.attack.passes(size)  # every pass is a whole one, and has the condition's cost too

    def most_queries(self, size: tuple[int, int]) -> int:
        return self.attack.most_queries(size)

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return self.attack.allows(change, regions)

    def search(self, trial: Trial, tools: Tools) -> None:
        self.attack.search(trial, tools)

    def _renamed(self, about: Description) -> Description:
        """Point the description at the other attacks under the same condition."""

        def under(name: str) -> str:
            return name and self.pattern.replace("*", name)

        return replace(
            about,
            family=under(about.family or self.attack.name),
            includes=tuple(map(under, about.includes)),
            checked_by=under(about.checked_by),
            held_form_of=under(about.held_form_of),
            suite="",
            is_exhaustive=False,  # it meets one draw of the condition
        )


def _author(parts: Sequence[BaseThreat]) -> Authorship | None:
    authors = [part.author for part in parts if part.author]
    if not authors:
        return None
    return Authorship(
        source=", ".join(author.source for author in authors if author.source),
        digest=storage.digest([author.digest for author in authors]),
        files=[file for author in authors for file in author.files],
    )
