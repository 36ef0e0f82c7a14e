"""Pairs the figures of two runs, and says why wherever two cannot be compared."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from robustsign.attacks.grid import is_near_usual_size
from robustsign.config.attack import AttackSettings
from robustsign.core.errors import InputError, some
from robustsign.results.approaches import decision_of
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.facts import ModelFacts, severity_table_of
from robustsign.results.results import MISSED, NO_FAIR_SAMPLE, AccuracyFigure, Results

_DEFAULTS = AttackSettings().model_dump(mode="json")


class Mismatch(Enum):
    """Why a figure of one run cannot be compared with one of the other."""

    ONLY_IN_OLD_RUN = auto()
    ONLY_IN_NEW_RUN = auto()
    OTHER_MEANING = auto()  # the threat, the grading or the decision rule differs
    OTHER_INPUT_SIZE = auto()
    OTHER_SETTINGS = auto()  # the user set the runs up differently, which only the gate tolerates


@dataclass(frozen=True)
class Pair:
    """One figure in two runs, on the same images in the same order. Answers are rows of the new run's class table."""

    old: AccuracyFigure
    new: AccuracyFigure
    shown: AccuracyFigure  # the new figure with all its images


@dataclass(frozen=True)
class Unpaired:
    model: str
    figure: AccuracyFigure  # of either run
    mismatch: Mismatch
    reason: str  # in words


@dataclass
class Pairing:
    pairs: list[Pair] = field(default_factory=list)
    unpaired: list[Unpaired] = field(default_factory=list)


def pair_figures(old: Results, new: Results) -> Pairing:
    if old.info["data"]["sha256"] != new.info["data"]["sha256"]:
        raise refusal("they were made on different data, or with a different --crop")
    matches = _matched_models(old, new)
    newer = _by_subject(new)
    headline = new.headline()
    found = Pairing()
    met = set()
    for (old_model, condition, severity, scope), first in _by_subject(old).items():
        model = matches.get(old_model, "")
        second = newer.get((model, condition, severity, scope))
        if second is None and first.is_headline:  # its default severity may follow the input size
            second = headline.get(first.condition, {}).get(model)
        met.add(second)
        if second is None:
            reason = "the new run lacks it"
            found.unpaired.append(Unpaired(model or first.model, first, Mismatch.ONLY_IN_OLD_RUN, reason))
        elif reason := _other_meaning(old, first, new, second, found):
            found.unpaired.append(Unpaired(model, second, Mismatch.OTHER_MEANING, reason))
        elif _input_size_matters(old, first, new, second):
            reason = "it means something else at another input size"
            found.unpaired.append(Unpaired(model, second, Mismatch.OTHER_INPUT_SIZE, reason))
        elif reason := _other_settings(old, first, new, second):
            found.unpaired.append(Unpaired(model, second, Mismatch.OTHER_SETTINGS, reason))
        else:
            found.pairs.append(_on_shared_images(_renumbered(first, old, new), second))
    for figure in newer.values():
        if figure not in met and not figure.scope.label:
            found.unpaired.append(Unpaired(figure.model, figure, Mismatch.ONLY_IN_NEW_RUN, "the old run lacks it"))
    return found


def refusal(reason: str) -> InputError:
    return InputError(f"These runs cannot be compared: {reason}.")


def _by_subject(results: Results) -> dict[tuple[str, str, int, object], AccuracyFigure]:
    """Return the largest fair sample for each model, condition, severity and scope."""
    found: dict[tuple[str, str, int, object], AccuracyFigure] = {}
    for figure in results.figures:
        if figure.scope.classes == NO_FAIR_SAMPLE:
            continue
        aims = tuple(map(results.class_name, figure.scope.read_as))
        key = figure.model, figure.condition, figure.severity, (figure.scope.classes, figure.scope.where, aims)
        best = found.get(key)
        if best is None or (figure.is_headline, len(figure.images)) > (best.is_headline, len(best.images)):
            found[key] = figure
    return found


def _other_meaning(old: Results, first: AccuracyFigure, new: Results, second: AccuracyFigure, so_far: Pairing) -> str:
    """Return why a difference between the two would not be the model's doing, if there is a reason."""
    if first.threat.revision != second.threat.revision:
        return f"the threat itself has changed, from revision {first.threat.revision} to {second.threat.revision}"
    if _grading(old.info["models"][first.model]) != _grading(new.info["models"][second.model]):
        return "a detector's boxes are graded otherwise in the two runs"
    if _reads_classes(old, first) != _reads_classes(new, second):
        return "one of the models only finds signs, and the other reads them"
    if decision_of(old) != decision_of(new):
        return "the runs have another --decision"
    if first.condition == EVERY_THREAT.name and any(one.model == second.model for one in so_far.unpaired):
        return "some of its threats could not be compared"
    return ""


def _input_size_matters(old: Results, first: AccuracyFigure, new: Results, second: AccuracyFigure) -> bool:
    """Return whether the models' input sizes differ, and the threat's meaning with them."""
    if first.condition == EVERY_THREAT.name or first.threat.same_at_any_size:
        return False
    old_size = old.info["models"][first.model]["input_size"]
    new_size = new.info["models"][second.model]["input_size"]
    return list(old_size) != list(new_size) and not _by_shares(old, first, new, second)


def _grading(facts: ModelFacts) -> int | None:
    return facts["detector"].get("grading", 1) if "detector" in facts else None


def _reads_classes(results: Results, figure: AccuracyFigure) -> bool:
    is_detector = "detector" in results.info["models"][figure.model]
    return not is_detector or len(results.class_table.rows_of_outputs(figure.model)) > 1


def _by_shares(old: Results, first: AccuracyFigure, new: Results, second: AccuracyFigure) -> bool:
    """Return whether both are a corruption whose lengths are the same share of the picture."""

    def scales(results: Results, figure: AccuracyFigure) -> bool:
        table = severity_table_of(figure.model, results.info)
        height, width = results.info["models"][figure.model]["input_size"]
        is_own_grid = is_near_usual_size((height, width))
        return table in ("sign", "frame") or (table == "cifar" and (is_own_grid or figure.threat.same_at_any_size))

    return first.threat.in_benchmark and scales(old, first) and scales(new, second)


def _other_settings(old: Results, first: AccuracyFigure, new: Results, second: AccuracyFigure) -> str:
    """Return how the two were set up differently, if they were."""
    table_matters = not _by_shares(old, first, new, second)
    before = _test_settings(old, first, table_matters)
    after = _test_settings(new, second, table_matters)
    for key in before:
        if before[key] != after.get(key, before[key]):
            return f"it was run with another {key} ({before[key]} and {after.get(key)})"
    if first.scope.classes != second.scope.classes or not _are_samples_of_one_pool(first, second):
        return "it was run on different images; use the same --limit or --first, --class and --seed"
    shared = np.intersect1d(first.images, second.images)
    if not first.is_of_signs and list(old.images.file.loc[shared]) != list(new.images.file.loc[shared]):
        return "it was run on different frames"
    is_same_sample = len(first.images) == len(second.images)
    if is_same_sample and first.frames and second.frames and set(first.frames.numbers) != set(second.frames.numbers):
        return "it was run on different frames without signs"
    return ""


def _are_samples_of_one_pool(first: AccuracyFigure, second: AccuracyFigure) -> bool:
    """Return whether both have the same images, or one sample is the start of the other from the same pool.

    A model that lacks a class has a smaller pool, and must not be compared on that alone.
    """
    if set(first.images) == set(second.images):
        return True
    shared = min(len(first.images), len(second.images))
    return first.available == second.available != 0 and np.array_equal(first.images[:shared], second.images[:shared])


def _test_settings(results: Results, figure: AccuracyFigure, table_matters: bool) -> dict[str, object]:
    """Return what a figure depends on beside the model, each under the name that a message gives it."""
    if figure.condition == "clean":
        return {}
    settings = results.info["settings"]
    threat = figure.threat
    found = {"seed": settings["seed"]}
    if threat.in_benchmark and table_matters:
        found["severity table"] = severity_table_of(figure.model, results.info)
    if threat.kind == "attack":
        found["suite"] = "audit" if settings["attack"]["suite"] == "audit" else "all"
    found |= {"strength": threat.strength(figure.severity), "file of the user's": threat.content[:12] or "none"}
    # A setting that an older run lacks meant what its default means today.
    return found | {key: settings["attack"].get(key, _DEFAULTS.get(key)) for key in threat.settings}


def _renumbered(figure: AccuracyFigure, old: Results, new: Results) -> AccuracyFigure:
    """Return the old figure with its answers as rows of the new run's class table.

    The data's classes lead both tables. A class that only a model knows is found by its name.
    """
    of_data = len(old.info["data"]["classes"])
    rows = {name: row for row, name in enumerate(new.classes)}
    new_rows = [
        row if row < of_data else rows.get(name, len(new.classes) + row) for row, name in enumerate(old.classes)
    ]
    return replace(figure, predicted=np.array([*new_rows, MISSED])[figure.predicted])


def _on_shared_images(first: AccuracyFigure, second: AccuracyFigure) -> Pair:
    new = second.only(np.isin(second.images, first.images))
    return Pair(replace(first.only(pd.Index(first.images).get_indexer(new.images)), scope=new.scope), new, second)


class _ModelIdentity(NamedTuple):
    given_name: str
    content: str
    file: str


def _matched_models(old: Results, new: Results) -> dict[str, str]:
    """Return the new run's name for each model of the old run that it has too.

    Models are matched by name. Those that share a name are matched by content, then by file, and never by position.
    """
    if len(old.models) == len(new.models) == 1:
        return {old.models[0]: new.models[0]}
    old_left = {name: _identity(facts) for name, facts in old.info["models"].items()}
    new_left = {name: _identity(facts) for name, facts in new.info["models"].items()}
    by_name = attrgetter("given_name")
    matches: dict[str, str] = {}
    # By name once more at the end, as only one model of a name may be left by then.
    for key in (by_name, attrgetter("given_name", "content"), attrgetter("given_name", "file"), by_name):
        for model, identity in list(old_left.items()):
            in_old = [name for name, other in old_left.items() if key(other) == key(identity)]
            in_new = [name for name, other in new_left.items() if key(other) == key(identity)]
            if len(in_old) == len(in_new) == 1:
                matches[model] = in_new[0]
                del old_left[model], new_left[in_new[0]]
    names_left = {identity.given_name for identity in new_left.values()}
    if unclear := [model for model, identity in old_left.items() if identity.given_name in names_left]:
        raise refusal(f"it is not clear which models {some(unclear)} became; give their files different names")
    if not matches:
        raise refusal("they have no model name in common")
    return matches


def _identity(facts: ModelFacts) -> _ModelIdentity:
    return _ModelIdentity(facts["given_name"], facts["sha256"] or facts["digest"], facts["source"])
