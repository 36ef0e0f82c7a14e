"""Runs a random sample of some results' passes and failures again, on the model and the data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from robustsign.attacks.goals import ReadAs
from robustsign.config.attack import AttackSettings
from robustsign.config.settings import Settings
from robustsign.core.errors import InputError
from robustsign.core.progress import progress
from robustsign.data.dataset import Dataset
from robustsign.evaluation.executors.worker import Shard, Task, Worker
from robustsign.evaluation.planning.matching import NO_OUTPUT
from robustsign.evaluation.sources.choosing import source_for
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.models.model import Model
from robustsign.results.requirements import Requirement
from robustsign.results.results import MISSED, AccuracyFigure, Results
from robustsign.threats.catalogue import Catalogue
from robustsign.threats.request import Request, settings_for
from robustsign.threats.threat import Attack, BaseThreat, with_weaker_attacks

_MEASURED = 16  # passes of each figure, and as many failures
_ATTACKED = 3  # survivors. An attack's failures are confirmed from their pictures
# Results may come from anyone, so the settings that name code, files or hosts are not followed.
_NEVER_FOLLOWED = {"threat", "extra_attacks", "scheduler", "surrogate", "sticker_image", "sticker_mask", "require"}


@dataclass
class Resampled:
    repeated: int = 0
    faults: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # the conditions that cannot be run again on a few signs


def resample(results: Results, models: Sequence[Model], dataset: Dataset, threats: Sequence[str]) -> Resampled:
    """`threats` name the code of the user's own."""
    stored = results.info["settings"]
    followed = {key: value for key, value in stored["attack"].items() if key not in {*_NEVER_FOLLOWED, "only"}}
    attack = AttackSettings.model_validate(followed | {"threat": threats})
    source = source_for(models, dataset, Settings(seed=stored["seed"], attack=attack))
    if source.dataset.digest != results.info["data"]["sha256"]:
        raise InputError(f"{dataset.source} is not the data that was tested: its hash differs.")
    catalogue = _catalogue(results, attack)
    found = Resampled()
    with progress("Running a sample again", len(results.figures)) as advance:
        for name, model in zip(results.models, models, strict=True):
            subject = Subject(model, _outputs(results, name, model), source.dataset.indices("test"))
            request = Request(settings_for(model, dataset, attack), model, dataset)
            request = Request(attack, dataset=source.dataset, on_frames=True) if source.on_frames else request
            for figure in (figure for figure in results.figures if figure.model == name):
                if threat := _threat_of(figure, results, catalogue, request, subject):
                    images = _sample(figure)
                    found.repeated += len(images)
                    found.faults += _differences(figure, results, _run(source, subject, threat, images))
                else:
                    found.left_out.append(figure.condition)
                advance(1)
    return found


def _catalogue(results: Results, attack: AttackSettings) -> Catalogue:
    catalogue = Catalogue(attack)
    requirements = map(Requirement.model_validate, results.info["requirements"])
    named = [(name, None) for name in results.info["settings"]["attack"]["only"]]
    for condition, drive in (*named, *((one.condition, one.drive) for one in requirements)):
        with suppress(InputError):  # a part is a user's threat that was not given
            catalogue.add(condition, drive)
    return catalogue


def _outputs(results: Results, name: str, model: Model) -> np.ndarray:
    """Return the model's output for each class of the data, as it was matched then."""
    rows = results.class_table.rows[: len(results.info["data"]["classes"])]
    finds_any_sign = model.outputs == 1 and not any(name in row.outputs for row in rows)
    return np.array([0 if finds_any_sign else row.outputs.get(name, [NO_OUTPUT])[0] for row in rows])


def _threat_of(
    figure: AccuracyFigure, results: Results, catalogue: Catalogue, request: Request, subject: Subject
) -> BaseThreat | None:
    """Return the figure's threat, unless it is another one today or depends on the whole sample."""
    known = next((threat for threat in catalogue.threats.values() if threat.name == figure.condition), None)
    if known is None or figure.real_images or known.sample.batch in ("class", "approach"):
        return None
    threat = known.set_up(request, figure.severity)
    about = threat.described(request)
    if threat.inputs.helper or (about.revision, about.content) != (figure.threat.revision, figure.threat.content):
        return None
    if not (isinstance(threat, Attack) and figure.scope.read_as):
        return threat
    rows = [results.class_table.rows[row] for row in figure.scope.read_as if row != MISSED]
    outputs = sorted(output for row in rows for output in row.outputs.get(figure.model, ()))
    return threat.aimed_at(ReadAs((*outputs, *[subject.model.outputs] * (MISSED in figure.scope.read_as))))


def _sample(figure: AccuracyFigure) -> np.ndarray:
    """It has no seed, so that nobody can know which outcomes are safe to edit."""
    rng = np.random.default_rng()
    is_sure = ~np.isin(figure.images, figure.near_ties)
    passes, failures = (rng.permutation(figure.images[rows & is_sure]) for rows in (figure.correct, ~figure.correct))
    if figure.bound == "upper":
        return np.sort(passes[:_ATTACKED])
    return np.sort([*passes[:_MEASURED], *failures[:_MEASURED]]).astype(int)


def _run(source: SignSource, subject: Subject, threat: BaseThreat, images: np.ndarray) -> dict[int, bool]:
    """Return whether each of these signs is read correctly."""
    chain = list(filter(subject.can_face, with_weaker_attacks(threat)))
    tasks = [Task(job, 0, subject.outputs, each, tuple(range(job))) for job, each in enumerate(chain)]
    batches = source.batches(subject, threat, source.units(subject, threat, images), None) if len(images) else ()
    shards = (Shard(tasks, source.load(subject, batch.tolist(), *chain)) for batch in batches)
    works = [finished[tasks[-1].job] for finished in Worker([subject.model])(shards) if tasks[-1].job in finished]
    return {image: one.correct for work in works for image, one in work.outcomes.items() if image in images}


def _differences(figure: AccuracyFigure, results: Results, now: dict[int, bool]) -> Iterator[str]:
    for (image, is_correct), was_correct in zip(now.items(), figure.correct_on(np.array(list(now))), strict=True):
        if is_correct != was_correct:
            listed, found = ("a pass", "fails") if was_correct else ("a failure", "passes")
            yield f"{results.images.file[image]} is listed as {listed} under {figure.condition}, and {found} now."
