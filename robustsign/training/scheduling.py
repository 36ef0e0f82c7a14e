"""Trains several models of one run, side by side where the machine has the cores."""

from collections.abc import Sequence
from functools import partial

import torch

from robustsign.config.settings import Settings
from robustsign.core.errors import DivergedError
from robustsign.core.parallel import core_count, side_by_side
from robustsign.core.run import Run
from robustsign.data.portable import PortableDataset, make_portable, open_portable
from robustsign.data.training_set import TrainingSet
from robustsign.training.baselines.stage import is_trained, train_baseline
from robustsign.training.encoders.stage import missing_heads, train_encoder

ENCODER = "the encoder"  # whichever the settings name
# The costliest steps, and on photos the most steps. Started last, either would leave the other cores idle.
_STARTED_FIRST = {"kemlp-doa", "cnn"}


def train_models(run: Run, names: Sequence[str], data: TrainingSet, settings: Settings) -> dict[str, str]:
    """Trains those that are not up to date. One that diverges does not stop the others: its message is returned."""
    pending = [
        name
        for name in names
        if (missing_heads(run, data, settings) if name == ENCODER else not is_trained(run, name, data, settings))
    ]
    workers = settings.workers or core_count()
    if len(pending) > 1 and workers > 1 and data.device.type == "cpu":
        pending.sort(key=lambda name: name not in _STARTED_FIRST)
        failures = side_by_side(
            partial(_in_worker, run, make_portable(data, settings.data), settings), pending, workers
        )
    else:
        failures = (_train(run, data, settings, name) for name in pending)
    return {name: failure for name, failure in zip(pending, failures, strict=True) if failure}


def _in_worker(run: Run, data: PortableDataset, settings: Settings, name: str) -> str | None:
    return _train(
        run, TrainingSet(open_portable(data), settings.data.training_size, torch.device("cpu")), settings, name
    )


def _train(run: Run, data: TrainingSet, settings: Settings, name: str) -> str | None:
    try:
        if name == ENCODER:
            train_encoder(run, data, settings)
        else:
            train_baseline(run, name, data, settings)
    except DivergedError as failure:
        return str(failure)
    return None
