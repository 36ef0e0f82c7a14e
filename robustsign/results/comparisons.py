"""Paired comparisons on the same images: between the models of a run, and between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from robustsign.core.errors import InputError
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.statistics import holm, paired_p_value

_LEVEL = 0.05


@dataclass(frozen=True)
class Comparison:
    first: AccuracyFigure
    second: AccuracyFigure
    n: int
    first_accuracy: float  # on the images that both met
    second_accuracy: float
    p_value: float  # corrected for the number of comparisons

    @property
    def significant(self) -> bool:
        return self.p_value < _LEVEL

    @property
    def reliable(self) -> bool:
        return self.first.status == self.second.status == "ok"

    @property
    def change(self) -> str:
        """Of the second, against the first."""
        if not self.significant:
            return "no clear change"
        return "better" if self.second_accuracy > self.first_accuracy else "worse"


def _compared(results: Results, pairs: Sequence[tuple[AccuracyFigure, AccuracyFigure]]) -> list[Comparison]:
    found = []
    for first, second in pairs:
        if len(images := np.intersect1d(first.images, second.images)):
            a, b = first.correct_on(images), second.correct_on(images)
            found.append(
                Comparison(first, second, len(images), a.mean(), b.mean(), paired_p_value(a, b, results.groups(images)))
            )
    return [replace(one, p_value=p) for one, p in zip(found, holm([one.p_value for one in found]), strict=True)]


def compare_models(results: Results) -> list[Comparison]:
    return _compared(results, [pair for row in results.headline().values() for pair in combinations(row.values(), 2)])


def compare_runs(old: Results, new: Results) -> list[Comparison]:
    """Models are matched by name, or with each other where each run has only one."""
    matches = {model: model for model in old.models if model in new.models}
    if len(old.models) == len(new.models) == 1:
        matches = {old.models[0]: new.models[0]}
    if not matches:
        raise _refusal("they have no model name in common")
    if old.info["data"]["sha256"] != new.info["data"]["sha256"]:
        raise _refusal("they were made on different data, or with a different --crop")
    newer = new.headline()
    pairs = [
        (figure, newer[condition][matches[model]])
        for condition, row in old.headline().items()
        for model, figure in row.items()
        if matches.get(model) in newer.get(condition, {})
    ]
    for first, second in pairs:
        before, after = _test_settings(old, first), _test_settings(new, second)
        for key in before:
            if before[key] != after[key]:
                raise _refusal(f"{first.condition} was run with another {key} ({before[key]} and {after[key]})")
        if set(first.images) != set(second.images):
            raise _refusal(
                f"{first.condition} was run on different images; use the same --limit or --first, --profile and --seed"
            )
    return _compared(old, pairs)


def _test_settings(results: Results, figure: AccuracyFigure) -> dict[str, object]:
    """What, beside the model, a figure depends on."""
    if figure.condition == "clean":
        return {}
    settings, threat = results.info["settings"], figure.threat
    found = {"seed": settings["seed"], "input size": results.info["models"][figure.model]["input_size"]}
    if threat.highest_severity:
        found["severity table"] = results.info["severity_table"]
    if threat.kind == "attack":
        found["suite"] = "audit" if settings["attack"]["suite"] == "audit" else "all"
    found |= {"strength": threat.strength(figure.severity), "file": threat.content}
    return found | {key: settings["attack"].get(key) for key in threat.settings}


def _refusal(reason: str) -> InputError:
    return InputError(f"These runs cannot be compared: {reason}.")
