"""A reviewer's requirements, as a TOML file states them."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from robustsign.config.loading import validated
from robustsign.config.section import Section, Share
from robustsign.core.errors import InputError, unknown
from robustsign.core.text import name_key, read_toml, with_plain_keys
from robustsign.data.classes import class_index
from robustsign.threats.description import Description

_Classes = Annotated[
    list[str], BeforeValidator(lambda given: [str(name) for name in (given if isinstance(given, list) else [given])])
]


class Requirement(Section):
    """`at_least` bounds the accuracy. `at_most` bounds the share of images that are `read_as` other classes."""

    name: str = ""
    condition: Annotated[str, BeforeValidator(name_key)]
    severity: int | None = Field(default=None, ge=0)
    model: str | None = None  # None: every model
    classes: _Classes = Field(default=[], alias="class")
    at_least: Share | None = None
    read_as: _Classes = []
    at_most: Share | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.at_least is None) == (self.at_most is None) or bool(self.read_as) != (self.at_most is not None):
            raise ValueError("give either at_least, or read_as together with at_most")
        return self

    @property
    def title(self) -> str:
        return self.name or self.in_words()

    def in_words(self) -> str:
        subject = " or ".join(self.classes) or "all signs"
        under = "on clean images" if self.condition == "clean" else f"under {self.condition}"
        under += "" if self.severity is None else f" at severity {self.severity}"
        if self.at_least is not None:
            return f"{subject} {under}: at least {100 * self.at_least:g}% correct"
        return f"{subject} read as {' or '.join(self.read_as)} {under}: at most {100 * (self.at_most or 0):g}%"


def read_requirements(path: Path) -> list[Requirement]:
    content = with_plain_keys(read_toml(path))
    for key in content.keys() - {"requirement"}:
        raise unknown(f"section in {path}", key, ["requirement"])
    entries = content.get("requirement")
    if not entries or not isinstance(entries, list):
        raise InputError(f"{path} has no requirements. Start each one with the line [[requirement]].")
    return [
        validated(Requirement, entry, f"key in requirement {number} of {path}")
        for number, entry in enumerate(entries, 1)
    ]


def check_names(
    requirements: Sequence[Requirement],
    models: Sequence[str],
    classes: Sequence[str],
    ids: Sequence[int] | None,
    threats: Mapping[str, Description],
) -> None:
    for requirement in requirements:
        condition = requirement.condition
        severities = range(1, threat_named(condition, threats).highest_severity + 1)
        if severities and requirement.severity not in (None, *severities):
            raise InputError(
                f"A requirement asks for {condition} at severity {requirement.severity}; it has 1 to {severities[-1]}."
            )
        if requirement.model is not None and requirement.model not in models:
            raise unknown("model in the requirements", requirement.model, models)
        classes_named([*requirement.classes, *requirement.read_as], classes, ids)


def threat_named(condition: str, threats: Mapping[str, Description]) -> Description:
    """A family's name stands for the threat that includes it."""
    offered = [threat for threat in threats.values() if not (threat.curve_of or threat.control_of)]
    known = {name: t for t in offered for name in t.includes} | {name_key(t.name): t for t in offered}
    if condition not in known:
        raise unknown("condition in the requirements", condition, known)
    return known[condition]


def classes_named(patterns: Sequence[str], classes: Sequence[str], ids: Sequence[int] | None) -> list[int]:
    """Each pattern is a class's name or id, or a name with * for any text. One that fits none is an error."""
    found = []
    for pattern in patterns:
        exact = class_index(pattern, classes, ids)
        fitting = [index for index, name in enumerate(classes) if fnmatchcase(name_key(name), name_key(pattern))]
        if exact is None and not fitting:
            raise unknown("class in the requirements", pattern, classes)
        found += fitting if exact is None else [exact]
    return found


def stored_form(requirements: Sequence[Requirement]) -> list[dict[str, Any]]:
    return [requirement.model_dump(by_alias=True) for requirement in requirements]
