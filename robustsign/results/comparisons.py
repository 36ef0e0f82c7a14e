"""Paired comparisons on the same images: between the models of a run, and between two runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from robustsign.core.errors import InputError, some
from robustsign.results.derived import is_replaced
from robustsign.results.facts import ModelFacts, severity_table_of
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.statistics import holm, paired_p_value
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, PASS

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
            p_value = paired_p_value(
                a, b, results.groups(images), results.repeats_in(second, np.isin(second.images, images))
            )
            found.append(Comparison(first, second, len(images), a.mean(), b.mean(), p_value))
    return [replace(one, p_value=p) for one, p in zip(found, holm([one.p_value for one in found]), strict=True)]


def compare_models(results: Results) -> list[Comparison]:
    return _compared(results, [pair for row in results.headline().values() for pair in combinations(row.values(), 2)])


@dataclass(frozen=True)
class GateCheck:
    """Whether one figure held up since the earlier run."""

    model: str
    condition: str
    outcome: str
    explanation: str


@dataclass(frozen=True)
class Changes:
    earlier_run: str
    comparisons: list[Comparison]
    other_meaning: list[str]  # conditions that are left out, as they depend on an input size that has changed
    gate: list[GateCheck]  # empty unless it was asked for


def compare_runs(old: Results, new: Results, earlier_run: str = "", gate: bool = False) -> Changes:
    if old.info["data"]["sha256"] != new.info["data"]["sha256"]:
        raise _refusal("they were made on different data, or with a different --crop")
    matches, pairs, other_meaning, checks = _matched_models(old, new), [], [], []
    newer = {(f.model, f.condition, f.severity): f for f in new.general_figures}
    for first in (figure for figure in old.figures if figure.is_headline):
        model = matches.get(first.model, "")
        second = newer.get((model, first.condition, first.severity)) or new.headline().get(first.condition, {}).get(
            model
        )
        if second is None:
            checks.append(GateCheck(model or first.model, first.condition, INCONCLUSIVE, "The new run lacks it."))
        elif (
            first.threat.same_at_any_size
            or _size(old, first) == _size(new, second)
            or _by_shares(old, first, new, second)
        ):
            _check_alike(old, first, new, second)
            pairs.append((first, second))
        else:
            other_meaning.append(first.condition)
    comparisons = _compared(new, pairs)
    # An unreliable attack says nothing where a stronger one ran beside it.
    checks += [_gate_check(c, new) for c in comparisons if c.reliable or not is_replaced(c.second, new.figures)]
    return Changes(earlier_run, comparisons, list(dict.fromkeys(other_meaning)), checks if gate else [])


def _gate_check(comparison: Comparison, new: Results) -> GateCheck:
    figure = comparison.second
    found = f"From {comparison.first_accuracy:.1%} to {comparison.second_accuracy:.1%} on {comparison.n} images"
    if comparison.change == "worse":
        return GateCheck(figure.model, figure.condition, FAIL, f"{found}: worse (p = {comparison.p_value:.2g}).")
    if figure.status != "ok" or new.outdated:
        reason = figure.reason or "a later command in its folder did not finish"
        return GateCheck(
            figure.model, figure.condition, INCONCLUSIVE, f"{found}, but the new figure is unreliable: {reason}."
        )
    return GateCheck(figure.model, figure.condition, PASS, f"{found}: {comparison.change}.")


def _matched_models(old: Results, new: Results) -> dict[str, str]:
    """By name. Models that share a name are matched by content, then by file, and never by position."""
    matches: dict[str, str] = {}
    sides = [{name: _identity(name, facts) for name, facts in run.info["models"].items()} for run in (old, new)]
    if len(old.models) == len(new.models) == 1:
        return {old.models[0]: new.models[0]}
    for fact in ("given name", "content", "file", "given name"):
        before, after = (
            {m: own[fact] for m, own in side.items() if m not in done}
            for side, done in zip(sides, (matches, matches.values()), strict=True)
        )
        for model, value in before.items():
            if [*before.values()].count(value) == [*after.values()].count(value) == 1:
                matches[model] = next(other for other in after if after[other] == value)
    names_left = {own["given name"] for model, own in sides[1].items() if model not in matches.values()}
    if unclear := [
        model for model, own in sides[0].items() if model not in matches and own["given name"] in names_left
    ]:
        raise _refusal(f"it is not clear which models {some(unclear)} became; give their files different names")
    if not matches:
        raise _refusal("they have no model name in common")
    return matches


def _identity(name: str, facts: ModelFacts) -> dict[str, object]:
    given = facts.get("given_name") or re.sub(r" \(\d+\)$", "", name)
    return {
        "given name": given,
        "content": (given, facts["sha256"] or facts["digest"]),
        "file": (given, facts["source"]),
    }


def _size(results: Results, figure: AccuracyFigure) -> list[int]:
    return list(results.info["models"][figure.model]["input_size"])


def _by_shares(old: Results, first: AccuracyFigure, new: Results, second: AccuracyFigure) -> bool:
    """Whether both are a corruption as the table `sign` states it, which `cifar` does at 32 px."""

    def is_sign(results: Results, figure: AccuracyFigure) -> bool:
        table, is_32 = severity_table_of(figure.model, results.info), _size(results, figure) == [32, 32]
        return table == "sign" or (table == "cifar" and (is_32 or figure.threat.same_at_any_size))

    return first.threat.in_benchmark and is_sign(old, first) and is_sign(new, second)


def _check_alike(old: Results, first: AccuracyFigure, new: Results, second: AccuracyFigure) -> None:
    before, after = _test_settings(old, first), _test_settings(new, second)
    if _by_shares(old, first, new, second):
        before.pop("severity table")
    for key in before:
        if before[key] != after[key]:
            raise _refusal(f"{first.condition} was run with another {key} ({before[key]} and {after[key]})")
    if set(first.images) != set(second.images):
        raise _refusal(
            f"{first.condition} was run on different images; use the same --limit or --first, --profile and --seed"
        )


def _test_settings(results: Results, figure: AccuracyFigure) -> dict[str, object]:
    """What, beside the model, a figure depends on."""
    if figure.condition == "clean":
        return {}
    settings, threat = results.info["settings"], figure.threat
    found = {"seed": settings["seed"]}
    if threat.in_benchmark:
        found["severity table"] = severity_table_of(figure.model, results.info)
    if threat.kind == "attack":
        found["suite"] = "audit" if settings["attack"]["suite"] == "audit" else "all"
    found |= {"strength": threat.strength(figure.severity), "file of the user's": threat.content[:12] or "none"}
    return found | {key: settings["attack"].get(key) for key in threat.settings}


def _refusal(reason: str) -> InputError:
    return InputError(f"These runs cannot be compared: {reason}.")
