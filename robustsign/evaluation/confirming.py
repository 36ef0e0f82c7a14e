"""The model behind an address can change. So what it answered is asked again, before a run and after it."""

import logging
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import decide
from robustsign.core.errors import ServerError
from robustsign.evaluation.jobs import Jobs
from robustsign.evaluation.plan import Plan, PlannedFigure
from robustsign.evaluation.planning.subjects import scores_on_sample
from robustsign.evaluation.sources.pictures import Reader
from robustsign.evaluation.store import OutcomeStore
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import Corruption

log = logging.getLogger(__name__)
_CLEAN_CROPS = 512
_OTHER_CROPS = 16  # under each threat
_CROPS_PER_FRAME = 8  # by which fewer frames are asked about


def confirm_stored(plan: Plan, store: OutcomeStore) -> None:
    """Forget a served model's stored answers unless it still gives a fresh random sample of them."""
    jobs = Jobs(plan.source, store)
    for subject in (subject for subject in plan.subjects if subject.model.is_served):
        figures = [figure for figure in plan.all_figures if figure.subject is subject and figure.can_run]
        if not all(_is_confirmed(jobs, figure) for figure in figures):
            log.warning("%s no longer answers as it did, so it is tested afresh.", subject.model.name)
            jobs.forget_served(subject)


def confirm_unchanged(plan: Plan, store: OutcomeStore) -> None:
    """Raise if a served model scores otherwise than when the run began, as its results would then be of two."""
    for subject in plan.subjects:
        if subject.model.is_served and subject.first_scores:
            now = scores_on_sample(plan.source, subject)
            # One that never answers twice alike has not changed, and the attacks' checks report it.
            if not _are_close(now, subject.first_scores) and _are_close(now, scores_on_sample(plan.source, subject)):
                Jobs(plan.source, store).forget_served(subject)
                raise ServerError(f"{subject.model.name} was replaced during the run. Repeat the command.")


def _are_close(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return all(torch.allclose(first[key], second[key], rtol=1e-2, atol=1e-2) for key in first)


@torch.no_grad()
def _is_confirmed(jobs: Jobs, figure: PlannedFigure) -> bool:
    subject = figure.subject
    threat = figure.threat
    source = jobs.source
    job = jobs.number(subject, threat)
    units = source.units(subject, threat, figure.images)
    stored = units[jobs.store.finished(job, units)]
    count = (_CLEAN_CROPS if threat == CLEAN else _OTHER_CROPS) // (_CROPS_PER_FRAME if source.on_frames else 1)
    chosen = np.sort(np.random.default_rng().permutation(stored)[:count])
    reader = Reader(subject.model, subject.outputs)
    if isinstance(threat, Corruption):
        for batch in source.batches(subject, threat, chosen, None):
            (work,) = source.load(subject, batch.tolist(), threat).read(threat, [reader])
            before = jobs.store.outcomes(job, list(work.outcomes))
            if [one.predicted for one in before] != [one.predicted for one in work.outcomes.values()]:
                return False
        return True
    for unit, outcome in zip(chosen.tolist(), jobs.with_examples(figure, chosen.tolist()), strict=True):
        # A moved sign or an aimed phantom takes more than its picture to grade.
        if outcome.example is not None and "boxes" not in outcome.details and not threat.about.counts_frames:
            (sign,) = source.load(subject, [unit], threat).signs(threat, reader)
            if decide(sign.target.judge(to_floats(outcome.example[None], subject.model.device))) != outcome.predicted:
                return False
    return True
