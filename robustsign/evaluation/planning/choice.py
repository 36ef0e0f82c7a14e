"""Which threats and models a run takes, by its settings and its requirements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustsign.config.attack import AttackSettings
from robustsign.evaluation.planning.subjects import named_apart
from robustsign.evaluation.sources.source import SignSource
from robustsign.models.model import Model
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.requirements import Requirement, read_requirements
from robustsign.threats.abilities import NeedsDefence
from robustsign.threats.catalogue import Catalogue, strongest
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.description import Description
from robustsign.threats.request import Request, settings_for
from robustsign.threats.threat import BaseThreat


@dataclass(frozen=True)
class Choice:
    source: SignSource
    settings: AttackSettings  # with the suite that runs
    catalogue: Catalogue
    requirements: Sequence[Requirement]
    required: Mapping[str, Description]  # by a requirement's key: the threat that it names
    only_required: bool
    has_suite: bool
    asked_for: Sequence[BaseThreat]

    @property
    def threats(self) -> list[BaseThreat]:
        """Those asked for that have a meaning for the source's signs."""
        return [threat for threat in self.asked_for if self.source.can_meet(threat)]

    def evidence_for(self, requirement: Requirement) -> BaseThreat | None:
        """Return the strongest attack within the named one's budget: of all under `verify`, else of the run's."""
        name = self.required[requirement.key].name
        if self.only_required and name in (threat.name for threat in self.threats):
            return strongest(name, self.catalogue.threats.values())
        return strongest(name, self.threats)

    def models_to_test(self, given: Sequence[Model]) -> tuple[list[Model], dict[str, list[str]]]:
        """Return the models and, by the key of each requirement, the names of those that it is about.

        A certificate needs the models wrapped. In a suite that holds for every threat. A requirement on a
        certificate must not decide which model the others are about, so `verify` tests both where it needs both.
        """
        wrapped = [self._defended(model) for model in given]
        about_bare = {key for key, named in self.required.items() if self.only_required and named.kind != "certificate"}
        models = [*given, *(model for model in wrapped if model not in given)] if about_bare else wrapped
        renamed = named_apart(models)
        judged = {}
        for key in self.required:
            wanted = given if key in about_bare else wrapped
            judged[key] = [named.name for model, named in zip(models, renamed, strict=True) if model in wanted]
        return renamed, judged

    def descriptions(self, models: Sequence[Model], helper: str) -> dict[str, Description]:
        """Describe every threat as it is by default for these models."""
        dataset = self.source.dataset
        by_model = {
            model.name: Request(settings_for(model, dataset, self.settings), size_without_model=model.size)
            for model in models
        }
        found = self.catalogue.descriptions(self.settings, helper, by_model) | {EVERY_THREAT.name: EVERY_THREAT}
        return found | self.catalogue.descriptions_on_frames(self.settings, helper) if self.source.on_frames else found

    def _defended(self, model: Model) -> Model:
        for threat in self.threats:
            if isinstance(threat, NeedsDefence) and not model.is_rig:
                model = threat.defended(model, settings_for(model, self.source.dataset, self.settings))
        return model


def catalogue_for(
    requirements: Sequence[Requirement], settings: AttackSettings, users_threats: Sequence[Any] = ()
) -> tuple[Catalogue, dict[str, Description]]:
    """Return a catalogue with all that the requirements name and, by each one's key, the threat that it names."""
    catalogue = Catalogue(settings, users_threats)
    for requirement in requirements:
        with requirement.blamed("condition"):
            catalogue.add(requirement.condition, requirement.drive)
    known = catalogue.descriptions(settings) | {EVERY_THREAT.name: EVERY_THREAT}
    return catalogue, {requirement.key: requirement.threat(known) for requirement in requirements}


def choose(source: SignSource, settings: AttackSettings, users_threats: Sequence[Any], only_required: bool) -> Choice:
    requirements = read_requirements(Path(settings.require)) if settings.require else []
    catalogue, required = catalogue_for(requirements, settings, users_threats)
    names = [named.name for named in required.values()]
    has_suite = not only_required or EVERY_THREAT.name in names
    if only_required and has_suite:
        settings = settings.model_copy(update={"suite": "audit"})
    request = Request(settings, dataset=source.dataset, on_frames=source.on_frames)
    asked_for = catalogue.chosen(request) if has_suite else [CLEAN]
    # A drive in a requirement's own units runs in any case, as no flag can ask for it.
    needed = [required[one.key].name for one in requirements if only_required or one.drive]
    asked_for += [catalogue.named(name) for name in needed if name != EVERY_THREAT.name]
    return Choice(source, settings, catalogue, requirements, required, only_required, has_suite, asked_for)
