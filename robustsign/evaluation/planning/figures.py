"""Lists the figures that a suite and the requirements ask for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from robustsign.attacks.goals import ReadAs
from robustsign.config.attack import AttackSettings
from robustsign.core.errors import InputError
from robustsign.data.class_table import ClassTable
from robustsign.evaluation.plan import PlannedFigure
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.results import where
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.requirements import Requirement
from robustsign.results.results import MISSED, Scope
from robustsign.threats.abilities import LeavesPhotosOut
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.description import Description
from robustsign.threats.request import Request
from robustsign.threats.threat import Attack, BaseThreat


@dataclass
class FigureList:
    source: SignSource
    settings: AttackSettings
    threats: Mapping[str, Description]
    class_table: ClassTable
    scope: Scope  # of the suite
    properties: pd.DataFrame | None
    only_required: bool
    figures: list[PlannedFigure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def within(self, scope: Scope, images: np.ndarray) -> np.ndarray:
        if scope.classes:
            images = images[np.isin(self.source.dataset.labels[images], scope.classes)]
        if not scope.where:
            return images
        chosen = images[where.select(scope.where, self.properties).loc[images].to_numpy()]
        return self.source.completed(chosen, images)

    def add_suite(self, subject: Subject, threats: Sequence[BaseThreat]) -> None:
        threats = [threat for threat in threats if self._has_photos(subject, threat, self.scope)]
        for threat in threats:
            severities = [other.severity for other in threats if other.name == threat.name]
            default = self.threats[threat.name].default_for(subject.model.name)
            headline = default if default in severities else max(severities)
            is_for_every_threat = self.only_required and threat != CLEAN
            scope = Scope() if threat.about.counts_frames else self.scope  # a phantom has no class
            index = self._add(subject, threat, scope, EVERY_THREAT.name if is_for_every_threat else "")
            is_headline = threat.severity == headline and not threat.about.curve_of
            self.figures[index] = replace(self.figures[index], is_headline=is_headline)

    def add_requirement(
        self, subject: Subject, requirement: Requirement, threat: BaseThreat, request: Request
    ) -> int | None:
        """Add `threat` with the requirement's severity, images and aim. Return the position of its figure, if any."""
        read_as = requirement.answers(self.class_table) if isinstance(threat, Attack) and threat.can_aim else ()
        outputs = self._outputs(subject, read_as)
        classes = self.class_table.matching(requirement.classes)
        scope = Scope(classes, tuple(requirement.where), read_as if outputs else ())
        if scope != (Scope() if threat.about.counts_frames else self.scope):
            unaimed = requirement.model_copy(update={"read_as": [], "count": None})
            scope = replace(scope, label=(requirement if outputs else unaimed).subject())
            request = replace(request, order=())  # the report's sticker maps come from the general figures
        if not len(self.within(scope, subject.order)):
            return None
        severity = requirement.severity
        if severity is None:
            severity = requirement.threat(self.threats).default_for(subject.model.name)
        threat = threat.set_up(request, severity)
        if threat.severity != severity and self.only_required:
            raise InputError(f"'{requirement.title}' needs a run of its own, with --sticker-size {severity}.")
        if not self._has_photos(subject, threat, scope):
            return None
        if not isinstance(threat, Attack):
            return self._add(subject, threat, scope, requirement.key)
        attack = threat.aimed_at(ReadAs(outputs)) if outputs else threat
        index = self._add(subject, attack, scope, requirement.key)
        if not subject.can_face(attack) and attack.after:  # the weaker attack can still fail it
            return self._add(subject, attack.after[0], scope, requirement.key)
        return index

    def _outputs(self, subject: Subject, answers: Sequence[int]) -> tuple[int, ...]:
        """Return the model's outputs for these rows of the class table."""
        rows = [self.class_table.rows[row] for row in answers if row != MISSED]
        outputs = sorted(output for row in rows for output in row.outputs.get(subject.model.name, ()))
        if MISSED in answers:  # to hide a sign is to have it read as the output after the last class
            outputs.append(subject.model.outputs)
        return tuple(outputs)

    def _add(self, subject: Subject, threat: BaseThreat, scope: Scope, added_for: str) -> int:
        """Return the position of the figure of this threat and scope, which is added unless one can serve.

        `verify` grows a sample until its requirement is decided, so there no two requirements share one.
        """
        alike = {
            index: figure
            for index, figure in enumerate(self.figures)
            if figure.subject is subject and figure.threat.name == threat.name
        }
        for index, figure in alike.items():
            if (figure.threat.severity, figure.scope) != (threat.severity, scope):
                continue
            if not figure.added_for or added_for in figure.added_for:
                return index
            if not self.only_required:
                self.figures[index] = replace(figure, added_for=(*figure.added_for, added_for))
                return index
        is_headline = not (scope.label or threat.about.curve_of or any(one.is_headline for one in alike.values()))
        pool, images, left_out = self._sample(subject, threat, scope)
        reasons = (added_for,) if added_for else ()
        counts = Counter(self.source.dataset.labels[left_out].tolist())
        self.figures.append(PlannedFigure(subject, threat, pool, images, scope, is_headline, reasons, left_out=counts))
        return len(self.figures) - 1

    def _sample(self, subject: Subject, threat: BaseThreat, scope: Scope) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the pool, the sample, and the photos that were drawn for it but do not suit the threat."""
        pool = self.source.pool(subject, threat)
        pool = pool if threat.about.counts_frames else self.within(scope, pool)
        drawn = self.source.first(pool, threat.sample.size(self.settings))
        if not isinstance(threat, LeavesPhotosOut):
            return pool, drawn, drawn[:0]
        if self.only_required:  # the sample may grow to all of these
            pool = drawn = self.source.first(pool, self.settings.limit or self.settings.first)
        dataset = self.source.dataset
        is_usable = self.source.whole_approaches(drawn, threat.usable(dataset, drawn))
        in_pool = is_usable if pool is drawn else self.source.whole_approaches(pool, threat.usable(dataset, pool))
        return pool[in_pool], drawn[is_usable], drawn[~is_usable]

    def _has_photos(self, subject: Subject, threat: BaseThreat, scope: Scope) -> bool:
        if not isinstance(threat, LeavesPhotosOut) or len(self._sample(subject, threat, scope)[1]):
            return True
        self.warnings.append(
            f"{threat if threat.severity else threat.name} was not measured: every photo is too small for its distance."
        )
        return False
