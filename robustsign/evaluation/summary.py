"""Turns a plan's stored outcomes into results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robustsign.attacks import checks
from robustsign.attacks.detectors.trial import WINDOW_CHECK
from robustsign.attacks.outcome import Outcome
from robustsign.core import storage
from robustsign.core.privacy import without_home
from robustsign.data.measures import describe_images
from robustsign.evaluation.blindness import blindness
from robustsign.evaluation.cross_checks import cross_checks
from robustsign.evaluation.jobs import Jobs
from robustsign.evaluation.plan import Plan, PlannedFigure
from robustsign.evaluation.run_facts import run_facts
from robustsign.evaluation.sources.frames import FrameSource
from robustsign.evaluation.store import OutcomeStore
from robustsign.results.derived import EVERY_THREAT, cross_checked, every_threat
from robustsign.results.false_alarms import FrameCounts
from robustsign.results.results import NO_FAIR_SAMPLE, AccuracyFigure, Results, Scope
from robustsign.threats.request import Request
from robustsign.threats.threat import Attack, BaseThreat, Corruption

Origins = dict[AccuracyFigure, PlannedFigure]


class Summary(NamedTuple):
    plan: Plan
    results: Results
    origins: Mapping[AccuracyFigure, PlannedFigure]  # of the figures that were run, and not derived from others


def summarise(plan: Plan, store: OutcomeStore) -> Summary:
    jobs = Jobs(plan.source, store)
    checkers = cross_checks(plan, store)
    origins: Origins = {}
    figures: list[AccuracyFigure] = []
    for subject in plan.subjects:
        clean = plan.clean_figure(subject)
        doubts = blindness(jobs, clean, _frame_counts(jobs, clean)) if plan.source.on_frames else []
        runnable = [one for one in plan.all_figures if one.subject is subject and one.can_run]
        faced = {_figure(plan, jobs, one, doubts): one for one in runnable}
        checking = {_figure(plan, jobs, one, doubts): one for one in checkers if one.subject is subject}
        checked = _checked(faced, checking)
        of_survivors = {_of_survivors(figure): planned for figure, planned in checking.items()}
        origins |= checked | of_survivors
        figures += [*checked, *of_survivors]
        if plan.settings.attack.suite == "audit" and plan.has_suite:
            figures.append(_under_every_threat(plan, checked))
    key = _key(plan, jobs, {figure: planned for figure, planned in origins.items() if planned not in checkers})
    return Summary(plan, _results(plan, figures, key), origins)


def _figure(plan: Plan, jobs: Jobs, planned: PlannedFigure, doubts: list[checks.Finding]) -> AccuracyFigure:
    """`doubts` are the failed checks that hold for every figure of the model."""
    threat = planned.threat
    about = plan.threats[threat.name]
    model = planned.subject.model.name
    outcomes = jobs.outcomes(planned)
    rows_of_answers = np.array([*plan.class_table.rows_of_outputs(model), -1])  # the last is for no answer, or missed
    is_near_tie = [bool(outcome.details.get("near_tie")) for outcome in outcomes]
    findings = [finding for finding in _findings(threat, outcomes) if finding.check not in about.skipped_checks]
    return AccuracyFigure(
        model=model,
        threat=about,
        severity=threat.severity,
        images=planned.images,
        correct=np.array([outcome.correct for outcome in outcomes]),
        predicted=rows_of_answers[[outcome.predicted for outcome in outcomes]],
        details=None if isinstance(threat, Corruption) else [outcome.details for outcome in outcomes],
        findings=[*doubts, *findings],
        is_headline=planned.is_headline,
        scope=planned.scope,
        early_looks=planned.early_looks,
        frames=_frame_counts(jobs, planned),
        added_for=planned.added_for,
        near_ties=tuple(planned.images[is_near_tie].tolist()),
        available=plan.source.count(planned.pool),
        legible=None if about.counts_frames else np.array([outcome.legible for outcome in outcomes]),
        left_out=dict(planned.left_out),
        real_images=planned.real_images,
    )


def _findings(threat: BaseThreat, outcomes: Sequence[Outcome]) -> list[checks.Finding]:
    if unanswered := sum(bool(outcome.details.get("unanswered")) for outcome in outcomes):
        reason = f"the table has no answer for {unanswered:,} of its pictures, which count as wrong"
        return [checks.Finding("every picture is answered", False, unanswered, reason)]
    if isinstance(threat, Corruption) or not threat.severity:
        return []
    particular = [checks.TRIES_EVERY_IMAGE] if threat.author else []
    particular += [*threat.checks, WINDOW_CHECK] if isinstance(threat, Attack) else []
    return checks.validate(particular, [one.correct for one in outcomes], [one.details for one in outcomes])


def _frame_counts(jobs: Jobs, planned: PlannedFigure) -> FrameCounts | None:
    source = jobs.source
    if not (isinstance(source, FrameSource) and isinstance(planned.threat, Corruption)) or planned.threat.inputs.photos:
        return None
    return source.counts(planned.subject, planned.images, jobs.frames(planned))


def _checked(faced: Origins, checking: Origins) -> Origins:
    """Return one model's figures, each with what the others show of its attack's strength."""
    checked = {}
    for figure, planned in faced.items():
        others = [other for other, origin in (faced | checking).items() if planned.is_informed_by(origin)]
        checked[_placed_among(cross_checked(figure, others), figure, list(faced))] = planned
    return checked


def _placed_among(checked: AccuracyFigure, figure: AccuracyFigure, figures: list[AccuracyFigure]) -> AccuracyFigure:
    """Keep a figure in the tables only if it has the largest of the samples that were drawn under its condition."""
    key = figure.condition, figure.severity, figure.scope
    alike = [other for other in figures if (other.condition, other.severity, other.scope) == key]
    if figure is max(alike, key=lambda other: (EVERY_THREAT.name in other.added_for, len(other.images))):
        return replace(checked, is_headline=any(other.is_headline for other in alike))
    scope = replace(figure.scope, label=figure.scope.label or "the sample of one requirement")
    return replace(checked, is_headline=False, scope=scope)


def _of_survivors(figure: AccuracyFigure) -> AccuracyFigure:
    """A sample of survivors decides no requirement, but each image that it broke counts against one."""
    scope = Scope(NO_FAIR_SAMPLE, read_as=figure.scope.read_as, label="a weaker attack's survivors")
    return replace(figure, scope=scope, is_headline=False)


def _under_every_threat(plan: Plan, origins: Origins) -> AccuracyFigure:
    whole_suite = plan.settings.attack.model_copy(update={"only": []})
    threats = plan.catalogue.chosen(Request(whole_suite, dataset=plan.dataset))
    threats = [threat for threat in threats if not threat.about.counts_frames]
    of_suite = [figure for figure, planned in origins.items() if set(planned.added_for) <= {EVERY_THREAT.name}]
    of_suite = [figure for figure in of_suite if figure.is_of_signs]
    faced = {figure.condition for figure in of_suite}
    return every_threat(of_suite, [threat.name for threat in threats if threat.name not in faced])


def _key(plan: Plan, jobs: Jobs, origins: Origins) -> str:
    """Return a digest that is equal for runs of the same models, threats and images."""
    parts: list[object] = [
        (figure.model, jobs.key(planned.subject, planned.threat), figure.images.tolist(), figure.predicted.tolist())
        for figure, planned in origins.items()
    ]
    if plan.source.approaches:
        parts += [plan.settings.attack.decision, plan.source.approaches.digest]
    return storage.digest([*parts, *plan.source.identity()])


def _results(plan: Plan, figures: list[AccuracyFigure], key: str) -> Results:
    dataset = plan.dataset
    tested = np.unique(np.concatenate([figure.images for figure in figures]))
    signs = tested[tested < len(dataset)]
    images = plan.source.listed(tested)
    images["file"] = without_home(images.file.tolist())
    properties = describe_images(dataset, signs) if plan.properties is None else plan.properties
    facts = run_facts(plan, key)
    if plan.source.approaches:
        groupings = [(plan.source.grouping(units), units) for units in (signs, tested[len(signs) :])]
        facts["approaches"] = [one.tolist() for each, units in groupings if each for one in each.frames_with(units)]
    return Results(figures, images, plan.class_table, dict(plan.threats), facts, properties, plan.repeats)
