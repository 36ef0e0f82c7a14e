"""Grades a rig's answers in the usual way. They take the place of a model's scores."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from robustsign.attacks.target import NO_ANSWER
from robustsign.config.settings import Settings
from robustsign.core.errors import InputError, some
from robustsign.core.numbers import whole_number
from robustsign.data.dataset import Dataset
from robustsign.data.labels import label_key
from robustsign.evaluation.evaluate import carry_out
from robustsign.evaluation.executors.worker import Finished, Shard
from robustsign.evaluation.handouts.answers import Answers
from robustsign.evaluation.handouts.handout import Picture, pictures_of, plan_for_rig
from robustsign.evaluation.plan import Plan
from robustsign.evaluation.sources.pictures import Reader
from robustsign.evaluation.store import OutcomeStore
from robustsign.models.model import Classifier
from robustsign.results.requirements import file_facts, read_requirements
from robustsign.results.results import Results
from robustsign.threats.threat import Corruption

_NOTHING_READ = ("none", "-1")
_HIGHEST_ID = 9999


def graded(answers: Answers, dataset: Dataset, settings: Settings, require: str | None) -> Results:
    """`settings` are the handout's. The requirements of `require` take the place of any that it was made for."""
    handout = answers.handout
    if dataset.digest != handout.data_sha256:
        raise InputError(f"{dataset.source} is not the data that this handout was made from. Name that with --data.")
    numbers = (whole_number(answer.text) or 0 for answer in answers.by_file.values())
    highest = max((number for number in numbers if number <= _HIGHEST_ID), default=0)
    plan = plan_for_rig(dataset, settings, handout.only_required, table=answers.path, highest_id=highest)
    if not {one for figure in plan.all_figures for one in pictures_of(figure)} <= set(handout.pictures.values()):
        raise InputError("With these classes, or in this release, the test has other pictures. Make a new handout.")
    if require:
        plan = replace(plan, requirements=read_requirements(Path(require)), requirements_file=file_facts(Path(require)))
    outputs = _outputs(answers, plan)
    by_picture: dict[Picture, list[int | None]] = {}
    for name, picture in handout.pictures.items():
        by_picture.setdefault(picture, []).append(outputs.get(name))
    plan = _with_steadiness(plan, [given for given in by_picture.values() if len(given) > 1])
    firsts = {picture: given[0] for picture, given in by_picture.items()}
    with closing(OutcomeStore()) as store:
        return carry_out(plan, store, execute=partial(_answered, plan.subjects[0].model.as_classifier(), firsts))


def _outputs(answers: Answers, plan: Plan) -> dict[str, int]:
    """Return the answer for each file, as one of the rig's outputs."""
    rows = [row for row in plan.class_table.rows if row.outputs]
    known = dict.fromkeys(map(label_key, _NOTHING_READ), NO_ANSWER)
    known |= {str(row.id): row.outputs["rig"][0] for row in rows}
    known |= {label_key(name): row.outputs["rig"][0] for row in rows for name in row.names}
    for answer in answers.by_file.values():
        if label_key(answer.text) not in known:
            raise InputError(
                f"{answers.path}, line {answer.line}: {answer.text} is no class. Write an id or a name, such as "
                f"{some((row.name for row in rows), 3)}, or none for no reading. --classes lists a rig's own classes."
            )
    return {name: known[label_key(answer.text)] for name, answer in answers.by_file.items()}


def _with_steadiness(plan: Plan, repeated: list[list[int | None]]) -> Plan:
    answered = [given for given in repeated if None not in given]
    if differing := sum(len(set(given)) > 1 for given in answered):
        return plan.with_warnings(
            [f"The rig is not steady: it read {differing} of {len(answered)} repeated pictures in two ways."]
        )
    if not answered:
        return plan.with_warnings(["Whether the rig is steady is not known, as no repeated picture has both answers."])
    return replace(plan, notes=(*plan.notes, f"The rig was steady on all {len(answered)} repeated pictures."))


def _answered(rig: Classifier, outputs: Mapping[Picture, int | None], shards: Iterable[Shard]) -> Iterator[Finished]:
    for shard in shards:
        for task in shard.tasks:
            threat = task.threat
            assert isinstance(threat, Corruption)
            given = [outputs[Picture(threat.name, threat.severity, image)] for image in shard.pictures.ids]
            (work,) = shard.pictures.read(threat, [Reader(_answering(rig, given), task.outputs)])
            for image, output in zip(shard.pictures.ids, given, strict=True):
                if output is None:
                    work.outcomes[image].details["unanswered"] = True
            yield {task.job: work}


def _answering(rig: Classifier, outputs: list[int | None]) -> Classifier:
    """Return the rig as a model that gives these answers. Scores of NaN are no answer."""
    scores = torch.zeros(len(outputs), rig.outputs)
    for row, output in zip(scores, outputs, strict=True):
        if output is None or output == NO_ANSWER:
            row.fill_(torch.nan)
        else:
            row[output] = 1
    return replace(rig, target=replace(rig.target, judge=lambda _: scores))
