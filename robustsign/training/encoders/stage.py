"""The `train-encoder` stage: an encoder, then a saved model for each head."""

import copy
import hashlib
import logging
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from robustsign.attacks.target import TwoStage
from robustsign.classifiers.networks.graphs import as_graph
from robustsign.classifiers.networks.heads import LatentHead
from robustsign.classifiers.networks.spn import Spn
from robustsign.config.recipes import recipe_of
from robustsign.config.settings import Settings
from robustsign.core import storage
from robustsign.core.devices import seed_torch
from robustsign.core.errors import InputError
from robustsign.core.run import Run
from robustsign.data.sheets import png
from robustsign.data.training_set import Split, TrainingSet
from robustsign.models.saved import open_saved
from robustsign.training.acceleration import accelerated
from robustsign.training.encoders.heads import fitted_head
from robustsign.training.encoders.latents import traversals
from robustsign.training.encoders.methods import Part, Parts
from robustsign.training.encoders.relevance import relevance_plot
from robustsign.training.encoders.vae import Vae
from robustsign.training.loop import Record, train
from robustsign.training.saving import save_model, training_summary

log = logging.getLogger(__name__)
_MOST_TRAVERSALS = 8
_CHECKED_IMAGES = 32  # on which a stored graph must equal the user's network
_WITHHELD = (0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # shares of the clean validation images


def recipe(data: TrainingSet, settings: Settings, method: Part, head: Part | None = None) -> dict[str, Any]:
    """The encoder's or, with a head, that model's. A user's code counts by its content, wherever it lies."""
    stated = data.recipe() | recipe_of(settings, "encoder", *(["hardening"] if method.value.hardened else []))
    stated["encoder"]["method"] = method.name
    if method.name != "filter-vae":
        stated["encoder"].pop("steady", None)  # it changes no other method
    if method.digest:
        stated["the method's code"] = method.digest
    if head:
        stated["heads"] = recipe_of(settings, "heads")["heads"]
        stated["heads"].pop("head", None)  # asking for one more head retrains no other
        if head.digest:
            stated["the head's code"] = head.digest
    return stated


def missing_heads(run: Run, data: TrainingSet, settings: Settings, parts: Parts | None = None) -> list[Part]:
    parts, missing = parts or Parts.of(settings), []
    if parts.method.value.indicator is Vae.indicator and settings.heads.latents == "learned":
        raise InputError(
            f"{parts.method.name} learns no relevance. Use --latents relevant, or one of the bf-vae methods or rf-vae."
        )
    for head in parts.heads:
        folder = run.models / parts.model_name(head)
        if run.is_done(folder, "model", recipe(data, settings, parts.method, head)):
            open_saved(folder, data.device)  # so that a damaged one is not called done
        else:
            missing.append(head)
    if not missing:
        log.info("%s and its heads are up to date.", parts.method.name)
    return missing


def train_encoder(run: Run, data: TrainingSet, settings: Settings, parts: Parts | None = None) -> None:
    """`parts` are the method and the heads, where the caller has already loaded them."""
    parts = parts or Parts.of(settings)
    if not (missing := missing_heads(run, data, settings, parts)):
        return
    method = parts.method
    if method.digest:
        data = _in_plain_order(data)
    with method.running():
        vae, training = _trained_vae(run, data, settings, method)
        means = data.train.surveyed(vae.encoder)
        latents = vae.read_latents(means, settings.heads.latents)
        log.info("The heads read these latents: %s.", latents)
        columns = list(latents.values())
        pictures = {
            "traversals.png": png(traversals(vae.draw, means, columns[:_MOST_TRAVERSALS])),
            "relevance.png": relevance_plot(vae.relevance()),
        }
        seed_torch(settings.seed, "heads")
        codes, labels = vae.head_inputs()
        encoder_graph = _encoder_graph(vae, method)
    for head in missing:
        with head.running():
            classifier = fitted_head(head, codes[:, columns], labels, vae, settings)
        graphs = dict(encoder_graph)
        if head.digest:
            graphs["head.onnx"] = as_graph(classifier, codes[:_CHECKED_IMAGES, columns], f"The head {head.name}")
        model = TwoStage(vae.encoder, LatentHead(columns, classifier)).to(data.device).eval()
        architecture = {"name": "vae", **vae.encoder_architecture(), "head": head.name, "reads": latents}
        if graphs:
            architecture["graphs"] = {name: hashlib.sha256(graph).hexdigest() for name, graph in graphs.items()}
        card = data.card() | {"recipe": recipe(data, settings, method, head), "architecture": architecture}
        card |= {"training": training, "latent_deviations": means.std(0).tolist()}
        if isinstance(classifier, Spn):
            architecture |= {"circuits": classifier.circuits, "priors": classifier.priors}
            likelihoods = data.val.surveyed(model).amax(1)
            card["rejection_thresholds"] = [(share, likelihoods.quantile(share).item()) for share in _WITHHELD]
        save_model(run.models / parts.model_name(head), model, card, data, pictures | graphs)


def _new_vae(data: TrainingSet, settings: Settings, method: Part, name: str) -> Vae:
    seed_torch(settings.seed, name)
    vae = method.value.from_settings(data, settings).to(data.device)
    if not method.digest:
        vae.encoder.to(memory_format=torch.channels_last)
    return vae


def _trained_vae(run: Run, data: TrainingSet, settings: Settings, method: Part) -> tuple[Vae, dict[str, Any]]:
    """The VAE, trained now or earlier, and the summary of its training."""
    folder, own_recipe = run.encoders / method.name, recipe(data, settings, method)
    if not run.is_done(folder, "encoder", own_recipe):
        attempts = list(_attempts(run, data, settings, method))
        vae, record, _ = min(attempts, key=lambda attempt: attempt.vae.doubt)
        training = training_summary(vae, record, vae.settings, settings.profile, data.device)
        if vae.most_attempts > 1:
            seconds = round(sum(attempt.record.seconds for attempt in attempts))
            training |= {"attempts": len(attempts), "seconds": seconds, "doubt": vae.doubt}
        with storage.atomically(folder) as partial:
            storage.write_tensors(partial / "weights.safetensors", "encoder", vae.state_dict())
            description = {"training": training, "relevance": vae.relevance(), "history": record.history}
            storage.write_json(partial / "encoder.json", "encoder", {"recipe": own_recipe, **description})
        for attempt in attempts:
            storage.remove(attempt.checkpoint)
    vae = _new_vae(data, settings, method, method.name)
    vae.load_state_dict(storage.read_tensors(folder / "weights.safetensors", "encoder")[0])
    return vae.eval(), storage.read_json(folder / "encoder.json", "encoder")["training"]


class _Attempt(NamedTuple):
    vae: Vae
    record: Record
    checkpoint: Path  # kept until all attempts are over, so that a killed run repeats only the end of each


def _attempts(run: Run, data: TrainingSet, settings: Settings, method: Part) -> Iterator[_Attempt]:
    """Trains from new first weights until the method is content with the result, or has had all its attempts."""
    for number in count(1):
        name = method.name if number == 1 else f"{method.name}-attempt-{number}"
        vae, checkpoint = _new_vae(data, settings, method, name), run.checkpoint(name, recipe(data, settings, method))
        _encoder_graph(vae, method)  # an encoder that could not be stored is refused before it trains
        with accelerated(vae, settings.speed):
            record = train(name, vae, vae.settings, settings.seed, checkpoint)
        seed_torch(settings.seed, name, "finish")
        vae.finish()
        yield _Attempt(vae, record, checkpoint)
        if vae.doubt <= vae.most_doubt:
            return
        log.warning("%s has not told the factors apart (doubt %.4f, over %s).", name, vae.doubt, vae.most_doubt)
        if number >= vae.most_attempts:
            return


def _encoder_graph(vae: Vae, method: Part) -> dict[str, bytes]:
    """A user's encoder as a file, by its name. Ours are built again from their description, and need none."""
    if not method.digest:
        return {}
    images = vae.data.train.images(vae.data.train.survey()[:_CHECKED_IMAGES])
    means = vae.encoder.eval()(images)
    if not isinstance(means, Tensor) or means.shape != (len(images), vae.latents):
        raise InputError(
            f"Called on N images, the encoder of {method.name} must give their means alone, as N×{vae.latents}. "
            "Its method posterior(images) gives the means and the log variances."
        )
    return {"encoder.onnx": as_graph(vae.encoder, images, f"The encoder of {method.name}")}


class _PlainSplit(Split):
    def images(self, rows: Tensor) -> Tensor:
        return super().images(rows).contiguous()


def _in_plain_order(data: TrainingSet) -> TrainingSet:
    """With images in torch's usual memory order. Our faster one breaks the `.view` that much code calls."""
    plain = copy.copy(data)
    plain.train, plain.val = _PlainSplit(**vars(data.train)), _PlainSplit(**vars(data.val))
    return plain
