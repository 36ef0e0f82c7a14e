"""Says how long the work that is not yet stored will take, from the time of a few passes of each model."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from robustsign.attacks.budgets import LinfBudget
from robustsign.attacks.goals import ANY_WRONG
from robustsign.evaluation.jobs import Jobs
from robustsign.evaluation.plan import Plan, PlannedFigure
from robustsign.evaluation.run import grouped
from robustsign.evaluation.sources.pictures import Reader
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.store import OutcomeStore
from robustsign.models.model import Classifier
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import Certificate, Corruption, with_weaker_attacks

log = logging.getLogger(__name__)
# Less work than this is not worth an estimate.
_FEWEST_SECONDS = 60
_FEWEST_PASSES_OF_CROPS = 1000
_FEWEST_PASSES_OF_FRAMES = 100
_PASSES_TO_BREAK = 10  # an image that an attack breaks at once
_TIMED_PIXELS = 2**17
_USUAL_SIGN = 100  # the side for which threats on frames are set up


def announce_time(plan: Plan, store: OutcomeStore) -> None:
    """Log a range, as an attack's time depends on how many images withstand it. A cluster's speed is not known."""
    if plan.settings.attack.scheduler or not log.isEnabledFor(logging.INFO):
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


def duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"about {seconds / length:,.0f} {unit}"
    return "about a minute"


def _passes(jobs: Jobs, figures: Sequence[PlannedFigure]) -> tuple[int, int]:
    """Return the fewest and the most passes of one bare model that the unfinished outcomes take."""
    subject = figures[0].subject
    size = (_USUAL_SIGN, _USUAL_SIGN) if jobs.source.on_frames else subject.model.size
    samples = {
        (threat, figure.images.tobytes()): figure.images
        for figure in figures
        for threat in with_weaker_attacks(figure.threat)
        if subject.can_face(threat) and not threat.about.control_of
    }
    defence = subject.model.defence if isinstance(subject.model, Classifier) else None
    passes_per_answer = defence.passes_per_answer if defence else 1
    least = 0
    most = 0
    for (threat, _), images in samples.items():
        units = jobs.source.units(subject, threat, images)
        left = int((~jobs.store.finished(jobs.number(subject, threat), units)).sum())
        answers = left if isinstance(threat, Certificate) else left * passes_per_answer
        least += answers * min(threat.passes(size), _PASSES_TO_BREAK)
        most += answers * threat.passes(size)
    return least, most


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
