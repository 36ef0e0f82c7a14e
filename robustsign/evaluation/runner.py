"""Cuts the work that is not yet stored into shards, and stores what comes back."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from robustsign.attacks.harness import Batch
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import Scorer, split_stages
from robustsign.core import storage
from robustsign.core.progress import progress
from robustsign.data.dataset import Dataset
from robustsign.evaluation.conditions import AnySticker, Attack, Condition, WorstLinf
from robustsign.evaluation.shards import Executor, Shard, Task
from robustsign.evaluation.store import OutcomeStore
from robustsign.models.model import Model

REVISION = 1  # raise it when a threat changes, so that stored outcomes are not reused
# A certificate takes thousands of passes per image, so its small batches keep progress visible and stored.
_PIXELS_PER_BATCH = {"clean": 2**19, "corruptions": 2**19, "linf": 2**18, "stickers": 2**16, "certificates": 2**12}
_LARGEST_BATCH, _GPU_FACTOR = 256, 8
_TITLES = {
    "clean": "Clean images",
    "corruptions": "Corruptions",
    "linf": "Adversarial noise",
    "stickers": "Stickers",
    "certificates": "Certificates",
}


@dataclass(frozen=True, eq=False)
class Subject:
    """A model, matched to the data."""

    model: Model
    outputs: np.ndarray  # for each class of the data, the model's output
    order: np.ndarray  # the images that it may be tested on; every sample is a beginning of it
    conditions: Sequence[Condition] = ()

    def can_face(self, condition: Condition) -> bool:
        return bool(self.model.target.surrogates) or not (isinstance(condition, Attack) and condition.needs_gradients)


@dataclass(frozen=True)
class Runner:
    subjects: Sequence[Subject]
    dataset: Dataset
    store: OutcomeStore
    helper_for: Callable[[Subject], Scorer]
    seed: int
    batch_size: int | None = None

    def job_key(self, subject: Subject, condition: Condition) -> str:
        matched_data = self.dataset.digest, subject.outputs.tolist()
        return storage.digest([REVISION, subject.model.digest, matched_data, repr(condition), self.seed])

    def job(self, subject: Subject, condition: Condition) -> int:
        return self.store.job(self.job_key(subject, condition))

    def batch(self, subject: Subject, images: Sequence[int]) -> Batch:
        target, device = subject.model.target, subject.model.device
        labels = torch.from_numpy(subject.outputs[self.dataset.labels[images]]).to(device)
        return Batch(
            to_floats(self.dataset.pixels(images, target.size, subject.model.framing), device),
            labels,
            images,
            self.seed,
        )

    def run(self, execute: Executor, sample: str, count: int | None) -> None:
        """The conditions of one sample, on its first `count` images."""
        teams = [self._tasks(team, sample) for team in _grouped(self.subjects, lambda s: _shared_by(s, sample))]
        # In the order of the data, so that files are read and the store is written front to back.
        images = {task: np.sort(self.subjects[task.model].order[:count]) for team in teams for task in team}
        finished = {task: self.store.finished(task.job, images[task]) for task in images}
        shards = (shard for team in teams if team for shard in self._shards(team, images[team[0]], finished))
        total, already = sum(map(len, finished.values())), sum(int(done.sum()) for done in finished.values())
        with progress(_TITLES[sample], total, already) as advance:
            for ids, outcomes in execute(shards):
                advance(sum(self.store.add(job, ids, own) for job, own in outcomes.items()))
                self.store.commit()

    def _tasks(self, team: Sequence[Subject], sample: str) -> list[Task]:
        def earlier(subject: Subject, condition: Condition) -> tuple[int, ...]:
            weaker = list(_with_earlier([condition]))[:-1]
            return tuple(self.job(subject, attack) for attack in weaker if subject.can_face(attack))

        conditions = dict.fromkeys(_with_earlier(c for c in team[0].conditions if c.sample == sample))
        return [
            Task(self.job(subject, condition), self.subjects.index(subject), condition, earlier(subject, condition))
            for condition in conditions
            for subject in team
            if subject.can_face(condition)
        ]

    def _shards(self, tasks: Sequence[Task], images: np.ndarray, finished: dict[Task, np.ndarray]) -> Iterator[Shard]:
        model = self.subjects[tasks[0].model].model
        size, framing = model.target.size, model.framing
        usual = max(1, min(_LARGEST_BATCH, _PIXELS_PER_BATCH[tasks[0].condition.sample] // (size[0] * size[1])))
        length = self.batch_size or usual * (_GPU_FACTOR if model.device.type == "cuda" else 1)
        for start in range(0, len(images), length):
            ids = images[start : start + length].tolist()
            pending = [task for task in tasks if not finished[task][start : start + length].all()]
            if not pending:
                continue
            stored = {job for task in pending for job in task.earlier} - {task.job for task in pending}
            on_sign = any(isinstance(task.condition, AnySticker) and task.condition.on_sign for task in pending)
            transfers = [t.model for t in pending if isinstance(t.condition, WorstLinf) and t.condition.transfer_from]
            yield Shard(
                tasks=pending,
                ids=ids,
                pixels=self.dataset.pixels(ids, size, framing),
                regions=self.dataset.regions(ids, size, framing) if on_sign else None,
                labels={t.model: self.subjects[t.model].outputs[self.dataset.labels[ids]] for t in pending},
                known={job: list(self.store.outcomes(job, ids, examples=True)) for job in stored},
                helpers={index: self.helper_for(self.subjects[index]) for index in transfers},
                seed=self.seed,
            )


def _shared_by(subject: Subject, sample: str) -> Hashable:
    """Models share a shard where that saves work: corrupted pixels, or a trunk's passes under stickers."""
    target = subject.model.target
    if sample in ("linf", "certificates"):
        return subject
    view = target.size, subject.model.framing, subject.model.device, subject.order.tobytes()
    return (view, id(split_stages(target.judge)[0])) if sample == "stickers" else view


T = TypeVar("T")


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _with_earlier(conditions: Iterable[Condition]) -> Iterator[Condition]:
    """Each condition after the weaker attacks that it builds on."""
    for condition in conditions:
        yield from _with_earlier(condition.after if isinstance(condition, Attack) else ())
        yield condition
