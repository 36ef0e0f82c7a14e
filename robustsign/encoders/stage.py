"""The `train-encoder` stage: an encoder, then a saved model for each head."""

import logging
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign import storage
from robustsign.acceleration import accelerated
from robustsign.attacks.target import TwoStage
from robustsign.classifiers.heads import HEADS, NETWORK_HEADS, LatentHead
from robustsign.classifiers.spn_learning import learn_classifier
from robustsign.data.sheets import png
from robustsign.data.training_set import TrainingSet
from robustsign.encoders.filter_vae import METHODS, FilterVae
from robustsign.encoders.latents import choose_latents, traversals
from robustsign.run import Run
from robustsign.saved_models import open_saved, save_model, training_summary
from robustsign.settings import Settings
from robustsign.training import Objective, seed_torch, train

log = logging.getLogger(__name__)
_MOST_TRAVERSALS = 8


def train_encoder(run: Run, data: TrainingSet, settings: Settings) -> None:
    method = settings.encoder.method
    encoder_recipe = data.recipe() | settings.model_dump(include={"seed", "speed", "encoder"})
    recipe = encoder_recipe | {"heads": settings.heads.model_dump()}
    folders = {head: run.models / f"{method}+{head}" for head in HEADS}
    missing = [head for head, folder in folders.items() if not run.is_done(folder, "model", recipe)]
    for head in folders.keys() - missing:
        open_saved(folders[head], data.device)  # so that a damaged one is not called done
    if not missing:
        log.info("%s and its heads are up to date.", method)
        return
    vae, training = _trained_vae(run, data, settings, encoder_recipe)
    with torch.no_grad():
        means = torch.cat([vae.encoder(data.train.images(rows)) for rows in data.train.all_rows()])
    factors = data.dataset.factors if settings.heads.latents == "factors" else {}
    relevant = (vae.latent_kl >= settings.encoder.alpha).cpu().numpy()
    latents = choose_latents(
        means.cpu().numpy(), relevant, {name: values[data.train.indices] for name, values in factors.items()}
    )
    log.info("The heads read these latents: %s.", latents if factors else list(latents.values()))
    columns = list(latents.values())
    picture = png(traversals(vae.decoder, means, columns[:_MOST_TRAVERSALS]))
    for head in missing:
        classifier, circuit = _fit_head(head, means[:, columns], data, settings)
        model = TwoStage(vae.encoder, LatentHead(columns, classifier)).to(data.device).eval()
        architecture = {"name": "vae", "latents": vae.latents, "head": head, "reads": latents, **circuit}
        card = data.card() | {"recipe": recipe, "architecture": architecture, "training": training}
        card["latent_deviations"] = means.std(0).tolist()
        save_model(folders[head], model, card, data, {"traversals.png": picture})


def _trained_vae(
    run: Run, data: TrainingSet, settings: Settings, recipe: dict[str, Any]
) -> tuple[FilterVae, dict[str, Any]]:
    method = settings.encoder.method
    folder = run.encoders / method
    seed_torch(settings.seed, method)
    vae = METHODS[method](data, settings.encoder, settings.seed).to(data.device)
    vae.encoder.to(memory_format=torch.channels_last)
    if not run.is_done(folder, "encoder", recipe):
        checkpoint = run.checkpoint(method, recipe)
        with accelerated(vae, settings.speed):
            record = train(method, vae, settings.encoder, settings.seed, checkpoint)
        summary = training_summary(record, settings.encoder, settings.profile, data.device, vae.supervision)
        with storage.atomically(folder) as partial:
            storage.write_tensors(partial / "weights.safetensors", "encoder", vae.state_dict())
            description = {"recipe": recipe, "training": summary, "history": record.history}
            storage.write_json(partial / "encoder.json", "encoder", description)
        storage.remove(checkpoint)
    vae.load_state_dict(storage.read_tensors(folder / "weights.safetensors", "encoder")[0])
    return vae.eval(), storage.read_json(folder / "encoder.json", "encoder")["training"]


def _fit_head(head: str, latents: Tensor, data: TrainingSet, settings: Settings) -> tuple[nn.Module, dict[str, Any]]:
    """The head, and what beyond its weights it takes to rebuild it."""
    classes = len(data.dataset.class_names)
    seed_torch(settings.seed, head)
    if head == "spn":
        spn = learn_classifier(latents.cpu(), data.train.labels.cpu(), classes, settings.heads.spn_smallest_slice)
        return spn, {"circuits": spn.circuits, "priors": spn.priors}
    network = NETWORK_HEADS[head](latents.shape[1], classes).to(data.device)
    train(
        f"the {head} head",
        _HeadObjective(network, latents, data.train.labels, settings.heads.batch_size),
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
