"""Draws more images until each requirement is decided, at sizes that are fixed before any outcome is seen.

Looking more than once gives chance more tries. So the last look, at all the data, keeps its usual 2.5% chance of a
false pass, and the earlier looks share another 2.5% equally. Together they stay within 5%.
"""

import logging
from dataclasses import replace
from math import ceil, log
from typing import Any

import numpy as np

from robustsign.config.settings import Settings
from robustsign.core.errors import InputError
from robustsign.evaluation.plan import Plan, PlannedFigure
from robustsign.results.requirements import Requirement
from robustsign.results.results import Results
from robustsign.results.statistics import TAIL, clopper_pearson, effective_size
from robustsign.results.verdicts import judge
from robustsign.threats.corruptions import CLEAN

logger = logging.getLogger(__name__)
_FIRST_LOOK = 32


def for_verifying(settings: Settings) -> Settings:
    """Return settings in which the requirements alone choose the threats, their severities and the classes."""
    if not settings.attack.require:
        raise InputError("verify needs a file of requirements. Give it with --require.")
    chosen: dict[str, Any] = {"only": [], "severity": [], "tested_classes": []}
    return settings.model_copy(update={"attack": settings.attack.model_copy(update=chosen)})


def looks(images: int) -> list[int]:
    """Return the sizes of the samples, each twice the last. One that nearly spends the data is not worth its error."""
    doubling = (_FIRST_LOOK * 2**step for step in range(images.bit_length()))
    return [*(size for size in doubling if size <= 0.75 * images), images]


def first_look(plan: Plan) -> Plan:
    """Return the plan with its smallest samples."""
    warnings = []
    for (position, model), index in plan.required.items():
        images = plan.source.first(plan.figures[index].pool, _most(plan))
        warnings += _out_of_reach(plan, plan.requirements[position], model, images)
    # Clean images cost so little that all are read at once.
    growing = {index for index in plan.required.values() if plan.figures[index].threat != CLEAN}
    figures = [_grown(plan, figure, 0) if index in growing else figure for index, figure in enumerate(plan.figures)]
    return replace(plan, figures=figures).with_warnings(warnings)


def last_look(plan: Plan) -> Plan:
    """Return the plan with its largest samples, and no look before them."""
    plan = first_look(plan)
    figures = [
        replace(figure, images=plan.source.first(figure.pool, _most(plan)), early_looks=0)
        if figure.early_looks
        else figure
        for figure in plan.figures
    ]
    return replace(plan, figures=figures, is_sequential=False)


def next_look(plan: Plan, results: Results) -> Plan | None:
    """Return the plan with larger samples for the undecided requirements, or None if none can grow."""
    undecided = {
        plan.required.get((position, verdict.model))
        for position, requirement in enumerate(plan.requirements)
        for verdict in judge(results, [requirement])
        if verdict.more_images_help
    }
    growing = [index for index, figure in enumerate(plan.figures) if index in undecided and figure.early_looks]
    figures = list(plan.figures)
    for index in growing:
        figure = figures[index] = _grown(plan, figures[index], plan.source.count(figures[index].images))
        logger.info("%s is not decided yet: going on to %d images.", figure.threat.name, len(figure.images))
    return replace(plan, figures=figures) if growing else None


def _most(plan: Plan) -> int | None:
    return plan.settings.attack.limit or plan.settings.attack.first


def _grown(plan: Plan, figure: PlannedFigure, done: int) -> PlannedFigure:
    available = plan.source.count(figure.pool)
    sizes = looks(min(available, _most(plan) or available))
    if plan.settings.attack.first:  # a beginning of the files is no fair sample of them, so there is no early look
        sizes = sizes[-1:]
    size = next(size for size in sizes if size > done)
    early_looks = len(sizes) - 1 if size < sizes[-1] else 0
    return replace(figure, images=plan.source.first(figure.pool, size), early_looks=early_looks)


def _out_of_reach(plan: Plan, requirement: Requirement, model: str, images: np.ndarray) -> list[str]:
    """Return a warning if these images could not pass the requirement even without a failure."""
    if requirement.is_per_frame or requirement.threat(plan.threats).counts_frames:
        return []
    labels = plan.dataset.labels[images]
    threshold = requirement.threshold
    at_random = plan.repeats and not requirement.where and (plan.repeats.shuffled or not plan.settings.attack.first)
    repeats = plan.repeats.per_sign(labels, labels if at_random else None) if plan.repeats else 1
    signs = effective_size(np.ones(len(images)), plan.dataset.groups_or_singles()[images], repeats)
    if clopper_pearson(1, signs)[0] >= threshold:
        return []
    enough = f"{ceil(log(TAIL) / log(threshold)):,} different signs" if threshold < 1 else "No number of signs"
    whose = f" for {model}" if len(plan.subjects) > 1 else ""
    return [
        f"This data cannot pass '{requirement.title}'{whose} even with no failures: its {len(images):,} images "
        f"show only about {signs:,.0f} different signs. {enough} would do. A failure is the model's all the same."
    ]
