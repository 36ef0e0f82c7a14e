"""Says how long the work that is not yet stored will take, from the time of a few passes of each model."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from robustsign.attacks.budgets import LinfBudget
from robustsign.attacks.goals import ANY_WRONG
from robustsign.evaluation.jobs import Jobs
from robustsign.evaluation.plan import Plan, PlannedFigure
from robustsign.evaluation.planning.transfer import STAND_IN_QUERIES
from robustsign.evaluation.run import grouped
from robustsign.evaluation.sources.pictures import Reader
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.store import OutcomeStore
from robustsign.evaluation.subject import Subject
from robustsign.models.model import Classifier
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import BaseThreat, Certificate, Corruption, with_weaker_attacks

log = logging.getLogger(__name__)
# Less work than this is not worth an estimate.
_FEWEST_SECONDS = 60
_FEWEST_PASSES_OF_CROPS = 1000
_FEWEST_PASSES_OF_FRAMES = 100
_PASSES_TO_BREAK = 10  # an image that an attack breaks at once
_QUERIES_OF_CHECKS = 1000  # of the model's preprocessing and identity, and for the report
_TIMED_PIXELS = 2**17
_USUAL_SIGN = 100  # the side for which threats on frames are set up


def announce_time(plan: Plan, store: OutcomeStore) -> None:
    """Log a range, as an attack's time depends on how many images withstand it. A cluster's speed is not known."""
    if not log.isEnabledFor(logging.INFO) or any(subject.model.is_rig for subject in plan.subjects):
        return
    _announce_queries(plan, store)
    if plan.settings.attack.scheduler:
        return
    source = plan.source
    runnable = [figure for figure in plan.all_figures if figure.can_run]
    # On frames an attack's passes are cheaper than a corruption's, as they see only a window.
    groups = grouped(runnable, lambda one: (one.subject, source.on_frames and isinstance(one.threat, Corruption)))
    passes = {figures[0]: _passes(Jobs(source, store), figures) for figures in groups}
    fewest = _FEWEST_PASSES_OF_FRAMES if source.on_frames else _FEWEST_PASSES_OF_CROPS
    if sum(most for _, most in passes.values()) < fewest:
        return
    seconds = [_seconds_per_pass(source, figure) * np.array(span) for figure, span in passes.items() if any(span)]
    least, most = np.sum(seconds, 0)
    if most < _FEWEST_SECONDS:
        return
    if duration(least) == duration(most):
        log.info("Estimated time: %s.", duration(most))
    else:
        log.info(
            "Estimated time: from %s, if the attacks break every image at once, to %s, if they break none.",
            *map(duration, (least, most)),
        )


def _announce_queries(plan: Plan, store: OutcomeStore) -> None:
    """Whoever owns a sealed system wants to know beforehand how often it will be asked."""
    for subject in plan.subjects:
        figures = [figure for figure in plan.all_figures if figure.subject is subject and figure.can_run]
        is_attacked = not all(isinstance(figure.threat, Corruption) for figure in figures)
        if subject.model.is_served or (is_attacked and not subject.model.has_gradients):
            jobs = Jobs(plan.source, store)
            size = _size_for(plan.source, subject)
            queries = sum(answers * threat.most_queries(size) for threat, answers in _unfinished(jobs, figures))
            if queries:
                checks = _QUERIES_OF_CHECKS + STAND_IN_QUERIES * any(one.threat.inputs.helper for one in figures)
                log.info("This will ask %s about up to %s images.", subject.model.name, f"{queries + checks:,}")


def duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:,.0f} {unit}"
    return "about a minute"


def _size_for(source: SignSource, subject: Subject) -> tuple[int, int]:
    return (_USUAL_SIGN, _USUAL_SIGN) if source.on_frames else subject.model.size


def _passes(jobs: Jobs, figures: Sequence[PlannedFigure]) -> tuple[int, int]:
    """Return the fewest and the most passes of one bare model that the unfinished outcomes take."""
    subject = figures[0].subject
    size = _size_for(jobs.source, subject)
    least = 0
    most = 0
    for threat, answers in _unfinished(jobs, figures):
        passes = threat.passes(size) if subject.model.has_gradients else threat.most_queries(size)
        least += answers * min(passes, _PASSES_TO_BREAK)
        most += answers * passes
    return least, most


def _unfinished(jobs: Jobs, figures: Sequence[PlannedFigure]) -> Iterator[tuple[BaseThreat, int]]:
    """Yield each threat of one model's figures, with the bare model's passes for one answer on all that it lacks."""
    subject = figures[0].subject
    samples = {
        (threat, figure.images.tobytes()): figure.images
        for figure in figures
        for threat in with_weaker_attacks(figure.threat)
        if subject.can_face(threat) and not threat.about.control_of
    }
    defence = subject.model.defence if isinstance(subject.model, Classifier) else None
    passes_per_answer = defence.passes_per_answer if defence else 1
    for (threat, _), images in samples.items():
        units = jobs.source.units(subject, threat, images)
        left = int((~jobs.store.finished(jobs.number(subject, threat), units)).sum())
        yield threat, left if isinstance(threat, Certificate) else left * passes_per_answer


@torch.no_grad()
def _seconds_per_pass(source: SignSource, figure: PlannedFigure) -> float:
    """Time the bare model on the figure's first sign."""
    subject = replace(figure.subject, model=figure.subject.model.bare)
    threat = CLEAN if figure.threat.about.counts_frames else figure.threat
    pictures = source.load(subject, (subject.order if threat == CLEAN else figure.images)[:1].tolist(), threat)
    (sign,) = pictures.signs(threat, Reader(subject.model, subject.outputs))
    target = sign.target
    if sign.is_in_frame and not isinstance(figure.threat, Corruption):
        trial = sign.trial(LinfBudget(0), ANY_WRONG)
        trial.enter_window()
        target = trial.target
    count = max(1, _TIMED_PIXELS // pictures.clean()[0][..., 0].size)
    images = sign.batch.images.repeat(count, 1, 1, 1).contiguous(memory_format=torch.channels_last)
    times = []
    for _ in range(2):  # the first call also warms up
        start = time.perf_counter()
        target.judge(images).cpu()
        times.append(time.perf_counter() - start)
    return min(times) / count
