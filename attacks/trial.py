"""The referee between a threat and a model. Threats propose images, and only a trial grades them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import Budget, OverBudgetError, is_within
from robustsign.attacks.goals import ANY_WRONG, Goal
from robustsign.attacks.outcome import Details, Outcome
from robustsign.attacks.pixels import round_to_8_bits, to_bytes, to_floats
from robustsign.attacks.randomness import Generators, generators
from robustsign.attacks.target import Target, decide


@dataclass(frozen=True)
class Graded:
    """Proposals that a trial has rounded, held to the budget and shown to the model."""

    rows: Tensor
    images: Tensor
    answers: Tensor


class Trial:
    """One threat against one model on some signs. A sign stands until the model's answer meets the goal.

    All that a search can read is a copy, so that proposals are held to images that stay clean.
    """

    def __init__(
        self,
        target: Target,
        batch: Batch,
        budget: Budget,
        goal: Goal = ANY_WRONG,
        clean_scores: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        """`clean_scores` are those of two passes of the clean images, where an earlier trial has made them."""
        self._target = target
        self._clean = batch
        self._budget = budget
        self._goal = goal
        self._untried: Tensor | None = None
        self.batch = _copy_of(batch)
        with torch.no_grad():
            scores, again = clean_scores or (target.judge(batch.images), target.judge(batch.images))
        self._clean_scores = scores
        self.random = not torch.allclose(scores, again, 1e-4, 1e-6, equal_nan=True)
        self.classes = scores.shape[1]
        answers = decide(scores)
        self._standing = ~goal.is_met(answers, batch.labels)
        self._outcomes = list(map(Outcome, self._standing.tolist(), answers.tolist()))
        if self.random:
            self.note(self.survivors(), random_outputs=True)

    @staticmethod
    def without_attacker(
        answers: Sequence[int], labels: Sequence[int], near_ties: Sequence[bool], legible: Sequence[bool]
    ) -> list[Outcome]:
        """Grade the answers on clean or corrupted pictures."""
        return [
            Outcome(answer == label, answer, {"near_tie": True} if is_near_tie else {}, legible=bool(is_legible))
            for answer, label, is_near_tie, is_legible in zip(answers, labels, near_ties, legible, strict=True)
        ]

    @property
    def target(self) -> Target:
        """The model that a search steers by."""
        return self._target

    @property
    def budget(self) -> Budget:
        return self._budget

    @property
    def goal(self) -> Goal:
        return self._goal

    @property
    def standing(self) -> Tensor:
        return self._standing.clone()

    @property
    def outcomes(self) -> list[Outcome]:
        return deepcopy(self._outcomes)

    def stands(self, row: int) -> bool:
        """Return whether one sign stands, without waiting for a GPU."""
        return self._outcomes[row].correct

    def details(self, row: int) -> Details:
        return deepcopy(self._outcomes[row].details)

    def survivors(self, among: Tensor | bool = True) -> Tensor:
        """Return the rows that are left to attack, of those that the mask `among` picks."""
        return (self._standing & self._goal.is_possible(self._clean.labels) & among).nonzero()[:, 0]

    def margin(self, scores: Tensor, rows: Tensor) -> Tensor:
        """Return how far each of these rows' scores are from meeting the goal."""
        return self._goal.margin(scores, self._clean.labels[rows])

    def scores(self, images: Tensor, parameters: Tensor) -> Tensor:
        """Return the scores that a search steers by, for the images that these parameters made."""
        return (self.target.traceable or self.target.judge)(images)

    def generators(self, rows: Tensor, purpose: str) -> Generators:
        """Return one random generator for each row, seeded by the run, the purpose and the image."""
        return generators(self._clean.seed, purpose, [self._clean.ids[row] for row in rows.tolist()])

    def note(self, rows: Tensor | Sequence[int], **details: Unpack[Details]) -> None:
        """Record details in these rows' outcomes, for the validity checks and the report."""
        for row in rows.tolist() if isinstance(rows, Tensor) else rows:
            self._outcomes[row].details.update(details)

    def noted(self, detail: str) -> Tensor:
        """Return a mask of the rows for which this detail was noted as true."""
        return self._standing.new_tensor([bool(outcome.details.get(detail)) for outcome in self._outcomes])

    def inherit(self, earlier: Sequence[Outcome]) -> None:
        """Carry on from a weaker attack whose budget lies within this one. It may have had another goal."""
        labels = self._clean.labels
        is_met = self._goal.is_met(labels.new_tensor([outcome.predicted for outcome in earlier]), labels).tolist()
        for row, outcome in enumerate(earlier):
            if self.stands(row) and is_met[row] and not outcome.correct:
                self._standing[row] = False
                self._outcomes[row] = replace(outcome, details={**outcome.details, "inherited": True})
            elif "closest" in outcome.details:
                self.note([row], closest=outcome.details["closest"])

    def run(self, search: Callable[["Trial"], None], follows_weaker_attack: bool = False) -> None:
        """Let an attack search. A sign in a frame may need that twice: see `TrialInFrame`."""
        search(self)

    def enter_window(self) -> bool:
        """Narrow `target` to the sign's part of its picture, and return whether there is one. A crop has none."""
        return False

    @contextmanager
    def noting_untried(self) -> Iterator[None]:
        """Note the signs that are left standing without any change having been proposed within the block."""
        self._untried = torch.ones_like(self._standing)
        yield
        self.note(self.survivors(self._untried), untried=True)
        self._untried = None

    @torch.no_grad()
    def submit(self, rows: Tensor, proposals: Tensor, attack: str, **details: Any) -> None:
        """Judge one proposal per row; a row may repeat. A detail given as a tensor is per proposal."""
        if not len(rows):
            return
        if self._untried is not None:
            is_changed = (round_to_8_bits(proposals) != self._clean.images[rows]).flatten(1).any(1)
            self._untried[rows[is_changed]] = False
        self._keep_successes(rows, proposals, attack, details)

    @torch.no_grad()
    def grade(self, rows: Tensor, proposals: Tensor, attack: str, parameters: Tensor | None = None) -> Graded:
        """Ask the model about one proposal per row, and record nothing. Raise if one is over the budget."""
        proposals = round_to_8_bits(proposals.nan_to_num())
        if not is_within(self._budget, proposals, self._clean.take(rows), parameters):
            raise OverBudgetError(f"the attack {attack} exceeded its budget, {self._budget}")
        return Graded(rows, proposals, decide(self._judged(proposals, parameters)))

    def record(self, graded: Graded, attack: str, details: Mapping[str, Any]) -> None:
        """Make graded proposals the outcomes of their rows, whether they met the goal or not.

        The first proposal of each row counts. A detail given as a tensor is per proposal.
        """
        stands = ~self._goal.is_met(graded.answers, self._clean.labels[graded.rows])
        self._standing.index_copy_(0, graded.rows, stands)
        # Each tensor is read once, as every read makes a GPU wait.
        rows, answers, are_correct = torch.stack([graded.rows, graded.answers, stands]).tolist()
        columns = {key: _for_each(value, len(rows)) for key, value in details.items()}
        examples = to_bytes(graded.images)
        for row in set(rows):
            first = rows.index(row)
            noted = {**self._outcomes[row].details, "attack": attack} | {key: columns[key][first] for key in columns}
            is_correct = bool(are_correct[first])
            self._outcomes[row] = Outcome(is_correct, answers[first], cast(Details, noted), examples[first].copy())

    def keep_only_proven(self, are_proven: Sequence[bool]) -> None:
        """Count every sign without a proof as fallen."""
        self._standing &= self._standing.new_tensor(are_proven)
        self._outcomes = [
            replace(outcome, correct=outcome.correct and is_proven)
            for outcome, is_proven in zip(self._outcomes, are_proven, strict=True)
        ]

    def rate_legibility(self, are_legible: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Once the search is over, note whether each outcome's image can be read, given the clean one."""
        images = self._clean.images.clone()
        examples = {row: one.example for row, one in enumerate(self._outcomes) if one.example is not None}
        if examples:
            images[list(examples)] = to_floats(np.stack(list(examples.values())), images.device)
        legible = are_legible(self._clean.images, images).tolist()
        self._outcomes = [replace(one, legible=rating) for one, rating in zip(self._outcomes, legible, strict=True)]

    def _judged(self, proposals: Tensor, parameters: Tensor | None) -> Tensor:
        return self._target.judge(proposals)

    def _keep_successes(self, rows: Tensor, proposals: Tensor, attack: str, details: Mapping[str, Any]) -> None:
        graded = self.grade(rows, proposals, attack, details.get("parameters"))
        is_success = self._standing[rows] & self._goal.is_met(graded.answers, self._clean.labels[rows])
        successes = is_success.nonzero()[:, 0]
        if len(successes):
            successful = Graded(rows[successes], graded.images[successes], graded.answers[successes])
            self.record(successful, attack, details_of(successes, details))


def details_of(proposals: Tensor, details: Mapping[str, Any]) -> dict[str, Any]:
    """Return the details of some of the proposals that were submitted together."""
    return {key: value[proposals] if isinstance(value, Tensor) else value for key, value in details.items()}


def _for_each(detail: Any, proposals: int) -> list[Any]:
    return detail.tolist() if isinstance(detail, Tensor) else [detail] * proposals


def _copy_of(batch: Batch) -> Batch:
    tensors: dict[str, Any] = {name: value.clone() for name, value in vars(batch).items() if isinstance(value, Tensor)}
    return replace(batch, **tensors, ids=list(batch.ids))
