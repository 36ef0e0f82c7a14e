"""Chooses the source that suits a run's models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robustsign.config.settings import Settings
from robustsign.core import storage
from robustsign.core.errors import InputError, some
from robustsign.data.approaches import Approaches, find_approaches
from robustsign.data.dataset import Dataset
from robustsign.data.labelled_frames import LabelledFrames
from robustsign.data.loading import open_dataset
from robustsign.evaluation.sources.crops import CropSource
from robustsign.evaluation.sources.frames import FrameSource
from robustsign.evaluation.sources.source import SignSource
from robustsign.models.model import Classifier, Model


def source_for(models: Sequence[Model], dataset: Dataset, settings: Settings) -> SignSource:
    classifiers = [model.name for model in models if isinstance(model, Classifier)]
    if len(classifiers) == len(models):
        return CropSource(dataset, _approaches(dataset, settings), settings.seed)
    if classifiers:
        raise InputError(
            f"Detectors get frames and classifiers get crops, so test {some(classifiers)} in a run of its own. "
            "To have a classifier read what a detector finds, pass it as --classifier."
        )
    if dataset.has_boxes and not dataset.crop:
        skip_bad = settings.data.skip_bad or bool(dataset.bad_files)
        dataset = open_dataset(dataset.source, "roi", skip_bad, annotations=dataset.annotations)
    if dataset.ignored:  # they change a detector's figures, and not what a classifier learns or is tested on
        boxes = [(Path(path).name, repr(ignored)) for path, ignored in sorted(dataset.ignored.items())]
        dataset = replace(dataset, digest=storage.digest([dataset.digest, boxes]))
    frames = LabelledFrames(dataset, settings.data.skip_bad)
    return FrameSource(frames, _approaches(dataset, settings), settings.seed, settings.attack)


def _approaches(dataset: Dataset, settings: Settings) -> Approaches | None:
    return find_approaches(dataset, settings.attack.decision) if settings.attack.decision else None
