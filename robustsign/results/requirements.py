"""A reviewer's requirements, as a TOML file states them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from robustsign.config.drive import Drive, GivenDrive
from robustsign.config.loading import SettingError, validated
from robustsign.config.section import Section, Share, Weight, as_texts
from robustsign.core import storage
from robustsign.core.errors import InputError, unknown
from robustsign.core.text import name_key, read_text, read_toml, with_plain_keys
from robustsign.data.class_table import ClassTable
from robustsign.models.card import FileFacts
from robustsign.results import where
from robustsign.results.results import MISSED
from robustsign.threats.description import Description, parts_of

# The counts that are no share of signs. Phantoms are counted per minute of a video, and the others per frame.
_PER_FRAME = {"false_alarms": "false alarms", "imagined": "imagined signs", "phantoms": "accepted phantoms"}
_Count = Literal["missed", "misread", "imagined", "false_alarms", "phantoms"]
_Texts = Annotated[list[str], BeforeValidator(as_texts)]
_Label = Annotated[str, BeforeValidator(lambda value: str(value).strip() if type(value) in (int, str) else value)]
_Clauses = Annotated[_Texts, AfterValidator(lambda clauses: sorted(" ".join(where.parse(c)) for c in clauses))]


class Requirement(Section):
    """What a model must achieve under one condition.

    `at_least` bounds the accuracy. `at_most` bounds the share of images that are `read_as` other classes.
    For a detector, `at_most` can instead bound what is named by `count`.
    """

    name: str = ""
    id: _Label = ""  # by which the user's own documents know it
    hazard: _Label = ""  # that it guards against
    condition: Annotated[str, BeforeValidator(lambda name: "+".join(parts_of(str(name))))]
    drive: GivenDrive = None  # the units of the condition drive, in place of those of --drive
    severity: int | None = Field(default=None, ge=0)
    model: str | None = None  # None: every model
    classes: _Texts = Field(default=[], alias="class")
    where: _Clauses = []
    legible: bool = False  # whether only the pictures count in which the sign can be read
    at_least: Share | None = None
    read_as: _Texts = []
    count: Annotated[_Count, BeforeValidator(name_key)] | None = None
    at_most: Weight | None = None
    _places: dict[str, str] = PrivateAttr(default_factory=dict)  # by key, its file and line; "" for the header's

    @field_validator("at_most")
    @classmethod
    def _is_a_share(cls, limit: float | None, fields: ValidationInfo) -> float | None:
        if limit is not None and limit > 1 and fields.data.get("count") not in _PER_FRAME:
            raise ValueError("should be a share, less than or equal to 1")
        return limit

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        subjects = bool(self.read_as) + bool(self.count)
        is_upper_limit = self.at_most is not None
        if (self.at_least is not None) == is_upper_limit or subjects != int(is_upper_limit):
            raise ValueError("give either at_least, or read_as together with at_most, or count together with at_most")
        if self.is_per_frame and (self.classes or self.where or self.legible):
            raise ValueError(f"{self.subject()} are counted over whole frames, so leave out class, where and legible")
        if self.drive and "drive" not in parts_of(self.condition):
            raise ValueError(
                'drive gives the units of the condition "drive", so name that, as in "drive" or "dirt+drive"'
            )
        return self

    @field_serializer("drive")
    def _as_given(self, drive: Drive | None) -> dict[str, float] | None:
        return drive.model_dump(exclude_defaults=True) if drive else None

    @property
    def full_condition(self) -> str:
        """Its condition, with any units spelled out."""
        parts = parts_of(self.condition)
        return "+".join(self.drive.name if self.drive and part == "drive" else part for part in parts)

    @property
    def is_per_frame(self) -> bool:
        """Whether it bounds a detector's boxes in each frame, and not a share of the signs."""
        return self.count in _PER_FRAME

    @property
    def title(self) -> str:
        return self.traced(self.name or self.in_words())

    def traced(self, words: str) -> str:
        """Put the words between its id and its hazard."""
        return f"{self.id and f'[{self.id}] '}{words}{self.hazard and f' (hazard: {self.hazard})'}"

    @property
    def key(self) -> str:
        """A digest of what it demands, which is the same under any name and at any place in a file."""
        return storage.digest(self.model_dump(exclude={"name", "id", "hazard"}, exclude_defaults=True))[:12]

    @property
    def threshold(self) -> float:
        """The share of good images that must be reached, for `at_least` and `at_most` alike."""
        return 1 - (self.at_most or 0) if self.at_least is None else self.at_least

    def answers(self, table: ClassTable) -> tuple[int, ...]:
        """Return the wrong answers that it bounds, as rows of the class table. Return none where any counts."""
        if self.count == "misread":
            return tuple(range(len(table.rows)))
        return (MISSED,) if self.count == "missed" else table.matching(self.read_as)

    def limit(self) -> str:
        where_legible = " where legible" if self.legible else ""
        if self.at_most is None:
            return f"at least {100 * self.threshold:g}% correct{where_legible}"
        if self.is_per_frame:
            return f"at most {self.at_most:g} per {'minute' if self.count == 'phantoms' else 'frame'}"
        return f"at most {100 * self.at_most:g}%{where_legible}"

    def subject(self) -> str:
        """Return the images that it is about and any confusion, in words."""
        if self.count in _PER_FRAME:
            return _PER_FRAME[self.count]
        words = " or ".join(self.classes) or ("all frames" if self.condition.startswith("phantom") else "all signs")
        words += f" where {' and '.join(self.where)}" if self.where else ""
        words += f" {self.count}" if self.count else ""
        return f"{words} read as {' or '.join(self.read_as)}" if self.read_as else words

    def in_words(self) -> str:
        under = "on clean images" if self.condition == "clean" else f"under {self.full_condition}"
        under += "" if self.severity is None else f" at severity {self.severity}"
        return f"{self.subject()} {under}: {self.limit()}"

    def threat(self, threats: Mapping[str, Description]) -> Description:
        """Return the threat that its condition names, and raise if that lacks the severity.

        A family's name stands for the threat that includes it. Under --decision, stickers and shadows are held.
        """
        offered = [threat for threat in threats.values() if not (threat.curve_of or threat.control_of)]
        known = {name: t for t in offered for name in t.includes}
        known |= {t.full_name: t for t in offered if t.full_name} | {t.name: t for t in offered}
        known |= {threat.held_form_of: threat for threat in offered if threat.held_form_of}
        known = {name_key(name): threat for name, threat in known.items()}
        with self.blamed("condition"):
            threat = known.get(name_key(self.full_condition)) or self._never_run(known)
        with self.blamed("severity"):
            if threat.highest_severity and self.severity not in (None, *range(1, threat.highest_severity + 1)):
                raise InputError(
                    f"{threat.name} has no severity {self.severity}; it has 1 to {threat.highest_severity}."
                )
            if self.severity and not threat.unit:
                raise InputError(f"{threat.name} has no severities.")
        return threat

    def _never_run(self, known: Mapping[str, Description]) -> Description:
        """Describe a combination or a drive that earlier results lack, or raise if a part of it is unknown."""
        for part in parts_of(self.condition):
            if part not in known and part != "drive":
                raise unknown("condition", part, known)
        name = self.full_condition
        return Description(name, "", "severity" if self.severity else "", "measured", name, family=name)

    def check(
        self,
        models: Sequence[str],
        table: ClassTable,
        threats: Mapping[str, Description],
        properties: pd.DataFrame,
        of_detectors: bool = False,
    ) -> None:
        """Raise for a name that the run does not know."""
        threat = self.threat(threats)
        with self.blamed("condition"):
            if threat.counts_frames and (self.classes or self.where or self.legible or self.count):
                raise InputError(
                    f"{threat.name} gives the share of frames without a false sign. Bound that with at_least, or with "
                    "read_as and at_most, and leave out class, where, legible and count."
                )
        with self.blamed("count"):
            if self.count and not of_detectors:
                raise InputError("count is for detectors. For a classifier, give at_least or read_as.")
            if self.is_per_frame and threat.kind != "measured":
                raise InputError(f"False alarms are counted under measured conditions, and {threat.name} is an attack.")
            if self.is_per_frame and threat.camera:
                raise InputError("False alarms are not counted on a drive, which shows one sign at a time.")
        with self.blamed("model"):
            if self.model is not None and self.model not in models:
                raise unknown("model", self.model, models)
        with self.blamed("class"):
            classes = table.matching(self.classes)
        with self.blamed("read_as"):
            if len(classes) == 1 and table.matching(self.read_as) == classes:
                raise InputError("read_as names only the class itself, which is no confusion.")
            table.matching(self.read_as)
        with self.blamed("where"):
            where.select(self.where, properties)

    @contextmanager
    def blamed(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            place = self._places.get(key) or self._places.get("") or f"The requirement '{self.title}'"
            raise InputError(f"{place}: {error}") from None


def read_requirements(path: Path) -> list[Requirement]:
    content = with_plain_keys(read_toml(path))
    if others := [key for key in content if key != "requirement"]:
        raise unknown(f"section in {path}", others[0], ["requirement"])
    entries = content.get("requirement")
    if not entries or not isinstance(entries, list):
        raise InputError(f"{path} has no requirements. Start each one with the line [[requirement]].")
    all_places = _places(path)
    requirements: list[Requirement] = []
    for number, entry in enumerate(entries):
        places = all_places[number] if number < len(all_places) else {"": f"{path}, requirement {number + 1}"}
        try:
            requirement = validated(Requirement, entry, "key")
        except SettingError as error:
            raise InputError(f"{places.get(error.key, places[''])}: {error}") from None
        requirement._places = places
        with requirement.blamed("where"):
            where.refuse_unclear_numbers(requirement.where)
        with requirement.blamed("id"):
            if requirement.id and requirement.id.casefold() in (other.id.casefold() for other in requirements):
                raise InputError(f"an earlier requirement has the id {requirement.id} too. Give each its own.")
        requirements.append(requirement)
    return requirements


def file_facts(path: Path) -> FileFacts:
    return FileFacts(name=str(path), sha256=storage.file_digest(path))


def _places(path: Path) -> list[dict[str, str]]:
    """Return the lines of each requirement's header and keys. tomllib keeps no line numbers."""
    found: list[dict[str, str]] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.lstrip().startswith("[["):
            found.append({"": f"{path}, line {number}"})
        elif found and (key := re.match(r"""\s*["']?([\w -]+?)["']?\s*=""", line)):
            found[-1].setdefault(name_key(key[1]), f"{path}, line {number}")
    return found


def stored_form(requirements: Sequence[Requirement]) -> list[dict[str, Any]]:
    return [requirement.model_dump(by_alias=True) for requirement in requirements]
