"""Sets up the hardening of a model: its threats, its images and its file. Bad input fails before any long work."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
from torch.utils.flop_counter import FlopCounterMode

from robustsign.config.settings import Settings
from robustsign.config.training import Schedule
from robustsign.core import storage
from robustsign.core.devices import seed_torch
from robustsign.core.errors import InputError, ModelError
from robustsign.core.run import Run
from robustsign.core.text import name_key
from robustsign.data.dataset import Dataset
from robustsign.data.labels import split_named
from robustsign.data.samples import seen
from robustsign.data.samples.sampling import is_cut_by_looks, training_splits
from robustsign.evaluation.planning import matching
from robustsign.evaluation.planning.held_out import cuts_by_looks, held_out
from robustsign.harden.fine_tuning import Examples, FineTuning
from robustsign.harden.recipe import HARDENED, ORIGINAL, RECIPE_KEY, graph_digest, stored_training, threat_recipe
from robustsign.harden.tunable_onnx import TunableOnnx
from robustsign.harden.views import disturbance_of
from robustsign.models.card import Card
from robustsign.models.export import as_graph, facts_of, write_checked
from robustsign.models.exposure import OTHER_LIGHT, RECROPS, Exposure, exposure_of
from robustsign.models.formats.adapters import probe_images
from robustsign.models.model import Classifier
from robustsign.threats.catalogue import Catalogue
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.description import Description
from robustsign.threats.request import Request
from robustsign.threats.threat import BaseThreat
from robustsign.training.loop import train

log = logging.getLogger(__name__)
_FEWEST_AND_MOST_STEPS = (2000, 10_000)
_OPERATIONS = 10**11  # of one image's forward passes, over all the steps
_MOST_REVIEWS = 8
_FEWEST_STEPS_BETWEEN_REVIEWS = 100
_OTHER_NAMES = dict.fromkeys(("patchcleanser", "masks"), "sticker_certified")


def threats_to_train_on(names: Sequence[str], catalogue: Catalogue) -> list[BaseThreat]:
    if not names:
        raise InputError("Name the threats to train on, as in --against linf_worst, shadow,geometry or patchcleanser.")
    if combination := next((name for name in names if "+" in name), None):
        raise InputError(f"harden does not train on a combination such as {combination}. Name its parts, with commas.")
    threats = list(dict.fromkeys(catalogue.named(_OTHER_NAMES.get(name_key(name), name)) for name in names))
    for threat in threats:
        if threat.about.in_benchmark:
            raise InputError(
                f"{threat.name} is one of the 15 test corruptions, which stand for conditions that a model has never "
                "met, so harden does not train on them."
            )
        if threat == CLEAN:
            raise InputError("clean is no threat. Every batch has clean images, as many as --clean-share says.")
        if threat.sample.batch == "class":
            raise InputError(
                f"{threat.name} searches a whole class at once, which training cannot. Train against sticker_optimized."
            )
    return threats


class Hardening:
    """Its work is kept in `folder`, which is named after all that the trained weights depend on."""

    def __init__(
        self, model: Classifier, dataset: Dataset, threats: Sequence[BaseThreat], settings: Settings, run: Run
    ) -> None:
        if model.defence:
            raise InputError(
                f"{model.name} is wrapped. Give --model the bare model, and train it with --against patchcleanser."
            )
        self.model = model
        self.dataset = dataset
        self.settings = settings
        graph, self.judge = as_graph(model)
        request = Request(settings.attack, model, dataset)
        self.threats = [threat.set_up(request) for threat in threats]
        self.descriptions = [threat.described(request) for threat in self.threats]
        self.outputs = matching.match(model, dataset).outputs
        self.cuts_by_looks = cuts_by_looks(model, dataset) and is_cut_by_looks(dataset)
        self.training, self.validation = self._images_to_learn_from()
        self.recipe = {
            "model": graph_digest(graph),
            "preprocessing": facts_of(model)["preprocessing"],
            "data": dataset.digest,
            "outputs": self.outputs.tolist(),
            "threats": [threat_recipe(about, settings.attack) for about in self.descriptions],
            "seed": settings.seed,
            **settings.harden.model_dump(exclude={"against"}),
        }
        self.facts = self._facts()
        trainings = run.folder / "hardened"
        self.folder = stored_training(trainings, self.recipe) or trainings / storage.digest(self.facts)[:12]
        self.file = self.folder / HARDENED
        self.network = self._trainable(graph)

    def test_data(self) -> Dataset:
        """Return the dataset with only those test images that the hardened model may be tested on."""
        splits = np.where(self.dataset.splits == "test", "train", self.dataset.splits)
        unseen = held_out(replace(self.model, card=self.model.card | cast(Card, self.facts)), self.dataset).images
        splits[unseen] = "test"
        if used := len(self.dataset.indices("test")) - len(unseen):
            note = f"{used} images are left out of both tests, as they serve the training or show a sign that does."
            return replace(self.dataset, splits=splits, has_splits=True, notes=[*self.dataset.notes, note])
        return self.dataset

    @property
    def may_test_on_trained_signs(self) -> bool:
        """Whether only their looks kept the frames of one sign from lying on both sides of the cut."""
        is_declared = self.dataset.has_splits or self.settings.attack.frames_per_sign == 1
        return not is_declared and is_cut_by_looks(self.dataset)

    def train(self) -> None:
        """Write `file`, unless it is there. A training that was killed carries on from its checkpoint."""
        if self.file.exists():
            log.info("%s was trained with these settings before.", self.model.name)
            return
        settings = self.settings.harden
        checkpoint = self.folder / "checkpoint.safetensors"
        disturbances = {threat.name: disturbance_of(threat) for threat in self.threats}
        regions = any(threat.inputs.regions != "none" for threat in self.threats)
        training, validation = (
            Examples(self.dataset, images, self.outputs, self.model, regions)
            for images in (self.training, self.validation)
        )
        log.info("Training on %d images, and watching %d others.", len(training), len(validation))
        steps = settings.steps or self._usual_steps()
        schedule = Schedule(
            **settings.model_dump(include={"batch_size", "learning_rate"}),
            steps=steps,
            review_interval=max(_FEWEST_STEPS_BETWEEN_REVIEWS, steps // _MOST_REVIEWS),
        )
        teacher = self._opened(self.folder / ORIGINAL).logits
        objective = FineTuning(self.network, teacher, disturbances, training, validation, settings)
        train(self.model.name, objective, schedule, self.settings.seed, checkpoint)
        seed_torch(self.settings.seed, "finish")
        objective.finish()
        write_checked(self.network.tuned(), self.facts, self.file, self.judge, self.model, self.network.scores)
        storage.remove(checkpoint)

    def _usual_steps(self) -> int:
        """A large model takes longer for a step, and needs fewer."""
        with FlopCounterMode(display=False) as counter:
            self.network.logits(probe_images(self.model.size)[:1].to(self.model.device))
        return int(np.clip(_OPERATIONS // max(1, counter.get_total_flops()), *_FEWEST_AND_MOST_STEPS))

    def _images_to_learn_from(self) -> list[np.ndarray]:
        dataset = self.dataset
        is_test_folder = "test" in map(split_named, Path(dataset.source).with_suffix("").resolve().parts[-2:])
        if not len(dataset.indices("train")) and (dataset.has_splits or is_test_folder):
            raise InputError(
                f"{dataset.source} has only test images, and a model that trained on those could not be tested. "
                "Give --data a dataset with a training split too."
            )
        splits = training_splits(dataset, self.cuts_by_looks)
        is_known = self.outputs[dataset.labels] != matching.NO_OUTPUT
        training, validation = (splits[name][is_known[splits[name]]] for name in ("train", "val"))
        if not len(training) or not len(validation):
            raise InputError(f"{dataset.source} has too few training images of the classes of {self.model.name}.")
        if absent := self.model.outputs - len(np.unique(dataset.labels[training])):
            log.warning(
                "No training image shows %d of the %d classes of %s, so it will unlearn them. Add images of each.",
                *(absent, self.model.outputs, self.model.name),
            )
        return [training, validation]

    def _facts(self) -> dict[str, Any]:
        """Return what the file will say of itself. It keeps all that the model knew of an earlier training."""
        card = self.model.card
        earlier = exposure_of(self.model.card, self.dataset)
        images = np.concatenate([self.training, self.validation])
        record = seen.record_of(self.dataset, images, self.model.size[0])
        if card.get("trained_on") not in (None, self.dataset.digest):
            record = seen.joined(record, card.get("trained_images"))
        views = {_in_words(about): about.family for about in self.descriptions}
        views |= RECROPS | OTHER_LIGHT
        return facts_of(self.model) | {
            "crop": self.dataset.crop,
            "trained_on": self.dataset.digest,
            "trained_images": record,
            "cut_by_looks": self.cuts_by_looks,
            "exposure": Exposure(views=earlier["views"] | views, is_complete=earlier["is_complete"]),
            RECIPE_KEY: self.recipe,
        }

    def _trainable(self, graph: onnx.ModelProto) -> TunableOnnx:
        model = self.model
        original = self.folder / ORIGINAL
        write_checked(graph, {}, original, self.judge, model, model.target.judge, replaces=True)
        try:
            return self._opened(original)
        except ModelError:
            storage.remove(self.folder)
            raise

    def _opened(self, file: Path) -> TunableOnnx:
        return TunableOnnx(file, self.model.name, self.judge, probe_images(self.model.size).to(self.model.device))


def _in_words(about: Description) -> str:
    """Name a threat without its title's claim of strength, as training uses a quick search."""
    kind = "grey masks for PatchCleanser" if about.kind == "certificate" else about.title.partition(",")[0].lower()
    strength = about.strength(about.default_severity)
    return f"{kind} ({strength})" if strength else kind
