"""What results, requirements and reports know of a threat. It is stored with them, so they need not run its code."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from robustsign.core.text import name_key

Kind = Literal["measured", "attack", "certificate"]
BOUNDS = {"measured": "measured", "attack": "upper", "certificate": "lower"}  # of the true accuracy, by kind


@dataclass(frozen=True)
class Description:
    title: str
    sentence: str  # for a reader who knows no machine learning; {n} stands for the severity
    unit: str = ""  # of the severity, in the plural. An attack's severity is its budget
    kind: Kind = "attack"  # a threat's class decides it
    name: str = ""
    family: str = ""  # shared by threats that allow the same changes, and so bound the same accuracy
    suite: str = ""  # where a report that lacks it should name the suite that has it
    includes: tuple[str, ...] = ()  # weaker threats, for whose requirements this one is evidence too
    checked_by: str = ""  # a stronger attack, which runs at least on a sample to show whether this one is too weak
    curve_of: str = ""  # the threat whose points at other budgets this one supplies
    control_of: str = ""  # the threat that this one is only there to be compared with
    skipped_checks: dict[str, str] = field(default_factory=dict, hash=False)  # general checks, each with the reason
    default_severity: int = 0
    default_severities: dict[str, int] = field(default_factory=dict, hash=False)  # by model, where its size changes it
    highest_severity: int = 0  # where the severities are the steps of a scale
    in_benchmark: bool = False  # one of the 15 corruptions of Hendrycks and Dietterich
    same_at_any_size: bool = False  # whether it means the same to models with different input sizes
    is_exhaustive: bool = False  # whether it tries every change within its budget, so that its figure is exact
    counts_frames: bool = False  # whether its figure is the share of frames without a false sign, and no accuracy
    lasts: bool = False  # whether what is random in it stays on a sign or a lens through an approach
    held_form_of: str = ""  # the attack that this one keeps in place through an approach, under --decision
    settings: tuple[str, ...] = ()  # the attack settings that it depends on, beside its severity
    set_by: tuple[str, ...] = ()  # those that give its severity, its table or the user's files
    revision: int = 1  # rises whenever the threat's outcomes change. Results before format 3 do not state it
    sample_setting: str = ""  # the attack setting that says how many images it meets
    content: str = ""  # a digest of the user's files that it depends on
    source: str = ""  # FILE.py:NAME, for a user's threat
    code_digest: str = ""  # of that code, by which `replay` knows it. Results before format 3 do not state it
    full_name: str = ""  # its name with the units that a setting gave it, as in drive(distance=30)
    attack_part: str = ""  # for an attack under a condition: the attack, which knows the budget
    unusual: str = ""  # how the run made it something else than its name means in a requirement
    camera: str = ""  # where the simulated camera took its pictures: how, in words
    simulates: tuple[str, ...] = ()  # with that camera, any of: small, dark, blurred, fog

    def default_for(self, model: str) -> int:
        """Return the severity that is meant where none is named."""
        return self.default_severities.get(model, self.default_severity)

    def strength(self, severity: int) -> str:
        """Return a severity with its unit or its scale. It is empty for a threat that has one strength only."""
        if self.highest_severity:
            return f"severity {severity} of {self.highest_severity}"
        if self.unit == "grey levels":
            return f"{severity} of 255 brightness levels"
        unit = re.sub(r"s\b", "", self.plain_unit, count=1) if severity == 1 else self.plain_unit
        return f"{severity} {unit}" if unit else ""

    @property
    def plain_unit(self) -> str:
        return self.unit.replace("grey level", "brightness level")

    @property
    def is_offered(self) -> bool:
        """Whether a user can ask for it by name. A curve or a control only runs beside its threat."""
        return not (self.curve_of or self.control_of)

    @property
    def all_settings(self) -> set[str]:
        return {*self.settings, *self.set_by, self.sample_setting} - {""}


def settings_in_use(threats: Mapping[str, Description], running: Iterable[str]) -> set[str]:
    """Return the settings that act on the named threats, or on the stronger attacks that check them."""
    names = {name for threat in running for name in (threat, threats[threat].checked_by) if name in threats}
    return {setting for name in names for setting in threats[name].all_settings}


def parts_of(condition: str) -> list[str]:
    """Return the names in a combination such as night+rain, or the one name of any other condition."""
    return [name_key(part) for part in condition.split("+")]
