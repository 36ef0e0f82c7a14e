"""The three kinds of threat. A corruption applies, an attack searches and a certificate proves.

None of them grades. What only some threats can do is in `abilities`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.checks import Check
from robustsign.attacks.detectors import trial as windows
from robustsign.attacks.goals import ANY_WRONG, Goal
from robustsign.attacks.sign import Sign
from robustsign.attacks.stickers.scanner import Scanner
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial
from robustsign.config.attack import AttackSettings
from robustsign.core.errors import InputError, ServerError, first_line
from robustsign.data.dataset import Dataset
from robustsign.models.model import Model
from robustsign.threats.description import Description, Kind
from robustsign.threats.request import Request

QUERIES_BESIDE = 10  # of an image, beside a search's own: its clean scores, and the confirmation of a success
PartOfFrame = Literal["frame", "sign"] | None


@dataclass(frozen=True)
class Sample:
    """The images that some threats share, and how they are batched."""

    title: str
    setting: str  # the attack setting that says how many; empty for all
    batch: int | Literal["approach", "class"]  # about this many pixels, or all the signs that share one search
    shared_by: Literal["size", "trunk", "none"] = "none"  # what models must have in common to save work together

    def size(self, settings: AttackSettings) -> int | None:
        return settings.limit or settings.first or getattr(settings, self.setting, None)


@dataclass(frozen=True)
class Inputs:
    """What a threat is given beside the images."""

    regions: Literal["none", "where known", "required"] = "none"  # where the sign is in each image
    surroundings: bool = False  # more of each photo than the model is given
    photos: bool = False  # each at its own size. A frame is then changed anew for each of its signs
    helper: bool = False  # a model to transfer examples from
    usual_helper: str = ""  # the model of the run that serves as that, without --surrogate


@dataclass(frozen=True)
class Authorship:
    """Where a user's threat came from. Two threats with equal authorship are the same threat."""

    source: str = ""  # FILE.py:NAME, unless it was passed from Python
    digest: str = ""  # of the user's files
    files: Sequence[Path] = field(default=(), compare=False)
    given: Any = field(default=None, hash=False, repr=False)  # from Python: the function, class or object


@dataclass(frozen=True)
class BaseThreat:
    """What the three kinds share. A threat's outcomes depend on nothing but its fields and its revision."""

    name: str
    severity: int = 0  # in the unit that `about` states. An attack's severity is its budget
    author: Authorship | None = field(default=None, kw_only=True)  # None for ours

    kind: ClassVar[Kind]
    about: ClassVar[Description]
    sample: ClassVar[Sample]
    revision: ClassVar[int] = 1  # raise it when its outcomes change: they are then neither reused nor compared
    suites: ClassVar[tuple[str, ...]] = ()
    position: ClassVar[int] = 100  # in tables
    # What it changes for a detector: the whole frame, or the sign's box. Without it, it is named as untested there.
    on_frames: ClassVar[PartOfFrame] = None
    why_not_on_frames: ClassVar[str] = "it does not set on_frames"  # follows "as"
    on_crops: ClassVar[bool] = True  # whether it has a meaning for a classifier

    def __str__(self) -> str:
        return f"{self.name} at {self.about.strength(self.severity)}"

    @property
    def inputs(self) -> Inputs:
        return Inputs()

    def suits(self, on_frames: bool) -> bool:
        return bool(self.on_frames) if on_frames else self.on_crops

    def is_in_suite(self, request: Request) -> bool:
        return request.settings.suite in self.suites and self.about.is_offered

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        """Return it with the request's settings, at this severity or else at its default one."""
        return self if severity is None else replace(self, severity=severity)

    def planned(self, request: Request) -> Sequence["BaseThreat"]:
        """Return what runs when this threat is asked for: itself, with any other severities, curve or control."""
        return [self.set_up(request)]

    def described(self, request: Request) -> Description:
        about = replace(
            self.about,
            name=self.name,
            kind=self.kind,
            family=self.about.family or self.name,
            default_severity=self.severity,
            revision=self.revision,
            sample_setting=self.sample.setting,
        )
        if not self.author:
            return about
        return replace(about, source=self.author.source, content=self.author.digest, code_digest=self.author.digest)

    def passes(self, size: tuple[int, int]) -> int:
        """Estimate the forward passes for an image that withstands it."""
        return 1

    def most_queries(self, size: tuple[int, int]) -> int:
        """Estimate the most that a model without gradients is asked about one image."""
        return self.passes(size)


@dataclass(frozen=True)
class Corruption(BaseThreat, ABC):
    """A change that does not look at the model. Accuracy under it is plain accuracy."""

    kind = "measured"
    sample = Sample("Corruptions", "corruption_images", 2**19, "size")
    on_frames: ClassVar[PartOfFrame] = "frame"

    @abstractmethod
    def apply(self, batch: Batch) -> Tensor:
        """Return the changed images, rounded to 8 bits."""

    def changed(self, batch: Batch) -> Batch:
        """Return the batch as it leaves it. One that moves the signs moves their boxes here."""
        return replace(batch, images=self.apply(batch))

    @property
    def steps(self) -> Sequence["Corruption"]:
        """The corruptions that it consists of, in their order."""
        return (self,)

    @property
    def lasts(self) -> bool:
        """Whether what is random in it stays on a sign or a lens through an approach."""
        return False

    @property
    def moves_signs(self) -> bool:
        """Whether it warps a frame, so that a detector's labelled boxes must go through the same warp."""
        return False

    def described(self, request: Request) -> Description:
        return replace(super().described(request), lasts=self.lasts)

    def draws(self, batch: Batch) -> Sequence[int]:
        """Return the number that seeds each image's randomness."""
        return batch.approach_ids if self.lasts and batch.approach_ids else batch.ids


@dataclass(frozen=True)
class Tools:
    """What an attack may use beside its trial."""

    scanner: Scanner = field(default_factory=Scanner)
    helper: Scorer | None = None  # a model to transfer examples from
    outputs: Sequence[int] = ()  # the model's, for each class of the data
    # Only for a search that a whole class shares:
    model: Model | None = None
    dataset: Dataset | None = None
    signs_of: Callable[[Sequence[int]], Sequence[Sign]] | None = None  # any of the dataset's, by their positions
    memo: dict[Hashable, Any] = field(default_factory=dict)  # kept from one threat to the next, on the same signs


@dataclass(frozen=True)
class Attack(BaseThreat, ABC):
    """A search for the change that does most harm within a budget. docs/extending.md has an example."""

    after: tuple["Attack", ...] = ()  # weaker attacks, whose successes it takes over
    goal: Goal = ANY_WRONG

    kind = "attack"
    sample = Sample("Adversarial noise", "linf_images", 2**18)
    needs_gradients: ClassVar[bool] = False
    can_aim: ClassVar[bool] = False  # whether its search steers by `trial.goal`
    uses_windows: ClassVar[bool] = True  # whether its search on a frame may begin on the part around the sign
    checks: ClassVar[tuple[Check, ...]] = ()  # beside the general ones

    @abstractmethod
    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        """Return whether each image's change, N×3×H×W in grey levels, is within the budget."""

    @abstractmethod
    def search(self, trial: Trial, tools: Tools) -> None:
        """Submit proposals to the trial."""

    def passes(self, size: tuple[int, int]) -> int:
        return 500

    def most_queries(self, size: tuple[int, int]) -> int:
        return self.passes(size) + QUERIES_BESIDE

    def described(self, request: Request) -> Description:
        about = super().described(request)
        return replace(about, revision=about.revision + windows.REVISION) if request.on_frames else about

    def aimed_at(self, goal: Goal) -> Self:
        return replace(self, goal=goal, after=tuple(weaker.aimed_at(goal) for weaker in self.after))


@dataclass(frozen=True)
class Certificate(BaseThreat, ABC):
    """A proof that no change within a budget alters the answer."""

    kind = "certificate"

    @abstractmethod
    def prove(self, trial: Trial) -> Sequence[bool]:
        """Return whether the proof holds for each of the trial's signs."""


def with_weaker_attacks(threat: BaseThreat) -> list[BaseThreat]:
    """Return all the attacks that it carries on from, the weakest first, and then the threat itself."""
    weaker = threat.after if isinstance(threat, Attack) else ()
    return [*(earlier for attack in weaker for earlier in with_weaker_attacks(attack)), threat]


def with_curve(main: Attack, points: Sequence[Attack]) -> list[Attack]:
    """Chain the budgets from small to large: what breaks an image within one does so within the next."""
    attacks = [main, *(point for point in points if point.severity != main.severity)]
    chain: list[Attack] = []
    for attack in sorted(attacks, key=lambda attack: attack.severity):
        chain.append(replace(attack, after=(*attack.after, *chain[-1:])))
    return sorted(chain, key=lambda attack: attack.name != main.name)


@contextmanager
def blaming(threat: BaseThreat) -> Iterator[None]:
    """Report a failure of a user's threat as bad input that names it."""
    try:
        yield
    except Exception as error:  # a user's code may raise anything
        if not threat.author or isinstance(error, InputError | ServerError | torch.OutOfMemoryError):
            raise
        raise InputError(f"The threat {threat.name} failed ({first_line(error)}).") from error
