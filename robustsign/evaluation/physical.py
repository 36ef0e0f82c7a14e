"""`sticker_3d`: one sticker per class is searched for on fresh scenes, and judged on the test scenes in PyBullet."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from typing import Any

import numpy as np
import torch
from PIL import Image

from robustsign.attacks.harness import Batch, LinfBudget, Outcome, Trial
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.repair import repaired_surrogates
from robustsign.attacks.stickers.on_face import Search, Views, face_placements
from robustsign.attacks.target import decide
from robustsign.core.devices import seed_torch
from robustsign.core.progress import progress
from robustsign.data.sheets import png
from robustsign.data.street import street_of
from robustsign.evaluation.conditions import Sticker3d
from robustsign.evaluation.runner import Runner, Subject
from robustsign.models.model import Model
from robustsign.results import names
from robustsign.results.results import Figure, Results
from robustsign.sim.street.camera import resize_matrix
from robustsign.sim.street.faces import TEXELS, Design
from robustsign.sim.street.shots import Shot, Street
from robustsign.sim.street.textures import as_image

_PRINT_SIDE = 480  # px of an exported sticker
Rendering = tuple[Shot, np.ndarray, np.ndarray, np.ndarray]  # a shot: as it is, with a white face, and its mask


def side_in_texels(design: Design, centimetres: float) -> int:
    return max(1, round(centimetres / 100 / design.side * TEXELS))


def with_sticker(face: np.ndarray, sticker: np.ndarray, corner: Sequence[int]) -> np.ndarray:
    (top, left), stuck = corner, face.copy()
    stuck[top : top + len(sticker), left : left + len(sticker)] = sticker / 255
    return stuck


def search_renderings(street: Street, count: int) -> list[Rendering]:
    """Every sign in scenes that no split has."""
    from robustsign.sim.street.scene import opened

    renderings = []
    for number in range(count):
        with opened(street, "search", number) as scene:
            first = number * len(street.designs) % street.per_scene
            for shot in (street.shot("search", number, first + label) for label in range(len(street.designs))):
                raw, visible = scene.raw(shot)
                renderings.append((shot, raw, scene.raw(shot, np.ones_like(shot.face))[0], visible))
    return renderings


def projected(street: Street, renderings: Sequence[Rendering], model: Model) -> Views:
    def stacked(arrays: Any) -> torch.Tensor:
        return torch.tensor(np.array(list(arrays)), dtype=torch.float32, device=model.device)

    (shots, raws, whites, masks), size = zip(*renderings, strict=True), street.size
    rows, columns = (
        stacked(resize_matrix(size, length, model.framing.resize) @ shot.view.resolution_matrix(size) for shot in shots)
        for length in model.target.size
    )
    return Views(
        raw=to_floats(np.array(raws), model.device).contiguous(),
        white=to_floats(np.array(whites), model.device).contiguous(),
        visible=stacked(masks)[:, None] > 0,
        texels=stacked(shot.design.in_texels(shot.view.on_face(size)) for shot in shots),
        colours=stacked(shot.view.colour_matrix() for shot in shots),
        rows=rows,
        columns=columns,
    )


@dataclass
class PhysicalAttack:
    """Runs in this process, as all images of a class share one search."""

    runner: Runner
    _renderings: list[Rendering] = field(default_factory=list)

    @cached_property
    def street(self) -> Street:
        origin = self.runner.dataset.origin
        assert origin
        return street_of(origin.folder, origin.recipe)

    def run(self, count: int | None) -> None:
        work = list(self._pending(count))
        with progress("Stickers in 3D", sum(len(images) for *_, images in work)) as advance:
            for subject, conditions, images in work:
                for condition, outcomes in zip(conditions, self._attack(subject, conditions[0], images), strict=True):
                    self.runner.store.add(self.runner.job(subject, condition), images, outcomes)
                self.runner.store.commit()
                advance(len(images))

    def _pending(self, count: int | None) -> Iterator[tuple[Subject, list[Sticker3d], list[int]]]:
        runner, labels = self.runner, self.runner.dataset.labels
        for subject in runner.subjects:
            if conditions := [condition for condition in subject.conditions if isinstance(condition, Sticker3d)]:
                images = subject.order[:count]
                images = images[~runner.store.finished(runner.job(subject, conditions[0]), images)]
                for label in np.unique(labels[images]):
                    yield subject, conditions, images[labels[images] == label].tolist()

    def _attack(self, subject: Subject, condition: Sticker3d, images: list[int]) -> tuple[list[Outcome], list[Outcome]]:
        """For images of one class: the outcomes with the sticker in its place, and in a random place."""
        label = int(self.runner.dataset.labels[images[0]])
        design, model = self.street.designs[label], subject.model
        seed_torch(self.runner.seed, label)
        trial = Trial(model.target, self.runner.batch(subject, images), LinfBudget(0))  # for the clean outcomes
        side = side_in_texels(design, condition.severity)
        corners = face_placements(torch.from_numpy((design.abroad or design).outline), side)
        trial.note(torch.arange(len(images)), placements=len(corners))
        if not len(corners) or not trial.standing.any():
            return trial.outcomes, trial.outcomes
        self._renderings = self._renderings or search_renderings(self.street, condition.views)
        views = projected(self.street, self._renderings[label :: len(self.street.designs)], model)
        search = Search(views, model.target.judge, int(subject.outputs[label]), side)
        found = search.best(corners, repaired_surrogates(trial)[0], condition.steps)
        sticker = to_bytes(found.pixels[None])[0]
        trial.note(trial.survivors(), no_gradient=not found.had_gradient, sticker=b64encode(png(sticker)).decode())
        placed, random = list(trial.outcomes), list(trial.outcomes)
        for row, rng in zip(trial.survivors().tolist(), trial.generators(trial.survivors(), "anywhere"), strict=True):
            places = found.corner, corners[rng.integers(len(corners))].tolist()
            rendered = self._rendered(trial.batch, model, row, sticker, places)
            with torch.no_grad():
                answers = decide(model.target.judge(to_floats(rendered, model.device))).tolist()
            for outcomes, place, image, answer in zip((placed, random), places, rendered, answers, strict=True):
                fooled, details = answer != search.label, outcomes[row].details | {"position": place}
                won = {"attack": names.STICKER_3D} if fooled else {}
                outcomes[row] = Outcome(not fooled, answer, details | won, image if fooled else None)
        return placed, random

    def _rendered(
        self, batch: Batch, model: Model, row: int, sticker: np.ndarray, corners: Sequence[Sequence[int]]
    ) -> np.ndarray:
        """A test image rendered again with the sticker at each corner, as the model would get it."""
        from robustsign.sim.street.scene import opened

        dataset, image = self.runner.dataset, batch.ids[row]
        assert dataset.origin
        where = str(dataset.splits[image]), int(dataset.origin.scenes[image])
        shot = self.street.shot(*where, int(dataset.origin.slots[image]))
        with opened(self.street, *where) as scene:
            photos = [shot.view.developed(scene.raw(shot, with_sticker(shot.face, sticker, c))[0]) for c in corners]
        return np.array([model.framing.image(Image.fromarray(photo), model.target.size) for photo in photos])

    def exported(self, results: Results, figure: Figure, folder: str) -> Iterator[dict[str, Any]]:
        """Per class: the sticker to print, its place, and the views that it fooled. Adds the pictures to `results`."""
        labels, random = results.labels(figure.images), results.headline()[names.STICKER_3D_RANDOM][figure.model]
        tried = np.array(["sticker" in details for details in figure.details or ()])
        for label in np.unique(labels[tried]).tolist():
            rows, design = np.flatnonzero(tried & (labels == label)), self.street.designs[label]
            details = (figure.details or ())[rows[0]]
            sticker, corner = np.asarray(Image.open(BytesIO(b64decode(details["sticker"])))), details["position"]
            right, down = 100 * design.side * ((np.array(corner[::-1]) + len(sticker) / 2) / TEXELS - 0.5)
            face = np.where(design.outline[..., None], with_sticker(design.new_face(), sticker, corner), 1)
            files = {kind: f"pictures/{folder}/sticker-3d-{label}-{kind}.png" for kind in ("print", "placed")}
            to_print = Image.fromarray(sticker).resize((_PRINT_SIDE,) * 2, Image.Resampling.NEAREST)
            to_print.save(file := BytesIO(), "PNG", dpi=(2.54 * _PRINT_SIDE / figure.severity,) * 2)
            results.pictures |= {files["print"]: file.getvalue(), files["placed"]: png(np.asarray(as_image(face)))}
            yield files | {
                "model": figure.model,
                "class": design.name,
                "side_cm": figure.severity,
                "right_cm": round(right, 1),  # of its centre, from the sign's
                "up_cm": round(-down, 1),
                "views": len(rows),  # that were read correctly without it
                "fooled": int((~figure.correct[rows]).sum()),
                "fooled_at_random": int((~random.correct[rows]).sum()),
            }
