"""The threats that a run can choose from, and those that its settings choose."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from robustsign.config.attack import AttackSettings
from robustsign.config.drive import Drive
from robustsign.core.errors import InputError, unknown
from robustsign.core.text import name_key
from robustsign.threats.combinations import AttackUnder, can_be_under, combined
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.description import Description, parts_of
from robustsign.threats.drive import DRIVE
from robustsign.threats.noise import Torchattack
from robustsign.threats.registry import built_in
from robustsign.threats.request import Request
from robustsign.threats.threat import Attack, BaseThreat
from robustsign.threats.users import load_threat


class Catalogue:
    """The built-in threats, and those that the user has added."""

    def __init__(self, settings: AttackSettings, objects: Sequence[Any] = ()) -> None:
        self.added = [*map(Torchattack.named, settings.extra_attacks), *map(load_threat, (*settings.threat, *objects))]
        self.threats = {name_key(name): threat for name, threat in built_in().items()}
        for threat in self.added:
            first = self.threats.setdefault(name_key(threat.name), threat)
            if (first.name, first.author) != (threat.name, threat.author):
                raise InputError(f"There is already a threat named {threat.name}. Give yours another name or __name__.")
        suites = dict.fromkeys(suite for threat in self.threats.values() for suite in threat.suites)
        if settings.suite not in suites:
            raise unknown("suite", settings.suite, suites)
        for condition in settings.only:
            self.add(condition)

    def add(self, condition: str, drive: Drive | None = None) -> None:
        """Make a combination known, or a condition in which `drive` has these units and not those of --drive.

        An attack brings its relatives under the same condition: those that check it, include it or hold it in place.
        """
        names = parts_of(condition)
        if len(names) == 1 and not drive:
            return
        parts = [self._part(name, drive) for name in names]
        made = [combined(parts) if len(parts) > 1 else parts[0]]
        for position, part in enumerate(parts):
            for relative in self._relatives(part) if isinstance(part, Attack) else ():
                made.append(combined([*parts[:position], relative, *parts[position + 1 :]]))
        self.threats |= {name_key(threat.name): threat for threat in made}

    def _part(self, name: str, drive: Drive | None) -> BaseThreat:
        if drive and name == DRIVE.name:
            return replace(DRIVE, name=drive.name, drive=drive)
        of_family = None if name in self.threats else strongest(name, self.threats.values())
        return of_family or self.named(name)

    def _relatives(self, attack: Attack) -> list[BaseThreat]:
        single = [one for one in self.threats.values() if one.about.is_offered and len(parts_of(one.name)) == 1]
        family = attack.about.family or attack.name
        alike = {one.name for one in single if (one.about.family or one.name) == family}
        return [one for one in single if {one.name, one.about.held_form_of} & alike and can_be_under(one)]

    def named(self, name: str) -> BaseThreat:
        offered = {key: threat for key, threat in self.threats.items() if threat.about.is_offered}
        key = "+".join(parts_of(name))
        if key not in offered:
            raise unknown("condition", name, offered)
        return offered[key]

    def chosen(self, request: Request) -> list[BaseThreat]:
        """Return those of --only, or else of the suite. Clean images and what the user has added always run.

        Under --decision, a sticker or a shadow also runs in the form that stays in place through an approach.
        """
        every = self.threats.values()
        only = [self.named(name) for name in request.settings.only]
        asked_for = only or [one for one in every if one.is_in_suite(request) and (one.on_crops or request.on_frames)]
        names = {threat.name for threat in (CLEAN, *self.added, *asked_for)}
        if _drive_needs_own_figure(request.settings, asked_for):
            names.add(DRIVE.name)
        held = names if request.settings.decision else set()
        chosen = [threat for threat in every if threat.name in names or threat.about.held_form_of in held]
        return chosen

    def suiting(self, request: Request) -> list[str]:
        """Return the names of all that could run on the request's data, whether they are chosen or not."""
        names = []
        for threat in self.threats.values():
            with suppress(InputError):
                names.append(threat.set_up(request).name)
        return names

    def planned(self, request: Request) -> list[BaseThreat]:
        if request.settings.severity and not any(map(_takes_severity, self.chosen(request))):
            raise InputError("--severity is for corruptions, and none is run. Attacks take --eps or --sticker-size.")
        suited = [threat for threat in self.chosen(request) if threat.on_frames or not request.on_frames]
        return [planned for threat in suited for planned in threat.planned(request)]

    def descriptions(
        self, settings: AttackSettings, helper: str = "", by_model: Mapping[str, Request] | None = None
    ) -> dict[str, Description]:
        """`by_model` has a request with the input size of each of the run's models, by name."""
        found = {}
        for threat in self.threats.values():
            about = _at_default(threat, Request(settings, helper=helper))
            defaults = {
                name: _at_default(threat, request).default_severity for name, request in (by_model or {}).items()
            }
            others = {name: severity for name, severity in defaults.items() if severity != about.default_severity}
            found[threat.name] = replace(about, default_severities=others)
        return found

    def descriptions_on_frames(self, settings: AttackSettings, helper: str = "") -> dict[str, Description]:
        request = Request(settings, helper=helper, on_frames=True)
        return {threat.name: _at_default(threat, request) for threat in self.threats.values() if threat.on_frames}


def _drive_needs_own_figure(settings: AttackSettings, asked_for: Sequence[BaseThreat]) -> bool:
    """Return whether --drive gives units that nothing else uses. The range takes only its speed."""
    if not settings.drive or any(DRIVE.name in parts_of(threat.name) for threat in asked_for):
        return False
    is_range = any(threat.about.suite == "range" for threat in asked_for)
    return not (is_range and settings.drive.model_fields_set <= {"speed"})


def _takes_severity(threat: BaseThreat) -> bool:
    about = (threat.condition if isinstance(threat, AttackUnder) else threat).about
    return about.unit == "severity" or about.is_exhaustive


def _at_default(threat: BaseThreat, request: Request) -> Description:
    return threat.set_up(request).described(request)


def strongest(name: str, among: Iterable[BaseThreat]) -> BaseThreat | None:
    """Return the attack that includes the named threat, or else that threat, if it is among these."""
    offered = [threat for threat in among if not threat.about.curve_of]
    stronger = (threat for threat in offered if name in threat.about.includes and isinstance(threat, Attack))
    return next(stronger, None) or next((threat for threat in offered if threat.name == name), None)
