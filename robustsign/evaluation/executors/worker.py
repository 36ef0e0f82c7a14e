"""An evaluation is cut into independent shards. Each carries all that it needs but the models, so it runs anywhere."""

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from robustsign.attacks.outcome import Outcome
from robustsign.attacks.sign import Sign
from robustsign.attacks.stickers.scanner import Scanner
from robustsign.core.devices import seed_torch
from robustsign.data.dataset import Dataset
from robustsign.evaluation.sources.pictures import Pictures, Reader, Work
from robustsign.evaluation.trials import Earlier, Helper, outcomes_under
from robustsign.models.model import Model
from robustsign.threats.threat import BaseThreat, Corruption, Sample, Tools


@dataclass(frozen=True, eq=False)
class Task:
    """One model under one threat."""

    job: int
    model: int  # its position among the evaluation's models
    outputs: np.ndarray  # the model's, for each class of the data
    threat: BaseThreat
    earlier: tuple[int, ...] = ()  # the jobs of the weaker attacks that it carries on from


@dataclass(frozen=True)
class Shard:
    tasks: Sequence[Task]  # by threat, each after those that it carries on from
    pictures: Pictures
    known: Mapping[int, dict[int, Outcome]] = field(default_factory=dict)  # by job: earlier ones that are done
    helpers: Mapping[int, Helper] = field(default_factory=dict)  # by model: another to transfer examples from
    # For a search that a whole class shares. Such a shard stays in this process.
    dataset: Dataset | None = None
    load: Callable[[Sequence[int]], Pictures] | None = None  # any other signs


Finished = dict[int, Work]  # by job
Executor = Callable[[Iterable[Shard]], Iterator[Finished]]


class Worker:
    """Runs shards in this process."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = models
        self.scanner = Scanner()
        self.longest_batch: dict[Sample, int] = {}  # once memory has run out

    def __call__(self, shards: Iterable[Shard]) -> Iterator[Finished]:
        for shard in shards:
            yield from self._work(shard)
            self.scanner.forget_images()
            gc.collect(1)  # a sign and its target refer to each other, so their frame would stay in memory for long

    def _work(self, shard: Shard) -> Iterator[Finished]:
        known = dict(shard.known)
        memo: dict[Hashable, Any] = {}
        corrupted: Finished = {}
        for threat, group in groupby(shard.tasks, lambda task: task.threat):
            tasks = list(group)
            if isinstance(threat, Corruption):
                corrupted |= self._backing_off(shard, partial(self._read, threat, tasks))
                continue
            for task in tasks:  # slow enough to hand in one by one
                tools = Tools(self.scanner, outputs=task.outputs.tolist(), memo=memo)
                if shard.load:
                    signs_of = partial(self._signs, task, shard.load)
                    tools = replace(tools, model=self.models[task.model], dataset=shard.dataset, signs_of=signs_of)
                helper = shard.helpers.get(task.model)
                earlier = [known[job] for job in task.earlier]
                done = self._backing_off(shard, partial(self._attack, task, earlier, tools, helper))
                known[task.job] = done[task.job].outcomes
                yield done
        if corrupted:
            yield corrupted

    def _backing_off(self, shard: Shard, work_on: Callable[[Pictures], Finished]) -> Finished:
        """Work on all the shard's pictures, in halves of halves if memory runs out."""
        sample = shard.tasks[0].threat.sample
        units = len(shard.pictures.ids)
        done: Finished = {}
        start = 0
        while start < units:
            length = min(units - start, self.longest_batch.get(sample, units))
            try:
                parts = work_on(shard.pictures.part(slice(start, start + length)))
            except torch.OutOfMemoryError:
                if length == 1 or sample.batch in ("approach", "class"):
                    raise
                self.longest_batch[sample] = length // 2
                continue
            for job, part in parts.items():
                whole = done.setdefault(job, Work({}))
                whole.outcomes.update(part.outcomes)
                whole.frames.update(part.frames)
            start += length
        return done

    def _read(self, corruption: Corruption, tasks: Sequence[Task], pictures: Pictures) -> Finished:
        seed_torch(pictures.seed, pictures.ids[0])  # for a model with randomness of its own
        done = pictures.read(corruption, [self._reader(task) for task in tasks])
        return {task.job: work for task, work in zip(tasks, done, strict=True)}

    def _attack(
        self, task: Task, earlier: Earlier, tools: Tools, helper: Helper | None, pictures: Pictures
    ) -> Finished:
        outcomes = outcomes_under(task.threat, pictures.signs(task.threat, self._reader(task)), earlier, tools, helper)
        return {task.job: Work(dict(zip(pictures.ids, outcomes, strict=True)))}

    def _signs(self, task: Task, load: Callable[[Sequence[int]], Pictures], ids: Sequence[int]) -> Sequence[Sign]:
        return load(ids).signs(task.threat, self._reader(task))

    def _reader(self, task: Task) -> Reader:
        return Reader(self.models[task.model], task.outputs)
