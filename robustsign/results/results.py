"""Outcomes per image with their settings. Every table, interval and picture derives from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from robustsign.attacks.validity import Finding
from robustsign.results.statistics import interval
from robustsign.threats.description import BOUNDS, Description

_STANDARD_SEVERITIES = range(1, 6)


@dataclass(frozen=True, eq=False)
class AccuracyFigure:
    """One model under one threat at one severity, image by image."""

    model: str
    threat: Description
    severity: int
    images: np.ndarray  # positions in the dataset
    correct: np.ndarray
    predicted: np.ndarray  # indices into the results' classes; -1 for no answer
    details: Sequence[Mapping[str, Any]] | None = None
    findings: Sequence[Finding] = ()

    @property
    def condition(self) -> str:
        return self.threat.name

    @property
    def bound(self) -> str:
        """measured, upper (an attack: a better one may exist) or lower (a certificate)."""
        return BOUNDS[self.threat.kind]

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def status(self) -> str:
        return "ok" if all(finding.passed for finding in self.findings) else "unreliable"

    @property
    def reason(self) -> str:
        return "; ".join(finding.reason for finding in self.findings if not finding.passed)

    def correct_on(self, images: np.ndarray) -> np.ndarray:
        return self.correct[pd.Index(self.images).get_indexer(images)]


@dataclass(eq=False, repr=False)
class Results:
    figures: list[AccuracyFigure]
    images: pd.DataFrame  # file, label and group, indexed by position in the dataset
    classes: list[str]  # the data's, then any others that a model can answer
    info: dict[str, Any]  # models, data, settings, versions, warnings and the evidence for the report
    threats: dict[str, Description]  # by name, also those that did not run
    pictures: dict[str, bytes] = field(default_factory=dict)  # PNG files, by their path in the run folder

    def __repr__(self) -> str:
        return self.to_frame().drop(columns="reason").to_string(index=False)

    @property
    def models(self) -> list[str]:
        return list(self.info["models"])

    def labels(self, images: np.ndarray) -> np.ndarray:
        return self.images.label.loc[images].to_numpy()

    def groups(self, images: np.ndarray) -> np.ndarray:
        return self.images.group.loc[images].to_numpy()

    def interval(self, figure: AccuracyFigure) -> tuple[float, float]:
        return interval(figure.correct, self.groups(figure.images))

    def class_name(self, index: int) -> str:
        return self.classes[index] if index >= 0 else "no answer"

    def is_headline(self, figure: AccuracyFigure) -> bool:
        """Whether it is its condition's one figure in a summary, and no point on a curve."""
        return figure.severity == figure.threat.default_severity and not figure.threat.curve_of

    def headline(self) -> dict[str, dict[str, AccuracyFigure]]:
        """By condition, then by model."""
        table: dict[str, dict[str, AccuracyFigure]] = {}
        for figure in filter(self.is_headline, self.figures):
            table.setdefault(figure.condition, {})[figure.model] = figure
        return table

    def mean_corruption_error(self, model: str) -> dict[str, float] | None:
        """Over all 15 corruptions at severities 1 to 5, not divided by a reference model's."""
        own = [
            f for f in self.figures if f.model == model and f.threat.in_benchmark and f.severity in _STANDARD_SEVERITIES
        ]
        if len(own) < sum(threat.in_benchmark for threat in self.threats.values()) * len(_STANDARD_SEVERITIES):
            return None
        errors = 1 - np.mean([figure.correct for figure in own], 0)
        low, high = interval(errors, self.groups(own[0].images))
        return {"error": float(errors.mean()), "ci_low": low, "ci_high": high, "n": len(errors)}

    def to_frame(self) -> pd.DataFrame:
        """One row per figure, as in results.csv."""
        clean, rows = self.headline()["clean"], []
        for figure in self.figures:
            low, high = self.interval(figure)
            rows.append(
                {
                    "model": figure.model,
                    "condition": figure.condition,
                    "severity": figure.severity,
                    "n": len(figure.images),
                    "correct": int(figure.correct.sum()),
                    "accuracy": figure.accuracy,
                    "ci_low": low,
                    "ci_high": high,
                    "bound": figure.bound,
                    "status": figure.status,
                    "reason": figure.reason,
                    "clean_correct": int(clean[figure.model].correct_on(figure.images).sum()),
                }
            )
        return pd.DataFrame(rows)
