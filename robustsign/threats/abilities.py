"""What only some threats can do. A threat has an ability by defining its methods."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from torch import Tensor

from robustsign.attacks.approaches.trial import ApproachTrial
from robustsign.attacks.batch import Batch
from robustsign.attacks.outcome import Outcome
from robustsign.attacks.sign import Sign
from robustsign.attacks.target import Scorer
from robustsign.config.attack import AttackSettings
from robustsign.data.dataset import Dataset
from robustsign.models.model import Model
from robustsign.threats.request import Request
from robustsign.threats.threat import BaseThreat, Tools

T = TypeVar("T", bound=BaseThreat)


@runtime_checkable
class HasRemarks(Protocol):
    """Once it is set up for a model, it has sentences for the report."""

    def notes(self, request: Request) -> list[str]:
        """Say what was chosen by the model's size."""

    def warnings(self, request: Request) -> list[str]:
        """Say why it may be too weak to matter there."""


@runtime_checkable
class LeavesPhotosOut(Protocol):
    def usable(self, dataset: Dataset, images: np.ndarray) -> np.ndarray:
        """Return a mask of the images of a sample that it can be tried on. The others are counted as left out."""


@runtime_checkable
class ScalesWithSign(Protocol):
    def for_sign(self, sign: Sign) -> Self:
        """Return it with its lengths in the pixels of this sign's frame."""


def sized_for(sign: Sign, threat: T) -> T:
    """Return the threat as it acts on this sign. For a crop it was set up in pixels already."""
    if sign.is_in_frame and isinstance(threat, ScalesWithSign):
        return threat.for_sign(sign)
    return threat


@runtime_checkable
class HeldInPlace(Protocol):
    """It makes one change that stays on a sign through an approach."""

    @property
    def rule(self) -> str:
        """The name of the decision rule that it attacks."""

    def search_approach(self, approach: ApproachTrial, tools: Tools) -> None:
        """Submit proposals for all the frames at once. This takes the place of `search`."""


@runtime_checkable
class NeedsDefence(Protocol):
    def defended(self, model: Model, settings: AttackSettings) -> Model:
        """Return the model that is tested in place of the given one."""


@runtime_checkable
class HasTrainingViews(Protocol):
    def training_views(self, model: Scorer, batch: Batch) -> Tensor:
        """Return a harmful view of each image for `harden`, in a few passes of a model that gives logits.

        Draw from torch's generator.
        """


@runtime_checkable
class SeeksConfidentErrors(Protocol):
    def likeliest_errors(self, judge: Scorer, batch: Batch, examples: Tensor, outcomes: Sequence[Outcome]) -> Tensor:
        """Return, for broken images, the highest score of a wrong answer that is found within the budget."""


@runtime_checkable
class HasFurtherLimits(Protocol):
    def with_limits(self, settings: Mapping[str, Any]) -> Self:
        """Return it with the limits that it has beside its severity, from a run's stored attack settings."""


class Print(NamedTuple):
    """One sticker that a user can print."""

    label: int
    row: dict[str, Any]  # of its table
    files: dict[str, bytes]  # PNG files, by the column that names them


@runtime_checkable
class Printable(Protocol):
    @property
    def table(self) -> str:
        """The part of the evidence that its prints join."""

    def prints(
        self, dataset: Dataset, images: Sequence[int], outcomes: Mapping[str, Sequence[Outcome]]
    ) -> Iterator[Print]:
        """Yield its stickers. `outcomes` has its own and its control's, by their names."""
