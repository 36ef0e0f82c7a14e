"""The `train-encoder` stage: an encoder, then a saved model for each head."""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.attacks.target import TwoStage
from robustsign.classifiers.networks.heads import HEADS, NETWORK_HEADS, LatentHead
from robustsign.classifiers.networks.spn_learning import learn_classifier
from robustsign.config.recipes import recipe_of
from robustsign.config.settings import Settings
from robustsign.core import storage
from robustsign.core.devices import seed_torch
from robustsign.core.errors import InputError
from robustsign.core.run import Run
from robustsign.data.sheets import png
from robustsign.data.training_set import TrainingSet
from robustsign.models.saved import open_saved
from robustsign.training.acceleration import accelerated
from robustsign.training.encoders.latents import traversals
from robustsign.training.encoders.methods import method_named
from robustsign.training.encoders.relevance import relevance_plot
from robustsign.training.encoders.vae import Vae
from robustsign.training.loop import Objective, train
from robustsign.training.saving import save_model, training_summary

log = logging.getLogger(__name__)
_MOST_TRAVERSALS = 8
_WITHHELD = (0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # shares of the clean validation images


def _recipes(data: TrainingSet, settings: Settings) -> tuple[dict[str, Any], dict[str, Any]]:
    """The encoder's, and its models'."""
    sections = ("encoder", "hardening") if settings.encoder.is_hardened else ("encoder",)
    return data.recipe() | recipe_of(settings, *sections), data.recipe() | recipe_of(settings, *sections, "heads")


def missing_heads(run: Run, data: TrainingSet, settings: Settings) -> list[str]:
    method, recipe = settings.encoder.method, _recipes(data, settings)[1]
    if method_named(method).indicator is Vae.indicator and settings.heads.latents == "learned":
        raise InputError(
            f"{method} learns no relevance. Use --latents relevant, or one of the bf-vae methods or rf-vae."
        )
    missing = [head for head in HEADS if not run.is_done(run.models / f"{method}+{head}", "model", recipe)]
    for head in set(HEADS) - set(missing):
        open_saved(run.models / f"{method}+{head}", data.device)  # so that a damaged one is not called done
    if not missing:
        log.info("%s and its heads are up to date.", method)
    return missing


def train_encoder(run: Run, data: TrainingSet, settings: Settings) -> None:
    if not (missing := missing_heads(run, data, settings)):
        return
    encoder_recipe, recipe = _recipes(data, settings)
    vae, training = _trained_vae(run, data, settings, encoder_recipe)
    means = data.train.surveyed(vae.encoder)
    latents = vae.read_latents(means, settings.heads.latents)
    log.info("The heads read these latents: %s.", latents)
    columns = list(latents.values())
    pictures = {
        "traversals.png": png(traversals(vae.decoder, means, columns[:_MOST_TRAVERSALS])),
        "relevance.png": relevance_plot(vae.relevance()),
    }
    seed_torch(settings.seed, "heads")
    codes, labels = vae.head_inputs()
    for head in missing:
        classifier, circuit = _fit_head(head, codes[:, columns], labels, vae, settings)
        model = TwoStage(vae.encoder, LatentHead(columns, classifier)).to(data.device).eval()
        architecture = {"name": "vae", **vae.encoder_architecture(), "head": head, "reads": latents, **circuit}
        card = data.card() | {"recipe": recipe, "architecture": architecture, "training": training}
        card["latent_deviations"] = means.std(0).tolist()
        if head == "spn":
            likelihoods = data.val.surveyed(model).amax(1)
            card["rejection_thresholds"] = [(share, likelihoods.quantile(share).item()) for share in _WITHHELD]
        save_model(run.models / f"{settings.encoder.method}+{head}", model, card, data, pictures)


def _trained_vae(run: Run, data: TrainingSet, settings: Settings, recipe: dict[str, Any]) -> tuple[Vae, dict[str, Any]]:
    method = settings.encoder.method
    folder = run.encoders / method
    seed_torch(settings.seed, method)
    vae = method_named(method).from_settings(data, settings).to(data.device)
    vae.encoder.to(memory_format=torch.channels_last)
    if not run.is_done(folder, "encoder", recipe):
        checkpoint = run.checkpoint(method, recipe)
        with accelerated(vae, settings.speed):
            record = train(method, vae, vae.settings, settings.seed, checkpoint)
        summary = training_summary(vae, record, vae.settings, settings.profile, data.device)
        with storage.atomically(folder) as partial:
            storage.write_tensors(partial / "weights.safetensors", "encoder", vae.state_dict())
            description = {
                "recipe": recipe,
                "training": summary,
                "relevance": vae.relevance(),
                "history": record.history,
            }
            storage.write_json(partial / "encoder.json", "encoder", description)
        storage.remove(checkpoint)
    vae.load_state_dict(storage.read_tensors(folder / "weights.safetensors", "encoder")[0])
    return vae.eval(), storage.read_json(folder / "encoder.json", "encoder")["training"]


def _fit_head(
    head: str, latents: Tensor, labels: Tensor, vae: Vae, settings: Settings
) -> tuple[nn.Module, dict[str, Any]]:
    """The head, and what beyond its weights it takes to rebuild it."""
    classes, smallest = len(vae.data.dataset.class_names), settings.heads.spn_smallest_slice
    seed_torch(settings.seed, head)
    if head == "spn":
        if vae.spn_clusters:
            smallest = max(smallest, 2 * len(labels) // (classes * vae.spn_clusters))
        spn = learn_classifier(latents.cpu(), labels.cpu(), classes, smallest)
        return spn, {"circuits": spn.circuits, "priors": spn.priors}
    network = NETWORK_HEADS[head](latents.shape[1], classes).to(latents.device)
    train(
        f"the {head} head",
        _HeadObjective(network, latents, labels, settings.heads.batch_size),
        settings.heads,
        settings.seed,
    )
    return network, {}


class _HeadObjective(Objective):
    def __init__(self, network: nn.Module, latents: Tensor, labels: Tensor, batch_size: int) -> None:
        super().__init__()
        self.network, self.latents, self.labels, self.batch_size = network, latents, labels, batch_size

    def loss(self, done: float) -> Tensor:
        rows = torch.randint(len(self.labels), (self.batch_size,), device=self.labels.device)
        return functional.cross_entropy(self.network(self.latents[rows]), self.labels[rows])
