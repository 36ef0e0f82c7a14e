"""Matches a model to the data, and chooses the signs that it may be tested on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.batch import joined
from robustsign.attacks.pixels import round_to_8_bits
from robustsign.attacks.sign import sharing_a_target
from robustsign.config.attack import AttackSettings
from robustsign.core import storage
from robustsign.core.errors import InputError, some
from robustsign.data.class_table import ClassTable
from robustsign.data.samples.repeats import Repeats
from robustsign.evaluation.planning import matching
from robustsign.evaluation.planning.held_out import held_out
from robustsign.evaluation.sources.pictures import Reader
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.models.model import Model
from robustsign.threats.corruptions import CLEAN

_IDENTIFYING_CROPS = 64
_IDENTIFYING_FRAMES = 4


@dataclass(frozen=True)
class Caveats:
    warnings: list[str]
    assumptions: list[str]  # that a pass rests on


@dataclass(frozen=True)
class Selection:
    """What decides the signs of a test, beside the model."""

    source: SignSource
    settings: AttackSettings
    class_table: ClassTable
    classes: Sequence[int]  # that are tested; none means all
    repeats: Repeats | None

    def class_names(self, rows: Sequence[int]) -> str:
        return some(self.class_table.rows[row].name for row in rows)

    def subject(self, model: Model, matched: matching.Match) -> tuple[Subject, Caveats]:
        caveats = Caveats(list(matched.notes), [])
        unseen = self._unseen(model, caveats)
        caveats.assumptions.extend([*matched.assumptions, *self.source.assumptions()])
        images = self._of_known_classes(model, matched, unseen, caveats)
        first = self.settings.first
        if first and first < len(images) and not (self.repeats and self.repeats.shuffled):
            caveats.assumptions.append(f"the first {first:,} files stand for all, though their order is not random")
        order = self.source.in_order(images, is_shuffled=not first)
        subject = Subject(model, matched.outputs, order)
        return _identified(self.source, subject), caveats

    def _unseen(self, model: Model, caveats: Caveats) -> np.ndarray:
        dataset = self.source.dataset
        approaches = self.source.approaches
        unseen = held_out(model.parts[-1], dataset)
        if unseen.note:
            caveats.warnings.append(unseen.note)
        may_have_trained = approaches and approaches.are_for_training and not model.is_ours
        if may_have_trained:
            caveats.warnings.append(
                f"These tracks are training images. If they trained {model.name}, its figures are too high."
            )
        if may_have_trained or not unseen.is_sure:
            caveats.assumptions.append("none of these images trained the model")
        if model.card.get("crop", dataset.crop) != dataset.crop:
            caveats.warnings.append(
                f"{model.name} was trained with --crop {'none' if dataset.crop else 'roi'}, and is tested otherwise."
            )
        return unseen.images

    def _of_known_classes(
        self, model: Model, matched: matching.Match, images: np.ndarray, caveats: Caveats
    ) -> np.ndarray:
        dataset = self.source.dataset
        unknown = matching.unknown_classes(model, dataset, matched, self._tested(images))
        if unknown:
            caveats.warnings.append(
                f"{model.name} has no output for {len(unknown)} classes of the data, which are left out: "
                f"{self.class_names(unknown)}."
            )
            caveats.assumptions.append(f"only the {model.outputs} classes that the model knows matter")
        images = images[matched.outputs[dataset.labels[images]] != matching.NO_OUTPUT]
        if not len(self._tested(images)):
            classes = self.class_names(self.classes) or "any class"
            raise InputError(f"{dataset.source} has no test image of {classes} for {model.name}.")
        return images

    def _tested(self, images: np.ndarray) -> np.ndarray:
        return images[np.isin(self.source.dataset.labels[images], self.classes)] if self.classes else images


def named_apart(models: Sequence[Model]) -> list[Model]:
    """Return the models with a number after each name that has come before."""
    given = [model.name for model in models]
    named = []
    for index, model in enumerate(models):
        earlier = given[:index].count(model.name)
        name = f"{model.name} ({earlier + 1})" if earlier else model.name
        named.append(replace(model, name=name, card=model.card | {"given_name": model.name}))
    return named


def _identified(source: SignSource, subject: Subject) -> Subject:
    """Code can depend on more than its files, and a server can change. So their scores identify them too."""
    if not (subject.model.is_code or subject.model.is_served):
        return replace(subject, identity=subject.model.digest)
    scores = scores_on_sample(source, subject)
    identity = storage.digest([subject.model.digest, storage.tensor_digest(scores)])
    return replace(subject, identity=identity, first_scores=scores)


@torch.no_grad()
def scores_on_sample(source: SignSource, subject: Subject) -> dict[str, Tensor]:
    """Return the bare model's scores on some real signs, clean and noisy. They are always the same signs."""
    model = subject.model.bare
    test = source.dataset.indices("test")
    count = _IDENTIFYING_FRAMES if source.on_frames else _IDENTIFYING_CROPS
    chosen = test[:: ceil(len(test) / count)]
    scores = {}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for images in np.array_split(chosen, min(8, len(chosen))):
            signs = source.load(subject, images.tolist()).signs(CLEAN, Reader(model, subject.outputs))
            for group in sharing_a_target(signs):
                clean = joined([sign.batch for sign in group])
                noise = torch.randn(clean.images.shape).to(model.device)
                views = clean.images, round_to_8_bits(clean.images + 0.1 * noise)
                scores[str(clean.ids[0])] = torch.cat([group[0].target.judge(view) for view in views])
    return scores
