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
from robustsign.config.settings import Settings
from robustsign.core import storage
from robustsign.core.devices import describe_device
from robustsign.core.errors import InputError
from robustsign.data import gtsrb
from robustsign.data.dataset import Dataset
from robustsign.data.sampling import stratified_order, training_splits
from robustsign.evaluation import cluster, transfer
from robustsign.evaluation.envelope import envelope
from robustsign.evaluation.evidence import collect_evidence
from robustsign.evaluation.matching import outputs_of_classes
from robustsign.evaluation.probe import preprocessing_warnings
from robustsign.evaluation.runner import PlannedFigure, Runner, Subject
from robustsign.evaluation.shards import Executor, Worker
from robustsign.evaluation.store import OutcomeStore
from robustsign.models.model import Model
from robustsign.results.derived import EVERY_THREAT, cross_checked, every_threat
from robustsign.results.files import take_over_evidence
from robustsign.results.requirements import check_names, read_requirements, stored_form
from robustsign.results.results import AccuracyFigure, Results
from robustsign.threats.catalogue import Catalogue
from robustsign.threats.threat import Request

log = logging.getLogger(__name__)
_LIBRARIES = ("torch", "numpy", "scipy", "pillow", "onnxruntime", "onnx2pytorch", "spflow", "imagecorruptions-imaug")


class Evaluation:
    """Checks its inputs when made, so that bad ones fail before any long work."""

    def __init__(
        self,
        models: Sequence[Model],
        dataset: Dataset,
        settings: Settings,
        helper: Model | None = None,
        threats: Sequence[Any] = (),
    ) -> None:
        """`helper` is a model to transfer examples from, and `threats` are the user's, as Python objects."""
        attack = settings.attack
        if attack.limit and attack.first:
            raise InputError("--limit draws a sample and --first takes the first images. Give only one of them.")
        self.dataset, self.settings, self.warnings = dataset, settings, list(dataset.notes)
        catalogue = Catalogue(attack, threats)
        self.threats = catalogue.descriptions(attack) | {EVERY_THREAT.name: EVERY_THREAT}
        for threat in catalogue.chosen(Request(attack)):
            models = [threat.model_for(model, attack) for model in models]
        self.subjects = [self._subject(model) for model in _named_apart(models)]
        self.helper = helper and self._subject(helper)
        self.figures = [
            PlannedFigure(subject, threat, subject.order[: threat.sample.size(attack)])
            for subject in self.subjects
            for threat in catalogue.planned(
                Request(attack, subject.model, dataset, subject.order.tolist(), helper.digest if helper else "")
            )
        ]
        if any(figure.threat.needs_regions for figure in self.figures):
            dataset.regions(self.subjects[0].order[:1], (1, 1))  # raises where the data has none
        self.classes = list(dataset.class_names)
        self._class_of_output = {subject: self._name_outputs(subject) for subject in self.subjects}
        self.requirements = read_requirements(Path(settings.attack.require)) if settings.attack.require else []
        model_names = [subject.model.name for subject in self.subjects]
        check_names(self.requirements, model_names, self.classes, dataset.class_ids, self.threats)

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
        return Subject(model, outputs, order)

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
            runner.run(execute, [figure for figure in self.figures if figure.subject.can_face(figure.threat)])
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

    def _results(self, runner: Runner) -> tuple[Results, dict[AccuracyFigure, PlannedFigure]]:
        origins: dict[AccuracyFigure, PlannedFigure] = {}
        figures: list[AccuracyFigure] = []
        for subject in self.subjects:
            faced = {
                self._figure(runner, p): p for p in self.figures if p.subject is subject and subject.can_face(p.threat)
            }
            own = {cross_checked(figure, list(faced)): planned for figure, planned in faced.items()}
            origins |= own
            figures += [*own, every_threat(list(own))] if self.settings.attack.suite == "audit" else own
        skipped = [
            {"model": p.subject.model.name, "condition": p.threat.name}
            for p in self.figures
            if p not in origins.values()
        ]
        tested = np.unique(np.concatenate([figure.images for figure in figures]))
        files, groups = [self.dataset.files[image] for image in tested], self.dataset.groups_or_singles()[tested]
        images = pd.DataFrame({"file": files, "label": self.dataset.labels[tested], "group": groups}, tested)
        jobs = [
            (f.model, runner.job_key(p.subject, p.threat), storage.digest(f.images.tolist()))
            for f, p in origins.items()
        ]
        results = Results(
            figures,
            images,
            self.classes,
            self._info() | {"key": storage.digest(jobs), "not_measured": skipped},
            self.threats,
        )
        results.info["envelope"] = list(envelope(results, self.dataset))
        return results, origins

    def _figure(self, runner: Runner, planned: PlannedFigure) -> AccuracyFigure:
        threat, about, outcomes = planned.threat, self.threats[planned.threat.name], runner.outcomes(planned)
        correct, details, checked = (
            [o.correct for o in outcomes],
            [o.details for o in outcomes],
            about.kind != "measured",
        )
        findings = validity.validate(threat.checks, correct, details) if checked and threat.severity else []
        return AccuracyFigure(
            model=planned.subject.model.name,
            threat=about,
            severity=threat.severity,
            images=planned.images,
            correct=np.array(correct),
            predicted=self._class_of_output[planned.subject][[outcome.predicted for outcome in outcomes]],
            details=details if checked else None,
            findings=[finding for finding in findings if finding.check not in about.skipped_checks],
        )

    def _info(self) -> dict[str, Any]:
        return {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "models": {subject.model.name: _described(subject.model) for subject in self.subjects},
            "data": self.dataset.describe()
            | {"classes": list(self.dataset.class_names), "class_ids": self.dataset.class_ids},
            "settings": self.settings.model_dump(mode="json"),
            "severity_table": self.settings.attack.table,
            "requirements": stored_form(self.requirements),
            "warnings": self.warnings,
            "versions": {"robustsign": __version__, "python": platform.python_version()}
            | {name: metadata.version(name) for name in _LIBRARIES},
            "hardware": describe_device(self.subjects[0].model.device),
        }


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
