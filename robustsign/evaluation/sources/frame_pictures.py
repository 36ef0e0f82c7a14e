"""Whole frames, loaded for a detector. A corruption changes a frame once for all its signs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Self

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.condition import Condition
from robustsign.attacks.detectors.boxes import LEAST_OVERLAP, Detections, LabelledBoxes, whole_pixels
from robustsign.attacks.detectors.detector import Size, rescaled, resized
from robustsign.attacks.detectors.scene import FrameScene
from robustsign.attacks.detectors.sign import SignInFrame
from robustsign.attacks.legibility import is_legible_in_frame
from robustsign.attacks.photos import Box, SignPhoto
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.sign import Sign
from robustsign.attacks.trial import Trial
from robustsign.evaluation.sources.ignored import not_ignored
from robustsign.evaluation.sources.pictures import FrameRecord, Pictures, Reader, Work
from robustsign.models.model import Model
from robustsign.threats.combinations import AttackUnder
from robustsign.threats.threat import BaseThreat, Corruption

_LEAST_SCORE_FOR_PRECISION = 0.001  # average precision sweeps the threshold down to here


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame at the detector's working size."""

    number: int
    pixels: np.ndarray
    signs: Sequence[int]
    boxes: np.ndarray
    labels: np.ndarray  # the classes of the data
    are_placed: bool
    coarsest_size: tuple[int, int]  # as the camera took it or as the network takes it, whichever is smaller
    ignored: np.ndarray  # as `ignored_in` gives them
    sign_side: int  # of a usual sign in such frames
    approach_ids: Sequence[int] = ()  # under a decision rule: of its signs
    drive_id: int | None = None  # under a decision rule: shared by all frames that approaches link
    photo: SignPhoto | None = None  # for a threat that needs it. The frame then stands for one of its signs

    def labelled(self, reader: Reader) -> LabelledBoxes:
        device = reader.model.device
        labels = torch.tensor(reader.outputs[self.labels], device=device)
        return LabelledBoxes(torch.tensor(self.boxes, device=device), labels, self.are_placed)

    def image(self, device: torch.device) -> Tensor:
        return to_floats(self.pixels[None], device)

    def scene(self, reader: Reader, unit: int, seed: int) -> FrameScene:
        image = self.image(reader.model.device)
        ignored = image.new_tensor(self.ignored[:, :4])
        detector = reader.model.as_detector().pipeline
        return FrameScene(detector, image, self.labelled(reader), ignored, self.sign_side, unit, seed)

    def under(self, corruption: Corruption, seed: int, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return an image of this frame as the corruption leaves it, and its boxes: the signs', then the ignored."""
        boxes = torch.tensor(np.concatenate([self.boxes, self.ignored[:, :4]]), device=image.device)
        for step in corruption.steps:
            image, boxes = self._after(step, seed, image, boxes)
        return image, boxes

    def _after(self, corruption: Corruption, seed: int, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        batch = Batch(image, boxes.new_zeros(1, dtype=torch.long), [self.number], seed)
        if corruption.on_frames == "sign":
            return self._on_each_sign(corruption, batch, boxes[: len(self.boxes)]), boxes
        drive = None if self.drive_id is None else [self.drive_id]
        batch = replace(batch, approach_ids=drive, coarsest_size=self.coarsest_size)
        if self.photo and corruption.inputs.photos:
            changed = corruption.changed(replace(batch, photos=[self.photo]))
            return changed.images, changed.boxes_or_whole
        if corruption.moves_signs and len(boxes):
            boxes = torch.stack([_moved(box, corruption, batch) for box in boxes])
        return corruption.apply(batch), boxes

    def _on_each_sign(self, corruption: Corruption, batch: Batch, boxes: Tensor) -> Tensor:
        frame = batch.images.clone()
        for index, box in enumerate(boxes):
            sign = frame[..., *whole_pixels(box, (frame.shape[2], frame.shape[3]))]
            # A frame's number is its first sign's position in the dataset, and the others follow it.
            ids = [self.number + index]
            approach = self.approach_ids[index : index + 1]
            sign.copy_(corruption.apply(replace(batch, images=sign, ids=ids, approach_ids=approach)))
        return frame


def _moved(box: Tensor, corruption: Corruption, batch: Batch) -> Tensor:
    """Send a picture of the box through the same warp. A sign that is pushed out of the frame keeps its box."""
    left, top, right, bottom = box.clamp(min=0).round().long().tolist()
    picture = torch.zeros_like(batch.images)
    picture[..., top:bottom, left:right] = 1
    places = (corruption.apply(replace(batch, images=picture))[0, 0] > 0.5).nonzero().flip(1)
    return torch.cat([places.amin(0), places.amax(0) + 1]).to(box) if len(places) else box


@dataclass(frozen=True, eq=False)
class FramePictures(Pictures):
    ids: Sequence[int]
    frames: Sequence[Frame]  # of each row
    seed: int
    clean_scores: dict[tuple[Model, int], list[Tensor]] = field(default_factory=dict)  # by the model and the sign

    def part(self, rows: slice) -> Self:
        return replace(self, ids=self.ids[rows], frames=self.frames[rows])

    def clean(self) -> list[np.ndarray]:
        return [frame.pixels for frame in self.frames]

    def corrupted(self, corruption: Corruption, device: torch.device) -> list[np.ndarray]:
        return [to_bytes(frame.under(corruption, self.seed, frame.image(device))[0])[0] for frame in self.frames]

    def read(self, corruption: Corruption, readers: Sequence[Reader]) -> list[Work]:
        done = [Work({}) for _ in readers]
        for _, of_one_size in groupby(self.frames, lambda frame: frame.pixels.shape):
            frames = list(of_one_size)
            clean = [frame.image(readers[0].model.device) for frame in frames]
            changed = [frame.under(corruption, self.seed, image) for frame, image in zip(frames, clean, strict=True)]
            legible = list(map(_legibility, frames, clean, changed))
            images = torch.cat([image for image, _ in changed]) if len(frames) > 1 else changed[0][0]
            for reader, work in zip(readers, done, strict=True):
                detector = reader.model.as_detector().pipeline
                found = detector.detect(images, _LEAST_SCORE_FOR_PRECISION)
                for frame, (_, boxes), detections, ratings in zip(frames, changed, found, legible, strict=True):
                    _add_frame(work, frame, boxes, detections, reader, ratings)
        return done

    def signs(self, threat: BaseThreat, reader: Reader) -> Sequence[Sign]:
        if threat.about.counts_frames:
            return [frame.scene(reader, unit, self.seed) for unit, frame in zip(self.ids, self.frames, strict=True)]
        detector = reader.model.as_detector().pipeline
        signs = []
        for sign_id, frame in zip(self.ids, self.frames, strict=True):
            pixels = frame.image(reader.model.device)
            index = frame.signs.index(sign_id)
            sign = SignInFrame.of(detector, pixels, frame.labelled(reader), index, threat.on_frames == "sign")
            sign = replace(
                sign, id=sign_id, seed=self.seed, clean_scores=self.clean_scores.setdefault((reader.model, sign_id), [])
            )
            signs.append(_under(threat.condition, sign, frame) if isinstance(threat, AttackUnder) else sign)
        return signs


def _under(corruption: Corruption, sign: SignInFrame, frame: Frame) -> SignInFrame:
    def change(pictures: Tensor) -> Tensor:
        return torch.cat([frame.under(corruption, sign.seed, picture)[0] for picture in pictures.split(1)])

    _, boxes = frame.under(corruption, sign.seed, sign.frame)
    moved = replace(sign.labelled, boxes=boxes[: len(frame.signs)])
    return replace(sign, condition=Condition(change, boxes[sign.index]), moved=moved)


def _legibility(frame: Frame, clean: Tensor, changed: tuple[Tensor, Tensor]) -> list[bool]:
    image, boxes = changed
    if not frame.signs:
        return []
    pairs = zip(clean.new_tensor(frame.boxes), boxes, strict=False)
    return [bool(is_legible_in_frame(clean, before, image, after)) for before, after in pairs]


def fitted_frame(size: Size, method: str, pixels: np.ndarray, box: Box) -> tuple[np.ndarray, Box]:
    """Return a frame at a detector's working size, and where a box of it lies there."""
    left, top, right, bottom = rescaled(torch.tensor(box), pixels.shape, size).tolist()
    return to_bytes(resized(to_floats(pixels[None]), size, method))[0], (left, top, right, bottom)


def _add_frame(work: Work, frame: Frame, boxes: Tensor, every: Detections, reader: Reader, legible: list[bool]) -> None:
    """Grade one frame. `boxes` are as `Frame.under` gives them, and `every` has detections below the threshold too."""
    detector = reader.model.as_detector().pipeline
    labelled = replace(frame.labelled(reader), boxes=boxes[: len(frame.boxes)])
    found = every.only(every.scores >= detector.least_score)
    near_ties = labelled.near_ties(every, detector.least_score, detector.classes)
    outcomes = Trial.without_attacker(
        labelled.answers(found, detector.classes),
        labelled.labels.tolist(),
        [index in near_ties for index in range(len(frame.signs))],
        legible,
    )
    work.outcomes.update(zip(frame.signs, outcomes, strict=True))
    record = FrameRecord(signs=labelled.boxes.tolist(), boxes=as_rows(every), false_alarms=labelled.false_alarms(found))
    if len(frame.ignored):
        ignored = np.column_stack([boxes[len(frame.boxes) :].tolist(), frame.ignored[:, 4:]])
        record["ignored"] = ignored.tolist()
        record["false_alarms"] = not_ignored(record["false_alarms"], record["boxes"], ignored)
    work.frames[frame.number] = record


def imagined_in(record: FrameRecord) -> list[int]:
    """Return the rows of those false alarms that lie on no labelled sign."""
    rows = record["false_alarms"]
    if not (rows and record["signs"]):
        return rows
    signs = LabelledBoxes(torch.tensor(record["signs"]), torch.empty(0))
    overlaps = signs.overlaps(torch.tensor([record["boxes"][row][:4] for row in rows])).amax(1)
    return [row for row, overlap in zip(rows, overlaps.tolist(), strict=True) if overlap < LEAST_OVERLAP]


def as_rows(found: Detections) -> list[list[float]]:
    """Return the left, top, right, bottom, score and class of each box."""
    parts = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    return [[*(round(edge, 2) for edge in box), round(score, 6), output] for box, score, output in parts]
