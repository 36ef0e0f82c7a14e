"""The regression gate. A figure passes only where a loss beyond the margin is ruled out.

Each figure is judged by itself, so that adding conditions never makes a defect pass. All must pass, so the chance of a
false pass needs no correction for their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from robustsign.core.errors import some
from robustsign.results.approaches import decision_of
from robustsign.results.aspects import Aspect, aspects_of
from robustsign.results.derived import is_replaced
from robustsign.results.losses import level_among
from robustsign.results.pairing import Pair, Pairing
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, PASS, worst_of

USUAL_MARGIN = 0.02
_HEADROOM = 1.25  # on the sample that would settle a check, as its rates are only estimates
_ABOUT_FALSE_ALARMS = (
    "For false alarms, this is about the share of frames with more of them than before, not about how many more."
)


@dataclass(frozen=True)
class GateCheck:
    """Whether one figure held up since the earlier run."""

    model: str
    figure: AccuracyFigure
    outcome: str
    explanation: str
    most_loss: float = 0  # of a pass: the loss that it could still have missed
    small_classes: tuple[str, ...] = ()  # of a pass: those that could have lost more than the margin unseen
    sample_needed: int = 0  # where a larger sample may settle it: its images or approaches
    covers_false_alarms: bool = False  # of a pass

    @property
    def name(self) -> str:
        return self.figure.described_as(self.figure.condition)


@dataclass(frozen=True)
class Gate:
    margin: float
    checks: list[GateCheck]

    @property
    def outcome(self) -> str:
        return worst_of(check.outcome for check in self.checks) if self.checks else INCONCLUSIVE

    def conclusion(self) -> str:
        """Say what the outcome rests on and, for a pass, what it could have missed."""
        outcomes = [check.outcome for check in self.checks]
        undecided = outcomes.count(INCONCLUSIVE)
        margin = points(self.margin)
        if self.outcome == FAIL:
            others = f" {undecided} more could not be decided." if undecided else ""
            return f"Clearly worse than before: {outcomes.count(FAIL)} of {len(outcomes)} figures.{others}"
        if self.outcome == INCONCLUSIVE:
            return f"A loss of more than {margin} is not ruled out for {undecided} of {len(outcomes)} figures."
        most = points(max(check.most_loss for check in self.checks))
        return (
            f"A loss of more than {margin} is ruled out for every figure. One of up to {most} could have been missed."
        )

    def doubted(self, reason: str) -> "Gate":
        """Return the gate with all but its failures made inconclusive, for a reason that no sample can remove."""
        checks = [
            one if one.outcome == FAIL else replace(one, outcome=INCONCLUSIVE, explanation=reason)
            for one in self.checks
        ]
        return replace(self, checks=checks)

    def limits(self) -> str:
        """Say what a pass does not show. Return nothing for any other outcome."""
        if self.outcome != PASS:
            return ""
        small = list(dict.fromkeys(name for check in self.checks for name in check.small_classes))
        return _limits(any(check.covers_false_alarms for check in self.checks), small, len(small))


def run_gate(pairing: Pairing, old: Results, new: Results, margin: float) -> Gate:
    if old.repeats_of_frames > new.repeats_of_frames:  # what either run declares holds for the data
        new = replace(new, repeats=old.repeats)
    checks = [
        GateCheck(one.model, one.figure, INCONCLUSIVE, f"It could not be compared: {one.reason}.")
        for one in pairing.unpaired
    ]
    for pair in pairing.pairs:
        # An unreliable attack says nothing where a stronger one ran beside it.
        if pair.old.status == pair.new.status == "ok" or not is_replaced(pair.shown, new.figures):
            checks.append(_check(pair, new, margin))
    return Gate(margin, checks)


def points(share: float) -> str:
    """Return a share as percentage points in words, rounded up."""
    number = ceil(round(10_000 * share, 6) / 10) / 10 if share >= 0.001 else 100 * share
    return f"{max(0, number):.3g} point{'' if number == 1 else 's'}"


def _check(pair: Pair, results: Results, margin: float) -> GateCheck:
    aspects = aspects_of(pair, results)
    check = GateCheck(pair.new.model, pair.shown, INCONCLUSIVE, "")
    if worse := clearly_worse(aspects, margin):
        if pair.old.status != "ok":
            reason = f"It fell, but the old figure is unreliable and may have been too high: {pair.old.reason}."
            return replace(check, explanation=reason)
        return replace(check, outcome=FAIL, explanation=f"Clearly worse: {_listed(worse)}.")
    if results.outdated:
        return replace(check, explanation="A later command in the new run's folder did not finish. Repeat it.")
    if pair.new.status != "ok":
        return replace(check, explanation=f"The new figure is unreliable: {pair.new.reason}.")
    wholes = [aspect for aspect in aspects if aspect.kind == "whole"]
    lost = [aspect for aspect in aspects if aspect.real_loss > margin]
    unsure = [aspect for aspect in wholes if aspect not in lost and aspect.loss.bound() > margin]
    if lost or unsure:
        reasons = [f"Lost more than {points(margin)}, on too few signs to be sure: {_listed(lost)}."] if lost else []
        if unsure:
            reasons.append(f"A loss of up to {points(unsure[0].loss.bound())} is not ruled out: {_listed(unsure[:1])}.")
        sample, advice = _settling([*lost, *unsure], pair, results, margin)
        return replace(check, explanation=" ".join([*reasons, advice]), sample_needed=sample)
    most_loss = max(aspect.loss.bound() for aspect in wholes)
    classes = [aspect for aspect in aspects if aspect.kind == "class" and aspect.unit == "images"]
    large_enough = {aspect.class_row for aspect in classes if aspect.loss.bound() <= margin}
    tested = pair.new.scope.classes or range(len(results.info["data"]["classes"]) if pair.new.is_of_signs else 0)
    small = tuple(results.class_name(row) for row in tested if row not in large_enough)
    explanation = (
        f"No loss beyond the margin: {_listed(wholes)}. One of up to {points(most_loss)} could have been missed."
    )
    covers_false_alarms = any(aspect.unit == "frames" for aspect in wholes)
    return replace(
        check,
        outcome=PASS,
        explanation=f"{explanation} {_limits(covers_false_alarms, small, 5)}".strip(),
        most_loss=most_loss,
        small_classes=small,
        covers_false_alarms=covers_false_alarms,
    )


def clearly_worse(aspects: Sequence[Aspect], margin: float) -> list[Aspect]:
    """Return those that lost more than the margin, and more than chance explains among the others of their kind."""
    worse = []
    for kind in dict.fromkeys((aspect.kind, aspect.unit) for aspect in aspects if aspect.loss.mean > margin):
        alike = [aspect for aspect in aspects if (aspect.kind, aspect.unit) == kind]
        level = level_among([aspect.loss for aspect in alike])
        worse += [aspect for aspect in alike if aspect.loss.mean > margin and aspect.loss.p_value() <= level]
    return worse


def _listed(aspects: Sequence[Aspect], most: int = 4) -> str:
    """List the aspects in words: the whole figure first, then the classes, and within a kind the largest loss."""
    kinds = ["whole", "class", "confusion", "flicker", "slice"]
    ranked = sorted(aspects, key=lambda aspect: (kinds.index(aspect.kind), -aspect.loss.mean))
    more = f"; and {len(ranked) - most} more" if len(ranked) > most else ""
    return "; ".join(f"{aspect.name}, {aspect.found}" for aspect in ranked[:most]) + more


def _limits(covers_false_alarms: bool, small_classes: Sequence[str], most_named: int) -> str:
    sentences = [_ABOUT_FALSE_ALARMS] if covers_false_alarms else []
    if small_classes:
        names = some(small_classes, most_named)
        sentences.append(f"These classes have too few signs to tell a loss of their own: {names}.")
    return " ".join(sentences)


def _settling(undecided: Sequence[Aspect], pair: Pair, results: Results, margin: float) -> tuple[int, str]:
    """Return the sample that would settle these, or 0 if the data has no more, and advice in words."""
    growth = _HEADROOM * max(one.loss.signs_to_settle(margin) / one.loss.signs for one in undecided)
    if decision_of(results):
        unit = "approaches"
        drawn = sum(frames[-1] in pair.new.images for frames in results.info["approaches"])
    else:
        unit = "images"
        drawn = len(pair.new.images)
    available = pair.new.available or results.info["data"]["images"]["test"]
    if drawn >= available:
        advice = f"That was all the data. It takes about {growth:.2g} times as many signs, or a wider margin."
        return 0, advice
    sample = growth * drawn
    if results.repeats:  # a larger sample meets more of its signs twice
        signs = sample / results.repeats_in(pair.new)
        frames = np.average(results.repeats.frames, weights=results.repeats.images)
        room = 1 - signs * (frames - 1) / available
        sample = signs / room if room > 0 else available
    sample = min(available, 10 * ceil(sample / 10))
    return sample, f"A sample of {sample:,} {unit} may settle it."
