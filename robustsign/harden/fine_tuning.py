"""Trains a user's model further, on the views that threats supply."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.attacks.batch import Batch
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.target import Scorer, as_logits
from robustsign.config.harden import HardenSettings
from robustsign.data.dataset import Dataset
from robustsign.data.samples.training_set import MOST_HELD_BYTES
from robustsign.harden.keeping import Keeper, Marks
from robustsign.harden.tunable_onnx import TunableOnnx
from robustsign.models.model import Model
from robustsign.training.loop import Objective, Review
from robustsign.training.muon import Muon
from robustsign.training.photo_views import in_other_light, rephotographed

_CLEAN_IMAGES = 2048  # of the validation split, in a review
_DISTURBED_IMAGES = 512
_SHARE_OF_THE_LOSS = 0.5  # that the validation images may show, as other photos may show more
_TEMPERATURE = 2
_FORGIVENESS = 0.6  # q of the generalised cross-entropy; towards 0 it becomes the plain one
_SMALLEST_SCALE = 0.01  # so that weights near zero can move too


@dataclass(frozen=True)
class Disturbance:
    views: Callable[[Scorer, Batch], Tensor]
    follows_recrop: bool  # false where it needs to know where the sign is, or moves the sign itself


class Examples:
    """Images of one split, as the model is served them, with its outputs as their labels."""

    def __init__(self, dataset: Dataset, indices: np.ndarray, outputs: np.ndarray, model: Model, regions: bool) -> None:
        self.dataset = dataset
        self.indices = indices
        self.model = model
        self.has_regions = regions
        self.labels = torch.from_numpy(outputs[dataset.labels[indices]])
        height, width = model.size
        self._held = self._read(indices) if 4 * height * width * len(indices) <= MOST_HELD_BYTES else None

    def __len__(self) -> int:
        return len(self.indices)

    def batch(self, rows: Tensor) -> Batch:
        ids = self.indices[rows.numpy()]
        device = self.model.device
        pixels, *regions = [array[rows.numpy()] for array in self._held] if self._held else self._read(ids)
        on_sign = torch.from_numpy(regions[0]).to(device) if regions else None
        seed = int(torch.randint(2**31, ()))
        return Batch(to_floats(pixels, device), self.labels[rows].to(device), ids.tolist(), seed, on_sign)

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        view = indices, self.model.size, self.model.framing
        arrays = [self.dataset.pixels(*view)]
        if self.has_regions:
            arrays.append(self.dataset.regions(*view, required=False))
        return arrays


class FineTuning(Objective):
    """Trains on batches of which a share is clean, and the rest is divided evenly among the disturbances.

    The clean images are varied, and held to the scores of the `teacher`, the model as it was. These carry what it
    learnt from photos that this training lacks.
    """

    def __init__(
        self,
        network: TunableOnnx,
        teacher: Scorer,
        disturbances: Mapping[str, Disturbance],
        training: Examples,
        validation: Examples,
        settings: HardenSettings,
    ) -> None:
        super().__init__()
        self.network = network
        self.teacher = teacher
        self.disturbances = disturbances
        self.settings = settings
        self.examples = training
        self.validation = validation
        self.weights = nn.ParameterList(network.weights.values())
        self.keeper = Keeper(self.weights)
        self.keeper.least_clean.fill_(self._clean_accuracy() - _SHARE_OF_THE_LOSS * settings.most_clean_loss)

    def logits(self, images: Tensor) -> Tensor:
        return as_logits(self.network.logits(images.contiguous(memory_format=torch.channels_last)))

    def loss(self, done: float) -> Tensor:
        size = self.settings.batch_size
        kinds = len(self.disturbances)
        each = ceil(size * (1 - self.settings.clean_share) / kinds)
        views = []
        labels = []
        for disturbance in self.disturbances.values():
            batch = self._partly_varied(self._drawn(each), disturbance)
            views.append(self._disturbed(disturbance, batch))
            labels.append(batch.labels)
        clean = self._drawn(max(1, size - each * kinds))
        varied = rephotographed(clean.images)
        of_views, of_varied = self.logits(torch.cat([*views, varied])).split([each * kinds, len(varied)])
        under_threats = _bounded(functional.cross_entropy(of_views, torch.cat(labels), reduction="none"))
        return torch.cat([under_threats, self._as_taught(of_varied, varied, clean.labels)]).mean()

    def _as_taught(self, logits: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        """Return each image's distance from the teacher's scores where those are right, and else from its label."""
        with torch.no_grad():
            taught = as_logits(self.teacher(images))
        ours, theirs = ((scores / _TEMPERATURE).log_softmax(1) for scores in (logits, taught))
        distance = _TEMPERATURE**2 * functional.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
        return distance.where(taught.argmax(1) == labels, functional.cross_entropy(logits, labels, reduction="none"))

    def review(self) -> Review:
        marks = self._marks()
        self.keeper.consider(marks)
        return {f"validation {name}": mark for name, mark in ({"clean": marks.clean} | {**marks.under_threats}).items()}

    def finish(self) -> None:
        self.keeper.settle(self._clean_accuracy, self._marks)

    @torch.no_grad()
    def _clean_accuracy(self) -> float:
        """It includes a varied copy of each image, as the model may know the images themselves by heart."""
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            right = [
                self.logits(images).argmax(1) == batch.labels
                for batch in self._reviewed(_CLEAN_IMAGES)
                for images in (batch.images, rephotographed(batch.images))
            ]
        return torch.cat(right).float().mean().item()

    @torch.no_grad()
    def _marks(self) -> Marks:
        """The threats are those of the training, which are weaker than the attacks of the test."""
        under_threats = {}
        for name, disturbance in self.disturbances.items():
            batches = self._reviewed(_DISTURBED_IMAGES)
            right = [self.logits(self._disturbed(disturbance, one)).argmax(1) == one.labels for one in batches]
            under_threats[name] = torch.cat(right).float().mean().item()
        return Marks(self._clean_accuracy(), under_threats)

    def _reviewed(self, count: int) -> Iterator[Batch]:
        sample = torch.randperm(len(self.validation), generator=torch.Generator().manual_seed(0))[:count]
        return map(self.validation.batch, sample.split(self.settings.batch_size))

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        """Make the optimiser.

        Steps are relative to each tensor's size, which folded batch norms spread widely, and shrink with depth.
        """
        scales = [max(weight.square().mean().sqrt().item(), _SMALLEST_SCALE) for weight in self.keeper.original]
        groups = [
            {"params": [weight], "lr": learning_rate * scale / self.network.depth, "is_orthogonal": _is_matrix(weight)}
            for weight, scale in zip(self.weights, scales, strict=True)
        ]
        return Muon(groups, learning_rate)

    def _drawn(self, count: int) -> Batch:
        return self.examples.batch(torch.randint(len(self.examples), (count,)))

    def _partly_varied(self, batch: Batch, disturbance: Disturbance) -> Batch:
        """Vary some photos before they meet the threat, as the model would else learn a few thousand by heart."""
        varied = (rephotographed if disturbance.follows_recrop else in_other_light)(batch.images)
        chosen = torch.rand(len(varied), 1, 1, 1, device=varied.device) < self.settings.recrop_share
        return replace(batch, images=varied.where(chosen, batch.images))

    def _disturbed(self, disturbance: Disturbance, batch: Batch) -> Tensor:
        shown = replace(batch, regions=None) if disturbance.follows_recrop else batch
        return disturbance.views(self.logits, shown).detach()


def _bounded(cross_entropy: Tensor) -> Tensor:
    """Return Zhang and Sabuncu's generalised cross-entropy.

    Views that no model could read then cost the others little.
    """
    return (1 - torch.exp(-_FORGIVENESS * cross_entropy)) / _FORGIVENESS


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and 1 < len(weight) < weight.numel()
