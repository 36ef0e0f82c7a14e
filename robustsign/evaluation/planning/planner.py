"""Makes the plan of an evaluation. It checks the inputs, so that bad ones fail before any long work."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robustsign.config.settings import Settings
from robustsign.core.errors import InputError
from robustsign.data.dataset import BOXLESS, SMALL_BOXES, Dataset
from robustsign.data.measures import describe_images
from robustsign.data.samples.repeats import repeats_of
from robustsign.evaluation.plan import Plan, PlannedFigure, logged
from robustsign.evaluation.planning import matching, transfer
from robustsign.evaluation.planning.choice import Choice, choose
from robustsign.evaluation.planning.figures import FigureList
from robustsign.evaluation.planning.idle_flags import refuse_idle_flags
from robustsign.evaluation.planning.simulation import checks_of_simulation
from robustsign.evaluation.planning.subjects import Selection
from robustsign.evaluation.sources.choosing import source_for
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.evaluation.trials import Helper
from robustsign.models.model import Detector, Model
from robustsign.results.requirements import file_facts
from robustsign.results.results import Scope
from robustsign.threats.abilities import HasRemarks
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.request import Request, settings_for
from robustsign.threats.threat import Attack

log = logging.getLogger(__name__)
_VIDEO_RULE = "majority"


def make_plan(
    models: Sequence[Model],
    dataset: Dataset,
    settings: Settings,
    helper: Model | None = None,
    threats: Sequence[Any] = (),
    only_required: bool = False,
    flags: Collection[str] = (),
) -> Plan:
    """`helper` is a model to transfer examples from, and `threats` are the user's, as Python objects.

    With `only_required`, the requirements choose the threats, and samples grow until each is decided.
    `flags` are the settings that were given as flags, each of which must be able to act.
    """
    if settings.attack.limit and settings.attack.first:
        raise InputError("--limit draws a sample and --first takes the first images. Give only one of them.")
    is_rule_assumed = dataset.video is not None and not settings.attack.decision
    if is_rule_assumed:
        settings = settings.model_copy(update={"attack": settings.attack.model_copy(update={"decision": _VIDEO_RULE})})
    source = source_for(models, dataset, settings)
    dataset = source.dataset
    warnings = [note for note in dataset.notes if not (source.on_frames and note.startswith(BOXLESS))]
    logged([note for note in warnings if note.startswith(SMALL_BOXES)])
    warnings += logged(source.approaches.warnings if source.approaches else [])

    # The threats
    choice = choose(source, settings.attack, threats, only_required)
    attack = choice.settings
    warnings += logged(source.warnings(choice.asked_for))
    for threat in choice.threats:
        threat.set_up(Request(attack, dataset=dataset, on_frames=source.on_frames))  # raises if the data does not suit
    models, judged_models = choice.models_to_test(models)
    helper_digest = helper.digest if helper else ""
    descriptions = choice.descriptions(models, helper_digest)
    running = [named.name for named in choice.required.values()] + [threat.name for threat in choice.threats]
    refuse_idle_flags(flags, attack, descriptions, running, models, has_video=dataset.video is not None)

    # The models
    matches = [(model, matching.match(model, dataset)) for model in models]
    class_table = matching.class_table(dataset, matches)
    scope = Scope(class_table.matching(attack.tested_classes))
    selection = Selection(source, attack, class_table, scope.classes, repeats_of(dataset, attack.frames_per_sign))
    subjects = []
    assumptions = {}
    for model, matched in matches:
        subject, caveats = selection.subject(model, matched)
        subjects.append(subject)
        assumptions[model.name] = caveats.assumptions
        warnings += [*logged(caveats.warnings), *model.card.get("notes", [])]

    # The figures
    is_sliced = any(requirement.where for requirement in choice.requirements)
    properties = describe_images(dataset, dataset.indices("test")) if is_sliced else None
    listed = FigureList(source, attack, descriptions, class_table, scope, properties, only_required)
    requests = {subject: _request(choice, listed, subject, helper_digest) for subject in subjects}
    for subject, request in requests.items():
        of_suite = choice.catalogue.planned(request) if choice.has_suite else [CLEAN]
        listed.add_suite(subject, list(filter(source.can_meet, of_suite)))
    required = _add_requirements(choice, listed, requests, judged_models, settings.attack.suite)
    warnings += logged(list(dict.fromkeys(listed.warnings)))
    for subject, request in requests.items():
        if any(figure.subject is subject and figure.threat.inputs.photos for figure in listed.figures):
            clean = next(one for one in listed.figures if one.subject is subject and one.threat == CLEAN)
            listed.figures += checks_of_simulation(clean, dataset, request)
    if any(figure.threat.inputs.regions == "required" for figure in listed.figures):
        dataset.regions(subjects[0].order[:1], (1, 1))  # raises where the data has none
    if scope.classes:
        warnings += logged([f"Only these classes were tested: {selection.class_names(scope.classes)}."])
    notes, weaknesses = _remarks(listed.figures, requests)
    notes += source.notes(subjects)
    if is_rule_assumed:
        notes.append(f"Each approach is decided by the rule {_VIDEO_RULE}. Give the system's own with --decision.")
    for note in notes:
        log.info("%s", note)
    warnings += logged(weaknesses)

    borrowed = Subject(helper, matching.match(helper, dataset).outputs, np.empty(0, int)) if helper else None
    if isinstance(helper, Detector) and not source.on_frames:
        raise InputError(f"--surrogate {helper.name} is a detector, so it cannot stand in for a classifier.")
    return Plan(
        settings=settings.model_copy(update={"attack": attack}),
        source=source,
        subjects=tuple(subjects),
        figures=tuple(listed.figures),
        catalogue=choice.catalogue,
        threats=descriptions,
        requests=requests,
        helper_for=cache(partial(_helper_for, source, borrowed)),
        has_suite=choice.has_suite,
        requirements=tuple(choice.requirements),
        requirements_file=file_facts(Path(attack.require)) if attack.require else None,
        judged_models=judged_models,
        required=required,
        is_sequential=only_required,
        class_table=class_table,
        repeats=selection.repeats,
        properties=properties,
        assumptions=assumptions,
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


def _request(choice: Choice, listed: FigureList, subject: Subject, helper_digest: str) -> Request:
    dataset = choice.source.dataset
    if choice.source.on_frames:
        return Request(choice.settings, dataset=dataset, helper=helper_digest, on_frames=True)
    model = subject.model
    is_attacked = any(isinstance(threat, Attack) for threat in choice.threats)
    needs_stand_in = is_attacked and not model.is_ours and transfer.is_needed(subject, dataset)
    order = listed.within(listed.scope, subject.order).tolist()
    return Request(settings_for(model, dataset, choice.settings), model, dataset, order, helper_digest, needs_stand_in)


def _add_requirements(
    choice: Choice,
    listed: FigureList,
    requests: Mapping[Subject, Request],
    judged_models: Mapping[str, list[str]],
    suite: str,
) -> dict[tuple[int, str], int]:
    """Return the position of each figure that was added, by the requirement's position and the model's name.

    `suite` is the one that the user gave, so that a requirement on every threat makes no other an audit.
    """
    names = [subject.model.name for subject in requests]
    properties = pd.DataFrame() if listed.properties is None else listed.properties
    required = {}
    for position, requirement in enumerate(choice.requirements):
        requirement.check(names, listed.class_table, listed.threats, properties, choice.source.on_frames)
        threat = choice.evidence_for(requirement)
        for subject, request in requests.items():
            name = subject.model.name
            if threat and requirement.model in (None, name) and name in judged_models[requirement.key]:
                as_given = replace(request, settings=request.settings.model_copy(update={"suite": suite}))
                index = listed.add_requirement(subject, requirement, threat, as_given)
                if index is not None:
                    required[position, name] = index
    return required


def _remarks(figures: Sequence[PlannedFigure], requests: Mapping[Subject, Request]) -> tuple[list[str], list[str]]:
    """Return the threats' notes and their warnings, each once."""
    notes = []
    warnings = []
    for figure in figures:
        threat = figure.threat
        if not threat.about.curve_of and isinstance(threat, HasRemarks):
            notes += threat.notes(requests[figure.subject])
            warnings += threat.warnings(requests[figure.subject])
    return list(dict.fromkeys(notes)), list(dict.fromkeys(warnings))


def _helper_for(source: SignSource, borrowed: Subject | None, subject: Subject) -> Helper:
    if borrowed:
        return transfer.borrow(borrowed, subject)
    return transfer.imitate(subject, source)
