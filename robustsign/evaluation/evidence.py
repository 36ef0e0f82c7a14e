"""Pictures and measurements for the report, taken while the models and the data are at hand."""

import re
from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.stickers.search import harm_map
from robustsign.attacks.target import TwoStage, decide
from robustsign.core import storage
from robustsign.data.sheets import png
from robustsign.evaluation import rejection
from robustsign.evaluation.runner import PlannedFigure, Runner, Subject
from robustsign.models import defences
from robustsign.models.model import Model
from robustsign.results.files import stored_evidence
from robustsign.results.results import AccuracyFigure, Results
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import Measured, Threat

_EXAMPLES = {"upper": 200, "measured": 3, "lower": 0}  # saved per figure; corruptions can be made again from the seed
_LATENT_IMAGES = 64
_REVISION = 1  # raise it when what is collected changes


@torch.no_grad()
def add_evidence(
    results: Results, runner: Runner, origins: Mapping[AccuracyFigure, PlannedFigure], earlier: Path | None
) -> None:
    """Takes it over from the folder `earlier` if that holds the same, and else collects it."""
    key = storage.digest([_REVISION, results.info["key"], results.classes, results.info["requirements"]])
    if earlier and (stored := stored_evidence(earlier, key)):
        results.evidence, results.pictures = stored
        return
    collector = _Collector(results, runner, origins)
    for figure in origins:
        if figure.is_headline:
            collector.add(figure)
    results.evidence.evidence_key = key


class _Collector:
    def __init__(self, results: Results, runner: Runner, origins: Mapping[AccuracyFigure, PlannedFigure]) -> None:
        self.results, self.runner, self.origins = results, runner, origins

    def add(self, figure: AccuracyFigure) -> None:
        planned, rows = self.origins[figure], self._failures(figure)
        subject, threat, images = planned.subject, planned.threat, figure.images[rows].tolist()
        if isinstance(threat, Measured) and images:
            examples = to_bytes(threat.apply(self.runner.batch(subject, images)))
        else:
            examples = np.array([outcome.example for outcome in self.runner.outcomes(planned, images)], np.uint8)
        for row, example in zip(rows, examples, strict=True):
            self._save_example(figure, subject, row, example)
        self._save_sample(figure, subject, threat, examples)
        self._save_maps(figure, subject)
        self._save_exports(planned)
        if rejection.applies(self.results, figure, subject):
            self.results.evidence.rejection += rejection.curve(self.results, self.runner, figure, planned)
        if threat == CLEAN and subject.model.inner:
            self._note_cost(figure, subject, subject.model.inner)
        if isinstance(subject.model.target.judge, TwoStage):
            self._explain_latents(figure, subject, threat, rows, examples)

    def _save_exports(self, planned: PlannedFigure) -> None:
        subject, name = planned.subject, planned.threat.name
        if controls := [p for p in self.origins.values() if p.subject is subject and p.threat.about.control_of == name]:
            outcomes = {p.threat.name: self.runner.outcomes(p) for p in (controls[0], planned)}
            for row, files in planned.threat.exports(self.runner.dataset, planned.images.tolist(), outcomes):
                stem = f"pictures/{self._folder(subject)}/sticker-3d-{self.results.classes.index(row['class'])}"
                self.results.pictures |= {f"{stem}-{kind}.png": file for kind, file in files.items()}
                paths = {kind: f"{stem}-{kind}.png" for kind in files}
                self.results.evidence.stickers_3d.append(paths | {"model": subject.model.name} | row)

    def _note_cost(self, figure: AccuracyFigure, subject: Subject, bare: Model) -> None:
        parts = np.array_split(figure.images, ceil(len(figure.images) / _LATENT_IMAGES))
        batches = (self.runner.batch(subject, part.tolist()) for part in parts)
        right = sum(int((decide(bare.target.judge(batch.images)) == batch.labels).sum()) for batch in batches)
        cost = defences.cost(subject.model, self.runner.batch(subject, parts[0].tolist()).images)
        self.results.evidence.patch_cleanser[figure.model] = cost | {"bare_accuracy": right / len(figure.images)}

    def _failures(self, figure: AccuracyFigure) -> np.ndarray:
        """The rows that the condition itself made wrong."""
        caused = ~figure.correct
        if figure.details:
            caused &= ["attack" in details for details in figure.details]
        elif figure.condition != "clean":
            caused &= self.results.clean_correct(figure)
        return np.flatnonzero(caused)[: _EXAMPLES[figure.bound]]

    def _keep(self, image: np.ndarray, *parts: object) -> str:
        path = "/".join(map(_file_name, parts)) + ".png"
        self.results.pictures[path] = png(image)
        return path

    def _folder(self, subject: Subject) -> str:
        return _file_name(f"{self.results.models.index(subject.model.name) + 1}-{subject.model.name}")

    def _clean(self, subject: Subject, image: int) -> str:
        size, framing = subject.model.target.size, subject.model.framing
        path = f"examples/clean-{size[0]}x{size[1]}-{framing}/{image}.png"
        if path not in self.results.pictures:
            self.results.pictures[path] = png(self.runner.dataset.pixels([image], size, framing)[0])
        return path

    def _save_example(self, figure: AccuracyFigure, subject: Subject, row: int, example: np.ndarray) -> None:
        image = int(figure.images[row])
        label = int(self.runner.dataset.labels[image])
        self.results.evidence.examples.append(
            {
                "model": figure.model,
                "condition": figure.condition,
                "severity": figure.severity,
                "image": image,
                "label": label,
                "true_output": int(subject.outputs[label]),
                "predicted": int(figure.predicted[row]),
                "file": self._keep(example, "examples", self._folder(subject), figure.condition, image),
                "clean": self._clean(subject, image),
            }
        )

    def _save_sample(self, figure: AccuracyFigure, subject: Subject, threat: Threat, examples: np.ndarray) -> None:
        """One picture per condition, of the same well-lit image where no attack has to succeed for it."""
        if threat.name in self.results.evidence.samples or figure.bound == "lower":
            return
        if isinstance(threat, Measured):
            candidates = figure.images[:16].tolist()
            clearest = candidates[int(self.runner.batch(subject, candidates).images.std((1, 2, 3)).argmax())]
            examples = to_bytes(threat.apply(self.runner.batch(subject, [clearest])))
        if len(examples):
            self.results.evidence.samples[threat.name] = self._keep(examples[0], "pictures", "threats", threat.name)

    def _save_maps(self, figure: AccuracyFigure, subject: Subject) -> None:
        by_class: dict[int, dict[int, np.ndarray]] = {}
        for image, details in zip(figure.images.tolist(), figure.details or (), strict=False):
            if "harm_map" in details:
                by_class.setdefault(int(self.runner.dataset.labels[image]), {})[image] = harm_map(
                    details, subject.model.target.size
                )
        for label, maps in sorted(by_class.items()):
            # From the sticker's corner to its centre. No corner lies in the margin that wraps round.
            share = np.roll(np.mean(list(maps.values()), 0), figure.severity // 2, (0, 1))
            path = self._keep(
                (255 * share).round().astype(np.uint8), "pictures", self._folder(subject), f"sticker-map-{label}"
            )
            entry = {"model": figure.model, "label": label, "images": len(maps), "file": path}
            self.results.evidence.sticker_maps.append(entry | {"clean": self._clean(subject, next(iter(maps)))})

    def _explain_latents(
        self, figure: AccuracyFigure, subject: Subject, threat: Threat, rows: np.ndarray, examples: np.ndarray
    ) -> None:
        model, network = subject.model, subject.model.target.judge
        architecture = model.card.get("architecture", {})
        if not isinstance(network, TwoStage) or architecture.get("head") != "spn":
            return
        reads = architecture["reads"]
        report = self.results.evidence.latents.setdefault(model.name, {"names": list(reads), "shifts": {}})
        if "traversals.png" in model.pictures:
            report["traversals"] = f"pictures/traversals-{self.results.models.index(model.name) + 1}.png"
            self.results.pictures[report["traversals"]] = model.pictures["traversals.png"]

        def latents(images: Tensor) -> Tensor:
            return network.trunk(images)[:, list(reads.values())]

        failures = latents(to_floats(examples, model.device)) if len(rows) else None
        if isinstance(threat, Measured) and threat != CLEAN:
            batch = self.runner.batch(subject, figure.images[:_LATENT_IMAGES].tolist())
            shift = latents(threat.apply(batch)) - latents(batch.images)
        elif figure.bound == "upper" and failures is not None:
            shift = failures - latents(self.runner.batch(subject, figure.images[rows].tolist()).images)
        else:
            return
        deviations = shift.new_tensor(model.card["latent_deviations"])[list(reads.values())].clamp(min=1e-6)
        report["shifts"][threat.name] = (shift.abs().mean(0) / deviations).tolist()
        if failures is not None and figure.predicted[rows[0]] >= 0:
            example = self.results.evidence.examples[-len(rows)]
            clean = latents(self.runner.batch(subject, [example["image"]]).images)
            # Later conditions replace earlier ones, so a sticker is explained if one succeeded.
            report["failure"] = example | _spn_evidence(
                network, torch.cat([clean, failures[:1]]), example["true_output"]
            )


def _file_name(part: object) -> str:
    return re.sub(r"[^\w+-]", "_", str(part), flags=re.ASCII)[:80]


def _spn_evidence(network: Any, latents: Tensor, true_output: int) -> dict[str, Any]:
    """For a clean and a failing code: each latent's log-likelihood ratio of the true to the wrong class."""
    spn = network.head.classifier
    wrong_output = int(spn(latents)[1].argmax())
    ratios = []
    for observed in torch.eye(latents.shape[1], device=latents.device):
        likelihoods = spn(latents, observed) - spn.log_priors
        ratios.append((likelihoods[:, true_output] - likelihoods[:, wrong_output]).tolist())
    return {"evidence": ratios, "circuit": spn.circuits[true_output]}
