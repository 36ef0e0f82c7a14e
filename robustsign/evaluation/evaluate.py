"""One evaluation, from models and a dataset to results."""

import logging
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from robustsign import __version__
from robustsign.attacks import validity
from robustsign.attacks.target import Scorer
from robustsign.config.attack import AttackSettings
from robustsign.config.settings import Settings
from robustsign.core import storage
from robustsign.core.devices import describe_device
from robustsign.core.errors import InputError
from robustsign.data import gtsrb
from robustsign.data.dataset import Dataset
from robustsign.data.sampling import stratified_order, training_splits
from robustsign.evaluation import cluster, transfer
from robustsign.evaluation.conditions import AnySticker, Condition, Corruption, Sticker3d
from robustsign.evaluation.envelope import envelope
from robustsign.evaluation.evidence import collect_evidence
from robustsign.evaluation.matching import outputs_of_classes
from robustsign.evaluation.physical import PhysicalAttack
from robustsign.evaluation.probe import preprocessing_warnings
from robustsign.evaluation.runner import Runner, Subject
from robustsign.evaluation.shards import Executor, Worker
from robustsign.evaluation.store import OutcomeStore
from robustsign.evaluation.suites import conditions_for, severity_table
from robustsign.models.defences import cleansed
from robustsign.models.model import Model
from robustsign.results import names
from robustsign.results.derived import cross_checked, every_threat
from robustsign.results.files import take_over_evidence
from robustsign.results.requirements import check_names, read_requirements, stored_form
from robustsign.results.results import Figure, Results

log = logging.getLogger(__name__)
_LIBRARIES = ("torch", "numpy", "scipy", "pillow", "onnxruntime", "onnx2torch", "spflow", "imagecorruptions-imaug")


class Evaluation:
    """Checks its inputs when made, so that bad ones fail before any long work."""

    def __init__(
        self, models: Sequence[Model], dataset: Dataset, settings: Settings, helper: Model | None = None
    ) -> None:
        if settings.attack.limit and settings.attack.first:
            raise InputError("--limit draws a sample and --first takes the first images. Give only one of them.")
        self.dataset, self.settings = dataset, settings
        self.counts = sample_sizes(settings.attack)
        self.warnings = list(dataset.notes)
        self._helper_digest = helper.digest if helper else ""
        asked = {condition.name for condition in conditions_for(settings.attack)}
        if names.STICKER_3D in asked and not dataset.origin:
            raise InputError(
                f"sticker_3d needs street scenes, and {dataset.source} is not one of those datasets. "
                "Make one with `robustsign render --scene street`."
            )
        if names.CERTIFIED in asked:  # the certificate is the wrapped model's, so the bare one must not seem to have it
            models = [cleansed(model, settings.attack.sticker_size) for model in models]
        self.subjects = [self._subject(model) for model in _named_apart(models)]
        self.helper = helper and self._subject(helper)
        self.classes = list(dataset.class_names)
        self._class_of_output = {subject: self._name_outputs(subject) for subject in self.subjects}
        self.requirements = read_requirements(Path(settings.attack.require)) if settings.attack.require else []
        model_names = [subject.model.name for subject in self.subjects]
        check_names(self.requirements, model_names, self.classes, dataset.class_ids, severity_table(settings.attack))

    def warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            log.warning("%s", warning)
        self.warnings += warnings

    def _subject(self, model: Model) -> Subject:
        dataset, tested = self.dataset, self.dataset.indices("test")
        if not dataset.has_splits and model.card.get("trained_on") == dataset.digest:
            tested = training_splits(dataset)["test"]
            self.warn([f"{model.name} was trained on this data, so it is tested on the {len(tested)} images held out."])
        if not len(tested):
            raise InputError(
                f"{dataset.source} has no labelled test images. Add a test split or its labels "
                "(for GTSRB, GT-final_test.csv), or give --data the one folder to test on."
            )
        if model.card.get("crop", dataset.crop) != dataset.crop:
            self.warn(
                [f"{model.name} was trained with --crop {'none' if dataset.crop else 'roi'}, and is tested otherwise."]
            )
        order = tested if self.settings.attack.first else stratified_order(dataset, tested, self.settings.seed)
        outputs, notes = outputs_of_classes(model, dataset, tested)
        self.warn(notes)
        self.warnings += model.card.get("notes", [])
        return Subject(model, outputs, order, self._conditions(model, order))

    def _conditions(self, model: Model, order: np.ndarray) -> tuple[Condition, ...]:
        attack, side = self.settings.attack, min(model.target.size)
        conditions = conditions_for(attack, order, self._helper_digest, self.dataset.origin is not None)
        for condition in conditions:
            if isinstance(condition, AnySticker) and attack.sticker_size > side:
                raise InputError(
                    f"--sticker-size {attack.sticker_size} is larger than the {side} px input of {model.name}."
                )
            if isinstance(condition, AnySticker) and condition.on_sign:
                self.dataset.regions(order[:1], (side, side))  # raises where the data has none
            if isinstance(condition, Corruption) and condition.engine == "reference" and side < 32:
                raise InputError(f"The reference engine needs images of 32 px or more, and {model.name} takes {side}.")
        return tuple(c for c in conditions if not (isinstance(c, AnySticker) and c.severity > side))

    def _name_outputs(self, subject: Subject) -> np.ndarray:
        """Each output's index in `classes`, which grows by the outputs that the data lacks. -1 stays -1."""
        known = {output: label for label, output in enumerate(subject.outputs.tolist())}
        labels = subject.model.class_names or (gtsrb.CLASS_NAMES if self.dataset.layout.startswith("GTSRB") else ())
        for output in range(subject.model.outputs):
            if output not in known:
                name = labels[output] if output < len(labels) else str(output)
                self.classes += [name] * (name not in self.classes)
                known[output] = self.classes.index(name)
        return np.array([known[output] for output in range(subject.model.outputs)] + [-1])

    def run(self, store: OutcomeStore, evidence: bool = True, earlier: Path | None = None) -> Results:
        """Where the folder `earlier` holds the same results, their evidence is taken over."""
        settings = self.settings
        runner = Runner(
            self.subjects, self.dataset, store, cache(self._helper_for), settings.seed, settings.attack.batch_size
        )
        # The caller's own random numbers stay as they were.
        with torch.random.fork_rng([]), self._executor() as execute:
            for subject in self.subjects:
                if "preprocessing" in subject.model.card:
                    bare = subject.model.inner or subject.model
                    self.warn(preprocessing_warnings(bare, self.dataset, subject.order, subject.outputs))
            for kind, count in self.counts.items():
                if kind == Sticker3d.sample:
                    PhysicalAttack(runner).run(count)
                else:
                    runner.run(execute, kind, count)
            results, origins = self._results(runner)
            if evidence and not (earlier and take_over_evidence(results, earlier)):
                try:
                    collect_evidence(results, runner, origins)
                except Exception as error:  # pictures must never cost finished results
                    self.warn([f"Some pictures for the report could not be made ({type(error).__name__}: {error})."])
            return results

    def _executor(self) -> AbstractContextManager[Executor]:
        models, address = [subject.model for subject in self.subjects], self.settings.attack.scheduler
        return cluster.connected(address, models, self.settings.device) if address else nullcontext(Worker(models))

    def _helper_for(self, subject: Subject) -> Scorer:
        if self.helper:
            return transfer.borrow(self.helper, subject)
        return transfer.imitate(subject, self.dataset, self.settings.seed)

    def _results(self, runner: Runner) -> tuple[Results, dict[Figure, tuple[Subject, Condition]]]:
        origins: dict[Figure, tuple[Subject, Condition]] = {}
        figures, skipped = [], []
        for subject in self.subjects:
            conditions = subject.conditions
            faced = {
                condition: self._figure(runner, subject, condition)
                for condition in conditions
                if subject.can_face(condition)
            }
            own = cross_checked(list(faced.values()))
            origins |= {figure: (subject, condition) for figure, condition in zip(own, faced, strict=True)}
            figures += [*own, every_threat(own)] if self.settings.attack.suite == "audit" else own
            skipped += [{"model": subject.model.name, "condition": c.name} for c in conditions if c not in faced]
        tested = np.unique(np.concatenate([figure.images for figure in figures]))
        files, groups = [self.dataset.files[image] for image in tested], self.dataset.groups_or_singles()[tested]
        images = pd.DataFrame({"file": files, "label": self.dataset.labels[tested], "group": groups}, tested)
        jobs = [(f.model, runner.job_key(*origin), storage.digest(f.images.tolist())) for f, origin in origins.items()]
        results = Results(
            figures, images, self.classes, self._info() | {"key": storage.digest(jobs), "not_measured": skipped}
        )
        results.info["envelope"] = list(envelope(results, self.dataset))
        return results, origins

    def _figure(self, runner: Runner, subject: Subject, condition: Condition) -> Figure:
        images, checked = subject.order[: self.counts[condition.sample]], condition.bound != "measured"
        outcomes = list(runner.store.outcomes(runner.job(subject, condition), images.tolist()))
        correct, details = [o.correct for o in outcomes], [o.details for o in outcomes]
        return Figure(
            model=subject.model.name,
            condition=condition.name,
            severity=condition.severity,
            bound=condition.bound,
            images=images,
            correct=np.array(correct),
            predicted=self._class_of_output[subject][[outcome.predicted for outcome in outcomes]],
            details=details if checked else None,
            findings=validity.validate(condition.checks, correct, details) if checked and condition.severity else (),
        )

    def _info(self) -> dict[str, Any]:
        return {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "models": {subject.model.name: _described(subject.model) for subject in self.subjects},
            "data": self.dataset.describe()
            | {"classes": list(self.dataset.class_names), "class_ids": self.dataset.class_ids},
            "settings": self.settings.model_dump(mode="json"),
            "severity_table": severity_table(self.settings.attack),
            "requirements": stored_form(self.requirements),
            "warnings": self.warnings,
            "versions": {"robustsign": __version__, "python": platform.python_version()}
            | {name: metadata.version(name) for name in _LIBRARIES},
            "hardware": describe_device(self.subjects[0].model.device),
        }


def sample_sizes(attack: AttackSettings) -> dict[str, int | None]:
    usual = {
        "clean": None,
        "corruptions": attack.corruption_images,
        "linf": attack.linf_images,
        "stickers": attack.sticker_images,
        "certificates": attack.linf_images,
        "views": attack.view_images,
    }
    return {kind: attack.limit or attack.first or count for kind, count in usual.items()}


def _named_apart(models: Sequence[Model]) -> list[Model]:
    taken = [model.name for model in models]
    return [
        model.named(f"{model.name} ({taken[:index].count(model.name) + 1})") if model.name in taken[:index] else model
        for index, model in enumerate(models)
    ]


def _described(model: Model) -> dict[str, Any]:
    facts = {key: value for key, value in model.card.items() if key not in ("architecture", "history", "recipe")}
    return facts | {
        "digest": model.digest,
        "input_size": model.target.size,
        "resize": str(model.framing),
        "gradients": bool(model.target.surrogates),
    }
