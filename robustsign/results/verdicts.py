"""Whether results meet requirements. A bound can only ever decide in its own direction."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from robustsign.core.errors import some
from robustsign.results import where
from robustsign.results.approaches import decision_of, decisions_in
from robustsign.results.requirements import Requirement
from robustsign.results.results import MISSED, AccuracyFigure, Results, Scope
from robustsign.results.simulation import grounds_of
from robustsign.results.statistics import images_to_settle, interval, rounded_outwards
from robustsign.results.tallies import tally_of

PASS = "pass"
FAIL = "fail"
INCONCLUSIVE = "inconclusive"
EXIT_STATUS = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}
_WHY_PASSED = {
    "measured": "Even allowing for chance, the true rate is {}.",
    "upper": "Allowing for chance, the rate under this attack is {}. That is no proof: a better attack may exist.",
    "exact": "Every picture within the limit was tried. Allowing for chance, that proves a rate of {}.",
    "lower": "Allowing for chance, the certificate proves a rate of {}.",
}
_POSITIONS_UNTRIED = " It did not try every position of the sticker."
_OUTDATED = "A later command in this folder did not finish, so these results may be out of date. Repeat it."
_NOT_AT_THE_DECISION = (
    "The attack did not aim at this decision, and one that did might defeat it: at worst, {:.1%} of approaches hold."
)
_UNRELIABLE = "The figure is unreliable, so it cannot pass: {}."
_UNSEEN_BURSTS = "Rarer and larger bursts than these frames show are not ruled out."
_MAY_HAVE_LEGIBLE_FAILURE = (
    "An attack stops at its first success, so the signs that it broke illegibly may also have a legible failure."
)
_MOST_LEFT_OUT = 0.5  # as illegible. Beyond that, the estimate's own errors could outweigh what is left
_FEWEST_OF_A_LOST_CLASS = 5
_NO_GROUPS = "each image shows a different physical sign (if not, give --frames-per-sign)"


@dataclass(frozen=True)
class Verdict:
    requirement: Requirement
    model: str
    outcome: str
    explanation: str
    figure: AccuracyFigure | None = None  # that decided it
    rate: float = 0  # the accuracy, or the share of the named confusion
    interval: tuple[float, float] = (0, 1)
    n: int = 0
    failures: dict[int, AccuracyFigure] = field(default_factory=dict)  # by image: the figure in which it failed
    images_needed: int | None = None
    more_images_help: bool = False
    unit: tuple[str, str] = ("sign", "signs")  # that `n` counts
    tally: str = ""  # what was found, where that is no share of those
    title_suffix: str = ""  # such as " (2)", where several requirements share a title

    @property
    def title(self) -> str:
        return self.requirement.title + self.title_suffix

    @property
    def passing_bound(self) -> str | None:
        """The bound of the figure that a pass rests on. None for any other outcome, or without a figure."""
        return self.figure.shown_bound if self.figure and self.outcome == PASS else None

    @property
    def wording(self) -> str:
        if self.passing_bound == "upper":
            return "not refuted"
        return "proven" if self.passing_bound in ("lower", "exact") else self.outcome


def worst_of(outcomes: Iterable[str]) -> str:
    return min(outcomes, key=(FAIL, INCONCLUSIVE, PASS).index, default=PASS)


def overall(verdicts: Sequence[Verdict]) -> str:
    return worst_of(verdict.outcome for verdict in verdicts)


def judge(results: Results, requirements: Sequence[Requirement] | None = None) -> list[Verdict]:
    """Return a verdict for each requirement and model. The requirements default to those stored with the results."""
    if requirements is None:
        requirements = [Requirement.model_validate(entry) for entry in results.info["requirements"]]
    missing = results.info.get("missing_models", [])
    planned = results.info.get("planned_requirements", {})
    titles: Counter[str] = Counter()
    verdicts = []
    for requirement in requirements:
        requirement.check(
            [*results.models, *missing], results.class_table, results.threats, results.properties, results.of_detectors
        )
        suffix = ""
        while titles[requirement.title + suffix]:
            titles[requirement.title] += 1
            suffix = f" ({titles[requirement.title]})"
        titles[requirement.title + suffix] += 1
        evidence = _evidence_for(requirement, results) if requirement.key in planned else results
        models = [requirement.model] if requirement.model else [*planned.get(requirement.key, results.models), *missing]
        for model in models:
            if decision_of(results) and not requirement.is_per_frame:
                verdict = _on_approaches(evidence, requirement, model)
            else:
                verdict = _Case(evidence, requirement, model).verdict()
            verdicts.append(replace(verdict, title_suffix=suffix))
    return verdicts


def _evidence_for(requirement: Requirement, results: Results) -> Results:
    """Leave out what ran only for other requirements, so that no verdict depends on another line of the file."""
    figures = [figure for figure in results.figures if not figure.added_for or requirement.key in figure.added_for]
    return replace(results, figures=figures)


def _on_approaches(results: Results, requirement: Requirement, model: str) -> Verdict:
    """Return the verdict per approach. What the attacks found can fail it. To pass, it must also hold at worst."""
    family = _Case(results, requirement, model).family
    decisions = {one.per_approach: one for one in decisions_in(results, family, requirement.where)}
    if not decisions:
        return _Case(results, requirement, model).verdict()  # which says why there is no figure
    rule = decision_of(results)
    if not any(len(figure.images) for figure in decisions):
        return Verdict(
            requirement,
            model,
            INCONCLUSIVE,
            f"Every approach has too few frames for the rule {rule}.",
            more_images_help=True,
        )
    found = _Case(replace(results, figures=list(decisions)), requirement, model).verdict()
    worst_figures = [one.at_worst for one in decisions.values()]
    at_worst = _Case(replace(results, figures=worst_figures), requirement, model).verdict()
    if found.outcome == PASS and at_worst.outcome != PASS:
        reason = _NOT_AT_THE_DECISION.format(at_worst.rate if requirement.at_most is None else 1 - at_worst.rate)
        found = replace(found, outcome=INCONCLUSIVE, explanation=reason, more_images_help=at_worst.more_images_help)
    too_short = decisions[found.figure].too_short if found.figure else 0
    left_out = f" Left out, as they have too few frames for the rule: {too_short:,} approaches." if too_short else ""
    return replace(
        found,
        explanation=f"By approach, with the rule {rule}: {found.explanation}{left_out}",
        figure=found.figure and decisions[found.figure].per_frame,
        failures={
            image: decisions[figure].per_frame
            for last_frame, figure in found.failures.items()
            for image in decisions[figure].wrong_frames(last_frame)
        },
    )


def _undecided(verdict: Verdict, reason: str) -> Verdict:
    """Turn a pass into inconclusive. Any other verdict stays."""
    if verdict.outcome != PASS:
        return verdict
    return replace(verdict, outcome=INCONCLUSIVE, explanation=reason, more_images_help=True)


class _Case:
    """One requirement on one model."""

    def __init__(self, results: Results, requirement: Requirement, model: str) -> None:
        self.results = results
        self.requirement = requirement
        self.model = model
        self.threat = requirement.threat(results.threats)
        table = results.class_table
        self.scope = Scope(table.matching(requirement.classes), tuple(requirement.where), requirement.answers(table))
        self.severity = self.threat.default_for(model) if requirement.severity is None else requirement.severity
        self.family = [
            figure
            for figure in results.figures
            if (figure.model, figure.threat.family, figure.severity) == (model, self.threat.family, self.severity)
        ]

    def verdict(self) -> Verdict:
        if self.threat.unusual:
            return self._inconclusive(f"This condition was not measured as it is meant: {self.threat.unusual}.")
        usable = [figure for figure in self.family if self._covers(figure.scope) and self._chosen(figure).any()]
        if usable and self.requirement.is_per_frame:
            return self._by_false_alarms(max(usable, key=self._merit))
        proofs = [figure for figure in usable if figure.bound == "lower"]
        others = [figure for figure in usable if figure.bound != "lower"]
        verdicts = [self._by(max(figures, key=self._merit)) for figures in (proofs, others) if figures]
        if verdicts:
            return min(verdicts, key=lambda verdict: (FAIL, PASS, INCONCLUSIVE).index(verdict.outcome))
        if not self.family:
            cause = " If it ran, every photo was too small for its distance." if self.threat.camera else ""
            return self._inconclusive(f"This condition was not measured{self._strength()}.{cause}")
        if any(self._covers(figure.scope) for figure in self.family):
            return self._inconclusive("No such image was tested under this condition.")
        return self._inconclusive(
            "This condition was measured on only some of the images that the requirement is about."
        )

    def _covers(self, scope: Scope) -> bool:
        """Return whether a sample from `scope` holds a fair sample of the requirement's images."""
        classes = not scope.classes or (bool(self.scope.classes) and set(self.scope.classes) <= set(scope.classes))
        return classes and set(scope.where) <= set(self.scope.where) and scope.read_as in ((), self.scope.read_as)

    def _is_named(self, figure: AccuracyFigure) -> bool:
        """Return whether the figure is of the threat that the requirement names, or a stronger one."""
        return self.threat.name in (figure.condition, *figure.threat.includes)

    def _merit(self, figure: AccuracyFigure) -> tuple[object, ...]:
        """Rank a figure as evidence. The best one decides, so its accuracy plays no part."""
        scope = figure.scope
        size = int(self._chosen(figure).sum())
        exact = (scope.classes, scope.where) == (self.scope.classes, self.scope.where)
        return (
            self._is_named(figure),
            bool(scope.read_as),
            exact,
            len(figure.threat.includes) if not figure.threat.curve_of else 0,
            size,
        )

    def _chosen(self, figure: AccuracyFigure) -> np.ndarray:
        chosen = np.isin(self.results.labels(figure.images), self.scope.classes) | (not self.scope.classes)
        if self.scope.where:
            chosen &= where.select(self.scope.where, self.results.properties).loc[figure.images].to_numpy()
        return chosen

    def _failures(self, figure: AccuracyFigure, images: np.ndarray, only_legible: bool) -> dict[int, AccuracyFigure]:
        """Return the figure in which each failing image failed. Any attack within the same budget counts.

        Under `legible`, a failure counts only on a picture that can be read.
        """
        attacks = [other for other in self.family if other.bound == figure.bound == "upper"]
        failures: dict[int, AccuracyFigure] = {}
        for other in (*attacks, figure):
            failed = ~other.correct & (np.isin(other.predicted, self.scope.read_as) | (not self.scope.read_as))
            if only_legible:
                failed &= other.legible
            failures |= dict.fromkeys(np.intersect1d(other.images[failed], images).tolist(), other)
        return failures

    def _by(self, figure: AccuracyFigure) -> Verdict:
        """Return the verdict by one figure, with what it leaves out."""
        chosen = self._chosen(figure)
        on_all = self._on(figure, chosen, only_legible=False)
        verdict = self._on_legible(figure, chosen, on_all) if self.requirement.legible else on_all
        left_out = {
            label: count for label, count in figure.left_out.items() if label in (self.scope.classes or [label])
        }
        if not left_out:
            return verdict
        verdict = self._unless_classes_are_lost(verdict, left_out, figure.images[chosen], "large enough")
        return replace(
            verdict, explanation=f"{verdict.explanation} Left out as too small: {sum(left_out.values()):,} photos."
        )

    def _on_legible(self, figure: AccuracyFigure, chosen: np.ndarray, on_all: Verdict) -> Verdict:
        """Count only the pictures that can be read. That opens no way to pass."""
        if figure.legible is None:
            return self._inconclusive("These results do not say which pictures are legible. Make them again.")
        legible_failures = self._failures(figure, figure.images[chosen], only_legible=True)
        kept = chosen & (figure.legible | np.isin(figure.images, list(legible_failures)))
        lost = chosen & ~kept
        share = lost.sum() / chosen.sum()
        said = f"Left out as illegible, by an estimate: {lost.sum():,} of {chosen.sum():,} ({share:.0%})."
        if not kept.any():
            return replace(self._inconclusive(f"No picture is legible. {said}"), more_images_help=True)
        verdict = self._on(figure, kept, only_legible=True)
        if share > _MOST_LEFT_OUT:
            verdict = _undecided(verdict, "Too few pictures are legible to pass.")
        elif figure.bound != "measured" and on_all.outcome != PASS:
            verdict = _undecided(verdict, _MAY_HAVE_LEGIBLE_FAILURE)
        by_class = Counter(self.results.labels(figure.images[lost]).tolist())
        verdict = self._unless_classes_are_lost(verdict, by_class, figure.images[kept], "legible")
        return replace(verdict, explanation=f"{verdict.explanation} {said}")

    def _unless_classes_are_lost(
        self, verdict: Verdict, left_out: Mapping[int, int], kept: np.ndarray, quality: str
    ) -> Verdict:
        """A model that is broken on one class must not pass because all of that class was left out."""
        tested = set(self.results.labels(kept).tolist())
        lost = [label for label, count in left_out.items() if count >= _FEWEST_OF_A_LOST_CLASS and label not in tested]
        names = some(map(self.results.class_name, lost))
        return _undecided(verdict, f"No picture of these classes is {quality}: {names}.") if lost else verdict

    def _on(self, figure: AccuracyFigure, chosen: np.ndarray, only_legible: bool) -> Verdict:
        threshold = self.requirement.threshold
        images = figure.images[chosen]
        failures = self._failures(figure, images, only_legible)
        good = ~np.isin(images, list(failures))
        groups = self.results.groups(images)
        repeats = self.results.repeats_in(figure, chosen)
        grounds = grounds_of(self.results, self.model, figure.threat.simulates)

        def bounds(outcomes: np.ndarray) -> tuple[float, float]:
            return interval(outcomes, groups, repeats, figure.tail)

        low, high = bounds(good)
        ends = (1 - high, 1 - low) if self.scope.read_as else (low, high)
        least, most = rounded_outwards(ends)
        unit = self._unit(figure)
        is_aimed = figure.bound == "measured" or figure.scope.read_as == self.scope.read_as
        if high < threshold and figure.bound == "lower":
            found = self._inconclusive("The certificate is too low to prove it, which does not refute it.")
        elif high < threshold:
            beyond = f"over {least:g}%" if self.scope.read_as else f"under {most:g}%"
            reason = f"Even allowing for chance, the true rate is {beyond}."
            found = Verdict(self.requirement, self.model, FAIL, reason)
        elif obstacle := self._obstacle(figure, images):
            found = replace(self._inconclusive(obstacle), more_images_help=low < threshold)
        elif low < threshold:
            needed = images_to_settle(good, groups, lambda low, high: low >= threshold or high < threshold, repeats)
            more = "approaches" if decision_of(self.results) else "images"
            amount = f"about {needed:,} such {more}" if needed else f"no number of {more}"
            found = self._inconclusive(
                f"The true rate may lie anywhere from {least:g}% to {most:g}%. At this rate, {amount} would settle it."
            )
            found = replace(found, images_needed=needed, more_images_help=True)
        elif not is_aimed and bounds(good & figure.correct[chosen])[0] < threshold:
            reason = (
                "The attack did not aim for this confusion, and broke enough images that it could be steered there."
            )
            found = replace(self._inconclusive(reason), more_images_help=True)
        elif low - grounds.allowance < threshold:
            reason = f"It meets the threshold only in the simulation. {grounds.in_words()}"
            found = replace(self._inconclusive(reason), more_images_help=high - grounds.allowance >= threshold)
        else:
            within = f"at most {most:g}%" if self.scope.read_as else f"at least {least:g}%"
            reason = _WHY_PASSED[figure.shown_bound].format(within) + _POSITIONS_UNTRIED * figure.left_positions_untried
            reason += self._untried(figure) + self._assumptions()
            found = Verdict(self.requirement, self.model, PASS, f"{reason} {grounds.in_words()}".strip())
        rate = 1 - good.mean() if self.scope.read_as else good.mean()
        return replace(found, figure=figure, rate=float(rate), interval=ends, n=len(good), failures=failures, unit=unit)

    def _unit(self, figure: AccuracyFigure) -> tuple[str, str]:
        if decision_of(self.results):
            return "approach", "approaches"
        if not figure.is_of_signs:
            return "frame", "frames"
        name = self.results.class_name(self.scope.classes[0]) if len(self.scope.classes) == 1 else ""
        noun = "sign" if not name or name.isdecimal() else f"{name.lower().removesuffix('sign').rstrip(' _')} sign"
        return noun, f"{noun}s"

    def _by_false_alarms(self, figure: AccuracyFigure) -> Verdict:
        """Return the verdict on false alarms, whose rate is no share of signs."""
        tally = tally_of(self.requirement.count, figure.frames, self.results.is_of_video)
        if isinstance(tally, str):
            return replace(self._inconclusive(tally), more_images_help=self.results.is_of_video)
        tail = figure.tail
        limit = self.requirement.at_most or 0
        repeats = self.results.repeats_of_frames
        low, high = tally.interval(repeats, tail)
        capped_high, about = tally.capped_bound(limit, repeats, tail)
        found = f"Found {tally.rate:.3g} per {tally.per} ({low:.3g}–{high:.3g}), {tally.total_in_words}."
        if low > limit:
            verdict = Verdict(self.requirement, self.model, FAIL, "Even allowing for chance, that is too many.")
        elif self.results.outdated:
            verdict = self._inconclusive(_OUTDATED)
        elif figure.status != "ok":
            verdict = self._inconclusive(_UNRELIABLE.format(figure.reason))
        elif max(high, capped_high) > limit:
            verdict = replace(self._inconclusive("There are too few frames to tell."), more_images_help=True)
        else:
            reason = f"This pass is about {about}. {_UNSEEN_BURSTS}"
            verdict = Verdict(self.requirement, self.model, PASS, reason + self._assumptions())
        return replace(verdict, rate=tally.rate, interval=(low, high), n=len(tally.counts.false_alarms), tally=found)

    def _obstacle(self, figure: AccuracyFigure, images: np.ndarray) -> str:
        """Return why this figure cannot pass whatever its accuracy, if there is a reason."""
        table = self.results.class_table
        tested = set(self.results.labels(images).tolist())
        if self.results.outdated:
            return _OUTDATED
        if not self._is_named(figure):
            return f"{self.threat.name} did not run. The weaker {figure.condition} could fail it, but not pass it."
        if self.scope.read_as not in ((), (MISSED,)) and len(table.rows_of_outputs(self.model)) == 1:
            return "The model has one class, so it reads no sign, rightly or wrongly."
        if figure.status != "ok":
            return _UNRELIABLE.format(figure.reason)
        if self.threat.unit and not self.severity and self.requirement.severity is None:
            return "The attack had a budget of 0."
        if absent := [name for name in self.requirement.classes if tested.isdisjoint(table.matching([name]))]:
            return f"No image of {some(absent)} was tested under this condition."
        return ""

    def _untried(self, figure: AccuracyFigure) -> str:
        stronger = [
            threat.name
            for threat in self.results.threats.values()
            if figure.condition in threat.includes and threat.kind == "attack" and not threat.curve_of
            if threat.name != figure.threat.checked_by
        ]
        return f" The stronger {some(stronger)} did not run." if stronger else ""

    def _assumptions(self) -> str:
        assumed = list(self.results.info["models"][self.model].get("assumptions", []))
        if self.results.repeats:
            assumed.append(f"no physical sign has more than {self.results.repeats.most} frames")
        elif not self.results.info["data"]["groups_known"]:
            assumed.append(_NO_GROUPS)
        if self.threat.camera:
            camera = self.results.info["settings"]["attack"]["camera"]
            assumed.append(
                f"the camera has a focal length of {camera['focal_length']:g} px and exposes for up to "
                f"{camera['exposure']:g} ms, and signs are {camera['sign_width']:g} m wide"
            )
        if self.threat.counts_frames and self.results.is_of_video:
            assumed.append(f"a phantom is shown for {self.results.info['settings']['attack']['phantom_seconds']:g} s")
        if decision_of(self.results) and self.threat.kind == "measured" and self.threat.name != "clean":
            course = "stays the same through an approach" if self.threat.lasts else "changes from frame to frame"
            assumed.append(f"whatever is random in this condition {course}")
        return f" This assumes that {', and that '.join(assumed)}." if assumed else ""

    def _strength(self) -> str:
        return f" at {self.threat.strength(self.severity)}" if self.threat.unit else ""

    def _inconclusive(self, explanation: str) -> Verdict:
        return Verdict(self.requirement, self.model, INCONCLUSIVE, explanation)
