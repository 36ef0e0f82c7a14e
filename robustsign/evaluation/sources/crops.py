"""Signs as a classifier gets them: each fills a picture of its own."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Self

import numpy as np
import torch

from robustsign.attacks.batch import Batch
from robustsign.attacks.condition import Condition
from robustsign.attacks.legibility import CleanSigns
from robustsign.attacks.photos import SignPhoto
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.sign import Crop
from robustsign.attacks.target import Target, decide, is_near_tie, scores_of_all, split_stages
from robustsign.attacks.trial import Trial
from robustsign.core.errors import InputError
from robustsign.data.surroundings import surroundings
from robustsign.evaluation.sources.pictures import Pictures, Reader, Work
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.threats.combinations import AttackUnder
from robustsign.threats.threat import BaseThreat, Corruption

_LONGEST_BATCH = 256
_MOST_PHOTO_PIXELS = 2**22  # of a batch's photos at their own size


@dataclass(frozen=True, eq=False)
class CropPictures(Pictures):
    ids: Sequence[int]
    pixels: np.ndarray
    labels: np.ndarray  # the classes of the data
    seed: int = 0
    regions: np.ndarray | None = None
    surroundings: np.ndarray | None = None
    approach_ids: Sequence[int] | None = None
    boxes: np.ndarray | None = None
    photos: Sequence[SignPhoto] | None = None
    _on_device: dict[torch.device, Batch] = field(default_factory=dict, init=False)  # converted once for all threats
    _clean_signs: dict[torch.device, CleanSigns] = field(default_factory=dict, init=False)  # likewise

    def part(self, rows: slice) -> Self:
        if len(self.ids[rows]) == len(self.ids):
            return self
        return replace(
            self,
            ids=self.ids[rows],
            pixels=self.pixels[rows],
            labels=self.labels[rows],
            regions=None if self.regions is None else self.regions[rows],
            surroundings=None if self.surroundings is None else self.surroundings[rows],
            approach_ids=self.approach_ids and self.approach_ids[rows],
            boxes=None if self.boxes is None else self.boxes[rows],
            photos=self.photos and self.photos[rows],
        )

    def clean(self) -> list[np.ndarray]:
        return list(self.pixels)

    def corrupted(self, corruption: Corruption, device: torch.device) -> list[np.ndarray]:
        return list(to_bytes(corruption.apply(self._converted(device))))

    def read(self, corruption: Corruption, readers: Sequence[Reader]) -> list[Work]:
        device = readers[0].model.device
        clean = self._converted(device)
        changed = corruption.changed(clean)
        if device not in self._clean_signs:
            self._clean_signs[device] = CleanSigns(clean.images, clean.boxes_or_whole)
        legible = self._clean_signs[device].are_legible(changed.images, changed.boxes)
        targets = [reader.model.as_classifier().target for reader in readers]
        done = []
        for reader, scores in zip(readers, scores_of_all(targets, changed.images), strict=True):
            answers, near_ties, ratings = torch.stack([decide(scores), is_near_tie(scores), legible]).tolist()
            outcomes = Trial.without_attacker(answers, reader.outputs[self.labels].tolist(), near_ties, ratings)
            done.append(Work(dict(zip(self.ids, outcomes, strict=True))))
        return done

    def signs(self, threat: BaseThreat, reader: Reader) -> list[Crop]:
        target = reader.model.as_classifier().target
        singles = self.batch(reader).singles()
        if isinstance(threat, AttackUnder):
            return [_under(threat, single, target) for single in singles]
        return [Crop(single, target) for single in singles]

    def batch(self, reader: Reader) -> Batch:
        device = reader.model.device
        return replace(self._converted(device), labels=torch.tensor(reader.outputs[self.labels], device=device))

    def _converted(self, device: torch.device) -> Batch:
        if device not in self._on_device:
            self._on_device[device] = Batch(
                images=to_floats(self.pixels, device),
                labels=torch.tensor(self.labels, device=device),
                ids=self.ids,
                seed=self.seed,
                regions=None if self.regions is None else torch.tensor(self.regions, device=device),
                surroundings=None if self.surroundings is None else to_floats(self.surroundings, device),
                approach_ids=self.approach_ids,
                boxes=None if self.boxes is None else torch.tensor(self.boxes, dtype=torch.float32, device=device),
                photos=self.photos,
            )
        return self._on_device[device]


def _under(threat: AttackUnder, single: Batch, target: Target) -> Crop:
    corruption = threat.condition
    condition = Condition(
        lambda images: corruption.apply(single.with_images(images)), corruption.changed(single).boxes_or_whole[0]
    )
    # A region that only the condition needs must not confine the attack.
    attacked = replace(single, regions=None) if threat.attack.inputs.regions == "none" else single
    return Crop(attacked, condition.before(target), condition)


class CropSource(SignSource):
    on_frames = False

    def load(self, subject: Subject, units: Sequence[int], *threats: BaseThreat) -> CropPictures:
        dataset = self.dataset
        view = units, subject.model.size, subject.model.framing
        regions = {threat.inputs.regions for threat in threats} - {"none"}
        shows_surroundings = any(threat.inputs.surroundings for threat in threats)
        model = subject.model
        boxes = dataset.sign_boxes(units).tolist()
        sizes = dataset.sign_sizes(units).tolist()
        photos = None
        if any(threat.inputs.photos for threat in threats):
            fit = partial(model.framing.fitted, model.size)
            photos = [
                SignPhoto(np.asarray(dataset.sign(unit)), tuple(box), fit, self.seed, unit)
                for unit, box in zip(units, boxes, strict=True)
            ]
        return CropPictures(
            ids=units,
            pixels=dataset.pixels(*view),
            labels=dataset.labels[units],
            seed=self.seed,
            regions=dataset.regions(*view, required="required" in regions) if regions else None,
            surroundings=surroundings(dataset, *view) if shows_surroundings else None,
            approach_ids=self.approaches.first_frames(units) if self.approaches else None,
            boxes=np.array([model.framing.box(box, size, model.size) for box, size in zip(boxes, sizes, strict=True)]),
            photos=photos,
        )

    def warnings(self, threats: Sequence[BaseThreat]) -> list[str]:
        if unsuited := [threat.name for threat in threats if not self.can_meet(threat)]:
            raise InputError(f"{unsuited[0]} is for detectors. A classifier takes whatever it is given for a sign.")
        return []

    def usual_batch_length(self, subject: Subject, threat: BaseThreat) -> int:
        length = min(_LONGEST_BATCH, int(threat.sample.batch) // prod(subject.model.size))
        if threat.inputs.photos:
            length = min(length, _MOST_PHOTO_PIXELS // int(self.dataset.sign_sizes(subject.order).prod(1).mean()))
        return max(1, length)

    def sharing_key(self, subject: Subject, threat: BaseThreat) -> Hashable:
        """Models can share corrupted pixels, or a trunk's passes under stickers."""
        model = subject.model.as_classifier()
        shared = {"size": None, "trunk": id(split_stages(model.target.judge)[0]), "none": subject}
        return model.size, model.framing, model.device, shared[threat.sample.shared_by]
