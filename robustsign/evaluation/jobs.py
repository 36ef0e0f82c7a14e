"""Finds a plan's work in the store. A job is one model under one threat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from robustsign.attacks.detectors import trial as windows
from robustsign.attacks.outcome import Outcome
from robustsign.core import storage
from robustsign.evaluation.plan import PlannedFigure
from robustsign.evaluation.sources.pictures import FrameRecord
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.store import Lifetime, OutcomeStore
from robustsign.evaluation.subject import Subject
from robustsign.threats.threat import Attack, BaseThreat, Corruption, with_weaker_attacks

_HARNESS_REVISION = 4  # raise it when the grading or what is stored changes, so that no stored outcome is reused


@dataclass(frozen=True)
class Jobs:
    source: SignSource
    store: OutcomeStore

    def key(self, subject: Subject, threat: BaseThreat) -> str:
        """Return a digest of all that the outcomes depend on. A threat's `repr` holds every one of its settings."""
        source = self.source
        data = [source.dataset.digest, subject.outputs.tolist()]
        spans_approach = threat.sample.batch == "approach" or (isinstance(threat, Corruption) and threat.lasts)
        if threat.about.counts_frames:
            showings = source.grouping(source.pool(subject, threat))
            data += [*source.identity(), showings and showings.digest]
        elif source.approaches and spans_approach:
            data.append(source.approaches.digest)
        revisions = [_HARNESS_REVISION, *(each.revision for each in with_weaker_attacks(threat))]
        if source.on_frames and isinstance(threat, Attack):
            revisions.append(windows.REVISION)
        return storage.digest([revisions, subject.identity, data, repr(threat), source.seed])

    def number(self, subject: Subject, threat: BaseThreat) -> int:
        server = _server_of(subject) if subject.model.is_served else ""
        return self.store.job(lifetime_of(subject, threat) + server + self.key(subject, threat))

    def forget_served(self, subject: Subject) -> None:
        """Forget all that a served model answered, also under threats that this run lacks."""
        for lifetime in Lifetime:
            self.store.forget(lifetime + _server_of(subject))

    def outcomes(self, figure: PlannedFigure) -> list[Outcome]:
        """Return all the outcomes of a finished figure, without their examples."""
        return list(self.store.outcomes(self.number(figure.subject, figure.threat), figure.images.tolist()))

    def with_examples(self, figure: PlannedFigure, images: Sequence[int]) -> list[Outcome]:
        return list(self.store.outcomes(self.number(figure.subject, figure.threat), images, examples=True))

    def frames(self, figure: PlannedFigure) -> Callable[[int], FrameRecord]:
        """Return what reads a frame's record by its number. A video has too many to hold them all."""
        return partial(self.store.frame, self.number(figure.subject, figure.threat))


def _server_of(subject: Subject) -> str:
    return f"served:{subject.identity}:"


def lifetime_of(subject: Subject, threat: BaseThreat) -> Lifetime:
    """A model's code is known by its weights and its scores too, which is enough to resume but not to reuse."""
    if threat.author:
        return Lifetime.ONE_COMMAND
    return Lifetime.UNTIL_FINISHED if subject.model.is_code else Lifetime.FOR_GOOD
