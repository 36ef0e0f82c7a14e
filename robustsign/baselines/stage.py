"""The `train-baseline` stage."""

import logging
from collections.abc import Sequence

import torch

from robustsign import storage
from robustsign.acceleration import accelerated
from robustsign.baselines.objectives import BASELINES
from robustsign.data.training_set import TrainingSet
from robustsign.errors import unknown
from robustsign.run import Run
from robustsign.saved_models import build, open_saved, save_model, training_summary
from robustsign.settings import Settings
from robustsign.training import seed_torch, train

log = logging.getLogger(__name__)


def baseline_names(given: Sequence[str]) -> list[str]:
    names = [name.lower() for name in given]
    for name in names:
        if name not in (*BASELINES, "all"):
            raise unknown("baseline", name, (*BASELINES, "all"))
    return list(BASELINES if "all" in names else dict.fromkeys(names))


def train_baseline(run: Run, name: str, data: TrainingSet, settings: Settings) -> None:
    method, section = BASELINES[name]
    schedule, folder = getattr(settings, section), run.models / name
    architecture = method.architecture(data, schedule)
    recipe = data.recipe() | {
        "seed": settings.seed,
        "speed": settings.speed.model_dump(),
        section: schedule.model_dump() | {"rules": architecture.get("rules")},
    }
    if run.is_done(folder, "model", recipe):
        open_saved(folder, data.device)  # so that a damaged one is not called done
        log.info("%s is up to date.", name)
        return
    card = data.card() | {"recipe": recipe, "architecture": architecture}
    seed_torch(settings.seed, name)
    network = build(card).to(data.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    objective, checkpoint = method(network, data, schedule), run.checkpoint(name, recipe)
    with accelerated(objective, settings.speed):
        record = train(name, objective, schedule, settings.seed, checkpoint)
    seed_torch(settings.seed, name, "finish")
    objective.finish()
    training = training_summary(record, schedule, settings.profile, data.device, objective.supervision)
    save_model(folder, network, card | {"training": training, "history": record.history}, data, {})
    storage.remove(checkpoint)
