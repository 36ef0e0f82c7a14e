"""What a plan does otherwise for detectors, and what it tells the user about that."""

from collections.abc import Sequence
from pathlib import Path

from robustsign.config.attack import AttackSettings
from robustsign.config.settings import Settings
from robustsign.core.errors import InputError, some
from robustsign.data.dataset import Dataset
from robustsign.data.loading import open_dataset, with_paths_as_named
from robustsign.data.scenes import Scenes
from robustsign.models.model import Model
from robustsign.results.results import MISSED, Results
from robustsign.threats.catalogue import Catalogue
from robustsign.threats.description import Description
from robustsign.threats.registry import built_in
from robustsign.threats.threat import Measured, Request, Threat

_HARDLY_ANY = 0.1  # of the clean signs


def scenes_for(models: Sequence[Model], dataset: Dataset, settings: Settings) -> Scenes:
    """Raises where the run does not suit detectors."""
    if classifiers := [model.name for model in models if not model.detector]:
        raise InputError(
            f"Detectors get frames and classifiers get crops, so test {some(classifiers)} in a run of its own. "
            "To have a classifier read what a detector finds, pass it as --classifier."
        )
    if settings.attack.surrogate:
        raise InputError("--surrogate is for classifiers. Leave it out for a detector.")
    if dataset.has_boxes and not dataset.crop:
        dataset = open_dataset(dataset.source, "roi", settings.data.skip_bad or bool(dataset.bad_files))
    return Scenes(dataset, settings.data.skip_bad)


def descriptions(catalogue: Catalogue, attack: AttackSettings) -> dict[str, Description]:
    request = Request(attack, on_frames=True)
    return {t.name: t.set_up(request).described(request) for t in catalogue.threats.values() if t.on_frames}


def warnings(scenes: Scenes, chosen: Sequence[Threat]) -> list[str]:
    """Raises where a detector could face none of the threats that were asked for."""
    found, unsuited = [], list(dict.fromkeys(threat.name for threat in chosen if not threat.on_frames))
    if unsuited and {threat.name for threat in chosen} == {"clean", *unsuited}:
        raise InputError(
            f"These threats do not suit a detector: {some(unsuited, 10)}. docs/detectors.md lists those that do."
        )
    if unsuited:
        found.append(f"These threats do not suit a detector, and are untested: {some(unsuited, 10)}.")
    if own := [threat.name for threat in chosen if isinstance(threat, Measured) and threat.name not in built_in()]:
        found.append(f"The labelled boxes stay put under {some(own)}. If it moves the signs, its figure is too low.")
    if not scenes.are_placed:
        found.append(
            f"{scenes.dataset.source} has no boxes. A sign counts as found by a box anywhere in its photo, and "
            "false alarms and average precision are not measured."
        )
    if scenes.bad:
        bad = with_paths_as_named(Path(scenes.dataset.source), scenes.bad)
        found.append(f"Unreadable frames without signs were skipped ({len(bad)}): {some(bad, 3)}.")
    return found


def notes(scenes: Scenes, models: Sequence[Model]) -> list[str]:
    found = [
        f"{model.name} is read as a detector in the {model.card['detector']['layout']} layout, "
        f"with a threshold of {model.card['detector']['score']:g}."
        for model in models
    ]
    if scenes.are_placed and not scenes.empty:
        found.append("Every test frame holds a sign, so false alarms on frames without signs are not measured.")
    return found


def doubts(results: Results) -> list[str]:
    """Wrong preprocessing, or classes in another order, would pass for a weak detector."""
    found = []
    for model, figure in results.headline()["clean"].items():
        is_found = figure.predicted != MISSED
        if is_found.mean() <= _HARDLY_ANY:
            found.append(
                f"{model} finds only {is_found.mean():.0%} of the clean signs. "
                "Check --input-range, --bgr, --mean, --std, --fit and --score."
            )
        elif figure.correct[is_found].mean() < 0.5:
            found.append(
                f"{model} misreads {1 - figure.correct[is_found].mean():.0%} of the clean signs that it finds. "
                "Check --classes, and the preprocessing."
            )
    return found
