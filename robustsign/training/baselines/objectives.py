"""The losses of the plain CNN, FSR and the two kinds of KEMLP."""

from collections.abc import Callable
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.attacks.target import Scorer
from robustsign.classifiers.fsr import Fsr
from robustsign.classifiers.kemlp import Kemlp
from robustsign.config.training import BaselineSettings, KemlpSettings, RobustTrainingSettings
from robustsign.data.samples.training_set import TrainingSet
from robustsign.models.exposure import NOISE, RECROPS, STICKERS
from robustsign.training import disturbed_views
from robustsign.training.baselines.rules import rules_for
from robustsign.training.loop import Objective, Review, accuracy_has_levelled_off
from robustsign.training.muon import Muon, groups_for_muon
from robustsign.training.perturbations import recropped, with_linf_noise, with_sticker

_REVIEWED_IMAGES = 400
_SOLVED_REVIEWS = 3
_SOLVED_ACCURACY = 0.995


class Plain(Objective):
    """Cross-entropy on class labels. A subclass overrides `perturb` to train on an attack."""

    supervision = "class labels"

    def __init__(self, network: nn.Module, data: TrainingSet, settings: BaselineSettings) -> None:
        super().__init__()
        self.network = network
        self.data = data
        self.settings = settings
        if not data.dataset.in_studio:
            self.trained_views = {**self.trained_views, **RECROPS}

    @staticmethod
    def architecture(data: TrainingSet, settings: Any) -> dict[str, Any]:
        return {"name": "cnn", "width": settings.width, "normalised": settings.normalise}

    def perturb(self, images: Tensor, labels: Tensor) -> Tensor:
        return images

    def partly(self, attack: Callable[[Tensor, Tensor], Tensor], images: Tensor, labels: Tensor) -> Tensor:
        """The batch under an attack, but for its `clean_share`."""
        clean = int(self.settings.clean_share * len(images))
        return torch.cat([images[:clean], attack(images[clean:], labels[clean:])]) if clean else attack(images, labels)

    def batch_loss(self, rows: Tensor, clean: Tensor, perturbed: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.network(perturbed), labels)

    def loss(self, done: float) -> Tensor:
        rows = self.data.train.random_rows(self.settings.batch_size)
        clean = self.data.train.images(rows)
        labels = self.data.train.labels[rows]
        if not self.data.dataset.in_studio:  # a fixed camera always crops alike
            clean = recropped(clean)
        perturbed = clean
        # Adversarial training fine-tunes a model that has first learnt the clean task.
        if done >= min(0.25, self.settings.clean_steps / self.settings.steps):
            perturbed = self.eval().partly(self.perturb, clean, labels)
            self.train()
        return self.batch_loss(rows, clean, perturbed, labels)

    @torch.no_grad()
    def review(self) -> Review:
        """Validation accuracy of the trained network, under the attack that it trains on."""
        val = self.data.val
        sample = torch.randperm(len(val), generator=torch.Generator().manual_seed(0))[:_REVIEWED_IMAGES]
        correct = torch.cat([self.is_right(val.images(rows), val.labels[rows]) for rows in sample.split(50)])
        return {"validation": correct.float().mean().item()}

    def is_right(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.network(self.perturb(images, labels)).argmax(1) == labels

    def is_solved(self, history: list[Review]) -> bool:
        # Real photos are never done: a small validation split is easily perfect by luck.
        recent = [review["validation"] >= _SOLVED_ACCURACY for review in history[-_SOLVED_REVIEWS:]]
        return self.settings.until_converged and self.data.dataset.in_studio and sum(recent) == _SOLVED_REVIEWS

    def has_levelled_off(self, first_half: list[Review], second_half: list[Review]) -> bool:
        return accuracy_has_levelled_off(first_half, second_half)

    def optimiser(self, learning_rate: float) -> torch.optim.Optimizer:
        if self.settings.optimiser == "sgd":
            return torch.optim.SGD(self.parameters(), learning_rate, 0.9, weight_decay=5e-4)
        if self.settings.optimiser == "muon":
            return Muon(groups_for_muon(self.parameters()), learning_rate, weight_decay=0.05)
        return torch.optim.AdamW(self.parameters(), learning_rate, (0.9, 0.99), weight_decay=0.05, fused=True)


class Hardened(Plain):
    """The recipe of filter-vae-hardened, without latents."""

    hardened = True
    settings: RobustTrainingSettings

    def __init__(self, network: nn.Module, data: TrainingSet, settings: RobustTrainingSettings) -> None:
        super().__init__(network, data, settings)
        self.supervision = disturbed_views.supervision(settings)
        self.trained_views = disturbed_views.trained_views(settings)

    @staticmethod
    def architecture(data: TrainingSet, settings: Any) -> dict[str, Any]:
        return Plain.architecture(data, settings) | {"network": settings.network}

    def loss(self, done: float) -> Tensor:
        rows = self.data.train.random_rows(self.settings.batch_size)
        labels = self.data.train.labels[rows]
        views = disturbed_views.disturbed(
            self.network.eval(), self.data.train.images(rows), labels, self.settings, done
        )
        return functional.cross_entropy(self.network.train()(views), labels)

    def review(self) -> Review:
        """Add the accuracy under a quick attack, which shows a training whose own attack has stopped working."""
        val = self.data.val
        right = [
            self.network(with_linf_noise(self.network, val.images(rows), val.labels[rows], 8)).argmax(1)
            == val.labels[rows]
            for rows in val.survey()[:: ceil(len(val.survey()) / _REVIEWED_IMAGES)].split(50)
        ]
        return super().review() | {"validation under noise": torch.cat(right).float().mean().item()}


class FsrTraining(Plain):
    supervision = "class labels, on PGD examples"
    trained_views = NOISE
    network: Fsr

    @staticmethod
    def architecture(data: TrainingSet, settings: Any) -> dict[str, Any]:
        return Plain.architecture(data, settings) | {"name": "fsr"}

    def perturb(self, images: Tensor, labels: Tensor) -> Tensor:
        return with_linf_noise(self.network, images, labels, self.settings.attack_steps)

    def batch_loss(self, rows: Tensor, clean: Tensor, perturbed: Tensor, labels: Tensor) -> Tensor:
        return self.network.loss(perturbed, labels)


class KemlpAdvTrain(Plain):
    supervision = "class labels and rules, on PGD examples"
    trained_views = NOISE
    network: Kemlp
    settings: KemlpSettings

    def __init__(self, network: nn.Module, data: TrainingSet, settings: BaselineSettings) -> None:
        super().__init__(network, data, settings)
        self.masks = None
        if data.dataset.masks is not None:
            self.masks = torch.from_numpy(data.dataset.regions(data.train.indices, (data.side,) * 2)).to(data.device)

    @staticmethod
    def architecture(data: TrainingSet, settings: Any) -> dict[str, Any]:
        rules = [vars(rule) for rule in rules_for(data.dataset, settings.rules)]
        spec = Plain.architecture(data, settings) | {"name": "kemlp", "rules": rules}
        spec["segmented"] = data.dataset.masks is not None
        return spec | {"original_layers": True} if settings.original_layers else spec

    def attack(self, model: Scorer, images: Tensor, labels: Tensor) -> Tensor:
        return with_linf_noise(model, images, labels, self.settings.attack_steps)

    def perturb(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.attack(self.network.main, images, labels)

    def for_sensors(self, images: Tensor, labels: Tensor) -> Tensor:
        """What the auxiliary sensors learn from and are judged on: clean images, or an attack on the rules."""
        if not self.settings.robust_sensors:
            return images
        was_training = self.training
        attacked = self.eval().attack(self.network.soft_rules, images, labels)
        self.train(was_training)
        return attacked

    def batch_loss(self, rows: Tensor, clean: Tensor, perturbed: Tensor, labels: Tensor) -> Tensor:
        present = self.network.concerns.T[labels] > 0
        masks = None if self.masks is None else self.masks[rows]
        # The sensors too start on the clean task.
        sensed = clean if perturbed is clean else self.partly(self.for_sensors, clean, labels)
        main_loss = functional.cross_entropy(self.network.main(perturbed), labels)
        return main_loss + self.network.sensors.loss(sensed, present, masks)

    def is_right(self, images: Tensor, labels: Tensor) -> Tensor:
        """Whether the main network is right under attack, and every auxiliary sensor is right too."""
        if not self.data.dataset.in_studio:  # there some sensor nearly always errs, which would hide all progress
            return super().is_right(images, labels)
        fired = self.network.sensors(self.for_sensors(images, labels)) > 0
        sensors_right = (fired == (self.network.concerns.T[labels] > 0)).all(1)
        return sensors_right & (self.network.main(self.perturb(images, labels)).argmax(1) == labels)

    def finish(self) -> None:
        val = self.data.val
        with torch.no_grad():
            sensed = (self.for_sensors(val.images(rows), val.labels[rows]) for rows in val.survey().split(128))
            fired = torch.cat([self.network.sensors(images) > 0 for images in sensed])
        main = val.surveyed(self.network.main).argmax(1)
        self.network.fit_weights(main, fired.float(), val.labels[val.survey()], self.settings.distrust)


class KemlpDoa(KemlpAdvTrain):
    supervision = "class labels and rules, on sticker examples"
    trained_views = STICKERS

    def attack(self, model: Scorer, images: Tensor, labels: Tensor) -> Tensor:
        settings = self.settings
        return with_sticker(
            model, images, labels, settings.attack_steps, settings.sticker_candidates, settings.sticker_side
        )


# Each baseline, with the section of the settings that it reads.
BASELINES: dict[str, tuple[type[Plain], str]] = {
    "cnn": (Plain, "cnn"),
    "kemlp-advtrain": (KemlpAdvTrain, "kemlp"),
    "kemlp-doa": (KemlpDoa, "kemlp"),
    "fsr": (FsrTraining, "fsr"),
    "cnn-hardened": (Hardened, "hardening"),
}
USUAL_BASELINES = ("cnn", "kemlp-advtrain", "kemlp-doa", "fsr")  # what `all` and `run` train
