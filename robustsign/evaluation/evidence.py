"""Pictures and measurements for the report, taken while the models and the data are at hand."""

import re
from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.stickers.search import harm_map
from robustsign.attacks.target import TwoStage, decide
from robustsign.data.sheets import png
from robustsign.evaluation import rejection
from robustsign.evaluation.conditions import Attack, Condition, Corruption
from robustsign.evaluation.physical import PhysicalAttack
from robustsign.evaluation.runner import Runner, Subject
from robustsign.models import defences
from robustsign.models.model import Model
from robustsign.results import names
from robustsign.results.files import EVIDENCE, pictures_digest
from robustsign.results.results import Figure, Results

_EXAMPLES = {"upper": 200, "measured": 3, "lower": 0}  # saved per figure; corruptions can be made again from the seed
_LATENT_IMAGES = 64


@torch.no_grad()
def collect_evidence(results: Results, runner: Runner, origins: Mapping[Figure, tuple[Subject, Condition]]) -> None:
    collector = _Collector(results, runner)
    for figure, (subject, condition) in origins.items():
        if results.is_headline(figure):
            collector.add(figure, subject, condition)
    results.info["evidence_sha256"] = pictures_digest(results.pictures)  # which also marks it as whole


class _Collector:
    def __init__(self, results: Results, runner: Runner) -> None:
        self.results, self.runner = results, runner
        results.info |= {key: kind() for key, kind in EVIDENCE.items()}

    def add(self, figure: Figure, subject: Subject, condition: Condition) -> None:
        rows = self._failures(figure)
        images = figure.images[rows].tolist()
        if isinstance(condition, Attack):
            stored = self.runner.store.outcomes(self.runner.job(subject, condition), images, examples=True)
            examples = np.array([outcome.example for outcome in stored], np.uint8)
        else:
            examples = (
                to_bytes(condition.apply(self.runner.batch(subject, images))) if images else np.empty(0, np.uint8)
            )
        for row, example in zip(rows, examples, strict=True):
            self._save_example(figure, subject, row, example)
        self._save_sample(figure, subject, condition, examples)
        if condition.name == "sticker":
            self._save_maps(figure, subject)
        if condition.name == names.STICKER_3D:
            self.results.info["stickers_3d"] += PhysicalAttack(self.runner).exported(
                self.results, figure, self._folder(subject)
            )
        if rejection.applies(self.results, figure, subject):
            self.results.info["rejection"] += rejection.curve(self.results, self.runner, figure, subject, condition)
        if condition.name == "clean" and subject.model.inner:
            self._note_cost(figure, subject, subject.model.inner)
        if isinstance(subject.model.target.judge, TwoStage):
            self._explain_latents(figure, subject, condition, rows, examples)

    def _note_cost(self, figure: Figure, subject: Subject, bare: Model) -> None:
        parts = np.array_split(figure.images, ceil(len(figure.images) / _LATENT_IMAGES))
        batches = (self.runner.batch(subject, part.tolist()) for part in parts)
        right = sum(int((decide(bare.target.judge(batch.images)) == batch.labels).sum()) for batch in batches)
        cost = defences.cost(subject.model, self.runner.batch(subject, parts[0].tolist()).images)
        self.results.info["patch_cleanser"][figure.model] = cost | {"bare_accuracy": right / len(figure.images)}

    def _failures(self, figure: Figure) -> np.ndarray:
        """The rows that the condition itself made wrong."""
        caused = ~figure.correct
        if figure.details:
            caused &= ["attack" in details for details in figure.details]
        elif figure.condition != "clean":
            caused &= self.results.headline()["clean"][figure.model].correct_on(figure.images)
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

    def _save_example(self, figure: Figure, subject: Subject, row: int, example: np.ndarray) -> None:
        image = int(figure.images[row])
        label = int(self.runner.dataset.labels[image])
        self.results.info["examples"].append(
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

    def _save_sample(self, figure: Figure, subject: Subject, condition: Condition, examples: np.ndarray) -> None:
        """One picture per condition, of the same well-lit image where no attack has to succeed for it."""
        if condition.name in self.results.info["samples"] or condition.bound == "lower":
            return
        if not isinstance(condition, Attack):
            candidates = figure.images[:16].tolist()
            clearest = candidates[int(self.runner.batch(subject, candidates).images.std((1, 2, 3)).argmax())]
            examples = to_bytes(condition.apply(self.runner.batch(subject, [clearest])))
        if len(examples):
            self.results.info["samples"][condition.name] = self._keep(
                examples[0], "pictures", "threats", condition.name
            )

    def _save_maps(self, figure: Figure, subject: Subject) -> None:
        by_class: dict[int, dict[int, np.ndarray]] = {}
        for image, details in zip(figure.images.tolist(), figure.details or (), strict=True):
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
            self.results.info["sticker_maps"].append(entry | {"clean": self._clean(subject, next(iter(maps)))})

    def _explain_latents(
        self, figure: Figure, subject: Subject, condition: Condition, rows: np.ndarray, examples: np.ndarray
    ) -> None:
        model, network = subject.model, subject.model.target.judge
        architecture = model.card.get("architecture", {})
        if not isinstance(network, TwoStage) or architecture.get("head") != "spn":
            return
        reads = architecture["reads"]
        report = self.results.info["latents"].setdefault(model.name, {"names": list(reads), "shifts": {}})
        if "traversals.png" in model.pictures:
            report["traversals"] = f"pictures/traversals-{self.results.models.index(model.name) + 1}.png"
            self.results.pictures[report["traversals"]] = model.pictures["traversals.png"]

        def latents(images: Tensor) -> Tensor:
            return network.trunk(images)[:, list(reads.values())]

        failures = latents(to_floats(examples, model.device)) if len(rows) else None
        if isinstance(condition, Corruption):
            batch = self.runner.batch(subject, figure.images[:_LATENT_IMAGES].tolist())
            shift = latents(condition.apply(batch)) - latents(batch.images)
        elif isinstance(condition, Attack) and failures is not None:
            shift = failures - latents(self.runner.batch(subject, figure.images[rows].tolist()).images)
        else:
            return
        deviations = shift.new_tensor(model.card["latent_deviations"])[list(reads.values())].clamp(min=1e-6)
        report["shifts"][condition.name] = (shift.abs().mean(0) / deviations).tolist()
        if failures is not None and figure.predicted[rows[0]] >= 0:
            example = self.results.info["examples"][-len(rows)]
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
