"""What an evaluation will do, as a value that nothing changes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from robustsign.config.settings import Settings
from robustsign.data.class_table import ClassTable
from robustsign.data.dataset import Dataset
from robustsign.data.samples.repeats import Repeats
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.evaluation.trials import Helper
from robustsign.models.card import FileFacts
from robustsign.results.requirements import Requirement
from robustsign.results.results import NO_FAIR_SAMPLE, Scope
from robustsign.threats.catalogue import Catalogue
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.description import Description
from robustsign.threats.request import Request
from robustsign.threats.threat import BaseThreat

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PlannedFigure:
    """One model under one threat on one sample."""

    subject: Subject
    threat: BaseThreat
    pool: np.ndarray  # the signs that it may draw, in their order
    images: np.ndarray  # the beginning of the pool that it draws
    scope: Scope = field(default_factory=Scope)
    is_headline: bool = False
    added_for: tuple[str, ...] = ()  # the keys of the requirements that asked for it; none for one of the suite
    early_looks: int = 0  # while `verify` may still enlarge the sample: how many times it can look before the last
    left_out: Mapping[int, int] = field(default_factory=dict)  # by class: the photos of the sample that did not suit it
    real_images: tuple[int, ...] = ()  # in a check of the simulation: the photos that its images were made to match

    @property
    def can_run(self) -> bool:
        return self.subject.can_face(self.threat)

    def is_informed_by(self, other: "PlannedFigure") -> bool:
        """Return whether `other` would have run too, had the file held only this figure's requirement."""
        return not other.added_for or (bool(self.added_for) and set(self.added_for) <= set(other.added_for))


@dataclass(frozen=True, eq=False)
class Plan:
    settings: Settings
    source: SignSource
    subjects: Sequence[Subject]
    figures: Sequence[PlannedFigure]
    # The threats.
    catalogue: Catalogue
    threats: Mapping[str, Description]
    requests: Mapping[Subject, Request]  # that they are set up with
    helper_for: Callable[[Subject], Helper]  # the model to transfer examples from, which is made on first use
    has_suite: bool  # false where requirements alone chose the threats
    # The requirements.
    requirements: Sequence[Requirement]
    requirements_file: FileFacts | None
    judged_models: Mapping[str, list[str]]  # by a requirement's key
    required: Mapping[tuple[int, str], int]  # by a requirement's position and a model's name: the figure's position
    is_sequential: bool  # whether samples grow until each requirement is decided
    # The data.
    class_table: ClassTable
    repeats: Repeats | None
    properties: pd.DataFrame | None  # of all test images, where a requirement slices them
    # What the report says.
    assumptions: Mapping[str, list[str]]  # by model: what a pass rests on
    notes: Sequence[str]
    warnings: Sequence[str]
    missing_models: Sequence[str] = ()

    @property
    def dataset(self) -> Dataset:
        return self.source.dataset

    @cached_property
    def all_figures(self) -> list[PlannedFigure]:
        """The figures, and the clean outcomes of any further images that requirements have added."""
        figures = list(self.figures)
        for subject in self.subjects:
            planned = [one for one in self.figures if one.subject is subject and not one.threat.about.counts_frames]
            clean = np.concatenate([figure.images for figure in planned if figure.threat == CLEAN])
            further = np.setdiff1d(np.concatenate([figure.images for figure in planned]), clean)
            if len(further):
                scope = Scope(NO_FAIR_SAMPLE, label="the requirements' further images")
                figures.append(PlannedFigure(subject, CLEAN, further, further, scope))
        return figures

    def clean_figure(self, subject: Subject) -> PlannedFigure:
        return next(figure for figure in self.figures if figure.subject is subject and figure.threat == CLEAN)

    def with_warnings(self, warnings: Sequence[str]) -> "Plan":
        """Log the warnings, and return the plan with them."""
        return replace(self, warnings=(*self.warnings, *logged(warnings)))


def logged(warnings: Sequence[str]) -> Sequence[str]:
    for warning in warnings:
        log.warning("%s", warning)
    return warnings
