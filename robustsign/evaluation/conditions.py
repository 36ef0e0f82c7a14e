"""The conditions that a model is tested under. Their fields are all that their outcomes depend on."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from robustsign.attacks.certificates.patch_cleanser import PatchCleanser
from robustsign.attacks.corruptions.engine import corrupt
from robustsign.attacks.harness import Batch, Budget, LinfBudget, Outcome, StickerBudget, Trial
from robustsign.attacks.noise import external, linf
from robustsign.attacks.stickers.scanner import Scanner
from robustsign.attacks.stickers.search import exhaustive, optimised
from robustsign.attacks.target import Scorer, Target, decide
from robustsign.attacks.validity import Check


@dataclass(frozen=True)
class Tools:
    """What attacks keep from batch to batch."""

    scanner: Scanner
    helper: Scorer | None = None  # a model to transfer examples from


@dataclass(frozen=True)
class Condition:
    """As it stands, the clean images."""

    name: str = "clean"
    severity: int = 0  # of a corruption; for an attack its budget, in grey levels or pixels a side
    sample: ClassVar[str] = "clean"  # which number of images it gets
    bound: ClassVar[str] = "measured"
    checks: ClassVar[tuple[Check, ...]] = ()

    def apply(self, batch: Batch) -> Tensor:
        return batch.images


@dataclass(frozen=True)
class Corruption(Condition):
    table: str = "cifar"
    engine: str = "torch"
    sample = "corruptions"

    def apply(self, batch: Batch) -> Tensor:
        return corrupt(
            batch.images,
            self.name,
            self.severity,
            image_ids=batch.ids,
            table=self.table,
            seed=batch.seed,
            engine=self.engine,
        )


@dataclass(frozen=True)
class Certificate(Condition):
    """A proof, for a model wrapped in PatchCleanser, that no sticker of this side changes its answer."""

    sample = "certificates"
    bound = "lower"

    def outcomes(self, target: Target, batch: Batch) -> list[Outcome]:
        wrapper = target.judge
        assert isinstance(wrapper, PatchCleanser) and wrapper.sticker == self.severity
        # The proof takes the bare model for a fixed function.
        random = Trial(replace(target, judge=wrapper.inner), batch, LinfBudget(0)).random
        labels = batch.labels.tolist()
        proven = [wrapper.certifies(image, label) for image, label in zip(batch.images, labels, strict=True)]
        return [
            Outcome(sure, label if sure else int(decide(wrapper(image[None]))), {"random_outputs": random})
            for sure, image, label in zip(proven, batch.images, labels, strict=True)
        ]


@dataclass(frozen=True)
class Attack(Condition):
    after: tuple["Attack", ...] = ()  # weaker attacks, whose successes it takes over
    needs_gradients: ClassVar[bool] = True
    sample = "linf"
    bound = "upper"

    def budget(self) -> Budget:
        return LinfBudget(self.severity)

    def run(self, trial: Trial, tools: Tools) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Pgd(Attack):
    steps: int = 40
    checks = linf.PGD_CHECKS

    def run(self, trial: Trial, tools: Tools) -> None:
        attack = partial(linf.pgd, steps=self.steps)
        attack(trial, self.severity)
        linf.check_unbounded(trial, attack)


@dataclass(frozen=True)
class WorstLinf(Attack):
    effort: linf.Effort = field(default_factory=linf.Effort)
    transfer_from: str | None = None  # identifies the helper model, if one is used
    checks = linf.CASCADE_CHECKS
    needs_gradients = False

    def run(self, trial: Trial, tools: Tools) -> None:
        helpers = [tools.helper] if self.transfer_from and tools.helper else []
        linf.worst_case(trial, self.severity, self.effort, helpers)
        linf.check_unbounded(trial, partial(linf.worst_case, effort=self.effort))


@dataclass(frozen=True)
class Torchattack(Attack):
    def run(self, trial: Trial, tools: Tools) -> None:
        external.run_torchattack(trial, self.name.partition(":")[2], self.severity)


@dataclass(frozen=True)
class Sticker3d(Attack):
    """Its severity is its side in centimetres. `physical` runs it, and not the shards."""

    views: int = 24  # per class, in the search
    steps: int = 40
    needs_gradients = False
    sample = "views"


@dataclass(frozen=True)
class AnySticker(Attack):
    on_sign: bool = False
    sample = "stickers"

    def budget(self) -> Budget:
        return StickerBudget(self.severity)


@dataclass(frozen=True)
class Sticker(AnySticker):
    patches: tuple[tuple[str, bytes], ...] = ()  # each with a name, as RGB bytes
    mapped: tuple[int, ...] = ()  # images on which every position is scored
    needs_gradients = False

    def run(self, trial: Trial, tools: Tools) -> None:
        patches = {
            name: torch.tensor(list(pixels)).view(self.severity, self.severity, 3).permute(2, 0, 1) / 255
            for name, pixels in self.patches
        }
        exhaustive(trial, tools.scanner, patches, self.mapped)


@dataclass(frozen=True)
class OptimisedSticker(AnySticker):
    positions: int = 3
    restarts: int = 2

    def run(self, trial: Trial, tools: Tools) -> None:
        optimised(trial, tools.scanner, self.severity, self.positions, self.restarts)
