"""Runs conditions on models, batch by batch, and stores each outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from robustsign import storage
from robustsign.attacks.harness import Batch, Outcome, Trial
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import decide_all
from robustsign.data.dataset import Dataset
from robustsign.evaluation.conditions import AnySticker, Attack, Condition, Tools
from robustsign.evaluation.store import OutcomeStore
from robustsign.model import Model
from robustsign.progress import progress
from robustsign.training import seed_torch

REVISION = 1  # raise it when a threat changes, so that stored outcomes are not reused
_PIXELS_PER_BATCH = {"clean": 2**19, "corruptions": 2**19, "linf": 2**18, "stickers": 2**16}
_TITLES = {"clean": "Clean images", "corruptions": "Corruptions", "linf": "Adversarial noise", "stickers": "Stickers"}


@dataclass(frozen=True, eq=False)
class Subject:
    """A model, matched to the data."""

    model: Model
    outputs: np.ndarray  # for each class of the data, the model's output
    order: np.ndarray  # the images that it may be tested on; every sample is a beginning of it

    def can_face(self, condition: Condition) -> bool:
        return bool(self.model.target.surrogates) or not (isinstance(condition, Attack) and condition.needs_gradients)


@dataclass(frozen=True)
class Runner:
    dataset: Dataset
    store: OutcomeStore
    tools: Tools
    seed: int
    batch_size: int | None = None

    def job_key(self, subject: Subject, condition: Condition) -> str:
        model = subject.model
        return storage.digest(
            [REVISION, model.digest, subject.outputs.tolist(), self.dataset.digest, repr(condition), self.seed]
        )

    def job(self, subject: Subject, condition: Condition) -> int:
        return self.store.job(self.job_key(subject, condition))

    def batch(self, subject: Subject, images: Sequence[int], on_sign: bool = False) -> Batch:
        target, device = subject.model.target, subject.model.device
        pixels = to_floats(self.dataset.pixels(images, target.size, target.resize), device)
        regions = torch.from_numpy(self.dataset.regions(images, target.size)).to(device) if on_sign else None
        return Batch(pixels, self._labels(subject, images), images, self.seed, regions)

    def _labels(self, subject: Subject, images: Sequence[int]) -> torch.Tensor:
        return torch.from_numpy(subject.outputs[self.dataset.labels[images]]).to(subject.model.device)

    def run(self, subjects: Sequence[Subject], conditions: Sequence[Condition], count: int | None) -> None:
        """Conditions of one sample, on its first `count` images. Models that see the same pixels share them."""
        views: dict[object, list[Subject]] = {}
        for subject in subjects:
            target = subject.model.target
            views.setdefault((target.size, target.resize, subject.model.device, subject.order.tobytes()), []).append(
                subject
            )
        for view in views.values():
            self._run_view(view, list(dict.fromkeys(_with_earlier(conditions))), view[0].order[:count])

    def _run_view(self, subjects: Sequence[Subject], conditions: Sequence[Condition], images: np.ndarray) -> None:
        jobs = {(c, s): self.job(s, c) for c in conditions for s in subjects if s.can_face(c)}
        finished = {pair: self.store.finished(job, images) for pair, job in jobs.items()}
        sample, (height, width) = conditions[0].sample, subjects[0].model.target.size
        length = self.batch_size or max(1, min(256, _PIXELS_PER_BATCH[sample] // (height * width)))
        on_sign = any(isinstance(condition, AnySticker) and condition.on_sign for condition in conditions)
        already = sum(int(done.sum()) for done in finished.values())
        with progress(_TITLES[sample], len(jobs) * len(images), already) as advance:
            for start in range(0, len(images), length):
                part = slice(start, start + length)
                pending = [pair for pair, done in finished.items() if not done[part].all()]
                if not pending:
                    continue
                batch = self.batch(subjects[0], images[part].tolist(), on_sign)
                for condition in dict.fromkeys(condition for condition, _ in pending):
                    waiting = [subject for other, subject in pending if other is condition]
                    for subject, outcomes in zip(waiting, self._outcomes(condition, waiting, batch), strict=True):
                        self.store.add(jobs[condition, subject], batch.ids, outcomes)
                        if isinstance(condition, Attack):
                            self.store.commit()
                        advance(int((~finished[condition, subject][part]).sum()))
                self.store.commit()
                self.tools.scanner.forget_images()

    def _outcomes(self, condition: Condition, subjects: Sequence[Subject], batch: Batch) -> Iterator[list[Outcome]]:
        if not isinstance(condition, Attack):
            seed_torch(self.seed, condition.name, batch.ids[0])  # for a model with randomness of its own
            answers = decide_all([subject.model.target for subject in subjects], condition.apply(batch))
            for subject, answer in zip(subjects, answers, strict=True):
                correct = answer == self._labels(subject, batch.ids)
                yield [Outcome(*outcome) for outcome in zip(correct.tolist(), answer.tolist(), strict=True)]
            return
        for subject in subjects:
            seed_torch(self.seed, condition.name, batch.ids[0])
            trial = Trial(
                subject.model.target, replace(batch, labels=self._labels(subject, batch.ids)), condition.budget()
            )
            for earlier in filter(subject.can_face, _with_earlier(condition.after)):
                trial.inherit(list(self.store.outcomes(self.job(subject, earlier), batch.ids, examples=True)))
            if condition.severity:  # a budget of 0 leaves nothing to search
                condition.run(trial, self.tools)
            yield trial.outcomes


def _with_earlier(conditions: Sequence[Condition]) -> Iterator[Condition]:
    """Each condition after the weaker attacks that it builds on."""
    for condition in conditions:
        yield from _with_earlier(condition.after if isinstance(condition, Attack) else ())
        yield condition
