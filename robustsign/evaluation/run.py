"""Cuts the work of a plan that is not yet stored into shards, and stores what comes back."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from robustsign.core.progress import progress
from robustsign.evaluation.cross_checks import cross_checks
from robustsign.evaluation.executors.worker import Executor, Shard, Task
from robustsign.evaluation.jobs import Jobs
from robustsign.evaluation.plan import Plan, PlannedFigure
from robustsign.evaluation.store import OutcomeStore
from robustsign.evaluation.subject import Subject
from robustsign.threats.combinations import AttackUnder
from robustsign.threats.threat import BaseThreat, with_weaker_attacks

T = TypeVar("T")


def run(plan: Plan, store: OutcomeStore, execute: Executor) -> None:
    """Store the outcomes of all the plan's figures, and then of the stronger attacks that check them."""
    run_figures(plan, [figure for figure in plan.all_figures if figure.can_run], store, execute)
    run_figures(plan, cross_checks(plan, store), store, execute)


def run_figures(plan: Plan, figures: Sequence[PlannedFigure], store: OutcomeStore, execute: Executor) -> None:
    def shared_work(figure: PlannedFigure) -> Hashable:
        threat = figure.threat
        condition = threat.condition if isinstance(threat, AttackUnder) else None  # it brings inputs of its own
        return figure.images.tobytes(), plan.source.sharing_key(figure.subject, threat), condition

    for of_one_sample in grouped(figures, lambda figure: figure.threat.sample):
        teams = [_Team.of(plan, team, store) for team in grouped(of_one_sample, shared_work)]
        total = sum(team.finished.size for team in teams)
        done = sum(int(team.finished.sum()) for team in teams)
        with progress(of_one_sample[0].threat.sample.title, total, done) as advance:
            for finished in execute(shard for team in teams for shard in team.shards(plan, store)):
                advance(sum(store.add(job, work) for job, work in finished.items()))
                store.commit()


@dataclass(frozen=True)
class _Team:
    """Tasks on the same pictures."""

    tasks: Sequence[Task]  # threat by threat, each after the weaker attacks that it builds on
    units: np.ndarray  # sorted, so that files are read and the store is written front to back
    finished: np.ndarray  # tasks×units

    @classmethod
    def of(cls, plan: Plan, figures: Sequence[PlannedFigure], store: OutcomeStore) -> "_Team":
        jobs = Jobs(plan.source, store)
        by_job: dict[int, Task] = {}
        for figure in figures:
            for threat in filter(figure.subject.can_face, with_weaker_attacks(figure.threat)):
                task = _task(plan, jobs, figure.subject, threat)
                by_job[task.job] = task
        tasks = [task for alike in grouped(by_job.values(), lambda task: task.threat) for task in alike]
        units = plan.source.units(figures[0].subject, figures[0].threat, figures[0].images)
        return cls(tasks, units, np.array([store.finished(task.job, units) for task in tasks]))

    def shards(self, plan: Plan, store: OutcomeStore) -> Iterator[Shard]:
        source = plan.source
        subject = plan.subjects[self.tasks[0].model]
        threat = self.tasks[0].threat
        is_for_class = threat.sample.batch == "class"
        unfinished = self.units[~self.finished.all(0)]
        for batch in source.batches(subject, threat, unfinished, plan.settings.attack.batch_size):
            ids = batch.tolist()
            columns = np.searchsorted(self.units, batch)
            pending = [task for task, done in zip(self.tasks, self.finished, strict=True) if not done[columns].all()]
            stored = {job for task in pending for job in task.earlier} - {task.job for task in pending}
            helped = {task.model for task in pending if task.threat.inputs.helper}
            yield Shard(
                tasks=pending,
                pictures=source.load(subject, ids, *(task.threat for task in pending)),
                known={job: dict(zip(ids, store.outcomes(job, ids, examples=True), strict=True)) for job in stored},
                helpers={model: plan.helper_for(plan.subjects[model]) for model in helped},
                dataset=source.dataset if is_for_class else None,
                load=(lambda others: source.load(subject, others, threat)) if is_for_class else None,
            )


def _task(plan: Plan, jobs: Jobs, subject: Subject, threat: BaseThreat) -> Task:
    weaker = filter(subject.can_face, with_weaker_attacks(threat)[:-1])
    earlier = tuple(jobs.number(subject, attack) for attack in weaker)
    return Task(jobs.number(subject, threat), plan.subjects.index(subject), subject.outputs, threat, earlier)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
