"""Signs as a detector gets them: in whole frames, beside frames that have none."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from robustsign.attacks.detectors.detector import rescaled
from robustsign.attacks.photos import SignPhoto
from robustsign.config.attack import AttackSettings
from robustsign.config.model import MAX_FRAME_SIDE
from robustsign.core import storage
from robustsign.core.errors import InputError, some
from robustsign.data.approaches import Approaches
from robustsign.data.labelled_frames import LabelledFrame, LabelledFrames
from robustsign.data.loading import with_paths_as_named
from robustsign.evaluation.sources.frame_counts import frame_counts
from robustsign.evaluation.sources.frame_pictures import Frame, FramePictures, fitted_frame
from robustsign.evaluation.sources.ignored import ignored_in
from robustsign.evaluation.sources.pictures import FrameRecord
from robustsign.evaluation.sources.source import SignSource
from robustsign.evaluation.subject import Subject
from robustsign.results.false_alarms import FrameCounts
from robustsign.results.results import MISSED
from robustsign.threats.corruptions import CLEAN
from robustsign.threats.threat import BaseThreat, Corruption

_FRAMES_PER_BATCH = 4  # under a corruption. An attack takes so long that each sign is stored by itself


class FrameSource(SignSource):
    on_frames = True

    def __init__(
        self, frames: LabelledFrames, approaches: Approaches | None, seed: int, settings: AttackSettings
    ) -> None:
        super().__init__(frames.dataset, approaches, seed)
        self.frames = frames
        self.rule = settings.decision
        self.showings = frames.showings(settings.phantom_seconds)
        stretches = self.showings.frames
        order = range(len(stretches)) if settings.first else np.random.default_rng(seed).permutation(len(stretches))
        self._scenes = np.concatenate([stretches[number] for number in order])

    def load(self, subject: Subject, units: Sequence[int], *threats: BaseThreat) -> FramePictures:
        if any(threat.about.counts_frames for threat in threats):
            scenes = [self._loaded(subject, self.frames.of_scene(unit), with_photo=False) for unit in units]
            return FramePictures(units, scenes, self.seed)
        wanted = list(map(self.frames.of_unit, units))
        with_photos = any(threat.inputs.photos for threat in threats)
        if with_photos:  # each sign is at its own distance, and so gets a frame to itself
            wanted = [replace(frame, number=unit, signs=(unit,)) for unit, frame in zip(units, wanted, strict=True)]
        loaded = {frame: self._loaded(subject, frame, with_photos) for frame in dict.fromkeys(wanted)}
        return FramePictures(units, [loaded[frame] for frame in wanted], self.seed)

    def usual_batch_length(self, subject: Subject, threat: BaseThreat) -> int:
        return _FRAMES_PER_BATCH if isinstance(threat, Corruption) else 1

    def sharing_key(self, subject: Subject, threat: BaseThreat) -> Hashable:
        return subject

    def units(self, subject: Subject, threat: BaseThreat, signs: np.ndarray) -> np.ndarray:
        if isinstance(threat, Corruption) and not threat.inputs.photos:
            return np.unique([frame.number for frame in self.sampled(subject, signs)])
        return super().units(subject, threat, signs)

    def sampled(self, subject: Subject, signs: np.ndarray) -> list[LabelledFrame]:
        """Return the frames that a corruption meets: those of the signs, and their share of the others."""
        return self.frames.sampled(signs, subject.order, self.seed)

    def counts(
        self, subject: Subject, signs: np.ndarray, record_of: Callable[[int], FrameRecord]
    ) -> FrameCounts | None:
        """Return the false alarms and the average precision of a figure. Both need labelled boxes."""
        if not self.frames.are_placed:
            return None
        return frame_counts(self.frames, self.sampled(subject, signs), record_of, subject.outputs, self.rule)

    def pool(self, subject: Subject, threat: BaseThreat) -> np.ndarray:
        return self._scenes if threat.about.counts_frames else subject.order

    def grouping(self, units: np.ndarray) -> Approaches | None:
        return self.showings if len(units) and units[0] >= len(self.dataset) else self.approaches

    def listed(self, units: np.ndarray) -> pd.DataFrame:
        is_sign = units < len(self.dataset)
        frames = list(map(self.frames.of_scene, units[~is_sign].tolist()))
        columns = {"file": [frame.name for frame in frames], "label": MISSED, "group": self.frames.groups(frames)}
        signs = super().listed(units[is_sign])
        return pd.concat([signs, pd.DataFrame(columns, units[~is_sign])]) if frames else signs

    def can_meet(self, threat: BaseThreat) -> bool:
        return super().can_meet(threat) and (self.frames.are_placed or not threat.about.counts_frames)

    def warnings(self, threats: Sequence[BaseThreat]) -> list[str]:
        unmet = {threat.name: threat.why_not_on_frames for threat in threats if not self.can_meet(threat)}
        reasons = "; ".join(f"{name}, as {reason}" for name, reason in unmet.items())
        if unmet and {threat.name for threat in threats} == {CLEAN.name, *unmet}:
            raise InputError(f"These threats do not suit a detector here: {reasons}.")
        found = [f"These threats do not suit a detector here, and are untested: {reasons}."] if unmet else []
        users = [threat.name for threat in threats if isinstance(threat, Corruption) and threat.author]
        if users:
            found.append(
                f"The labelled boxes stay put under {some(users)}. If it moves the signs, its figure is too low."
            )
        if not self.frames.are_placed:
            found.append(
                f"{self.dataset.source} has no boxes. A sign counts as found by a box anywhere in its photo, and "
                "false alarms and average precision are not measured."
            )
        if self.frames.bad:
            bad = with_paths_as_named(Path(self.dataset.source), self.frames.bad)
            found.append(f"Unreadable frames without signs were skipped ({len(bad)}): {some(bad, 3)}.")
        return found

    def notes(self, subjects: Sequence[Subject]) -> list[str]:
        found = []
        for subject in subjects:
            facts = subject.model.card["detector"]
            found.append(
                f"{subject.model.name} is read as a detector in the {facts['layout']} layout, "
                f"with a threshold of {facts['score']:g}."
            )
        if self.frames.are_placed and not self.frames.empty:
            found.append("Every test frame holds a sign, so false alarms on frames without signs are not measured.")
        return found

    def assumptions(self) -> list[str]:
        return [] if self.frames.are_placed else ["a box anywhere in a photo is on its sign"]

    def identity(self) -> list[object]:
        return [storage.digest([frame.number for frame in self.frames.empty])]

    @cached_property
    def _usual_side(self) -> float:
        """The median sign's shorter side, in the camera's pixels."""
        boxes = self.dataset.sign_boxes(self.dataset.indices("test"))
        return float(np.median((boxes[:, 2:] - boxes[:, :2]).min(1)))

    def _loaded(self, subject: Subject, labelled: LabelledFrame, with_photo: bool) -> Frame:
        detector = subject.model.as_detector().pipeline
        photo = self.frames.pixels(labelled)
        size = photo.shape[0], photo.shape[1]
        if max(detector.working_size(size)) > MAX_FRAME_SIDE:
            raise InputError(
                f"{labelled.name} is {size[1]}×{size[0]} px, and {subject.model.name} takes frames as they "
                f"are, for which the limit is {MAX_FRAME_SIDE} px a side. Scale the frames and their boxes down."
            )
        pixels = detector.fitted(photo)
        ignored = ignored_in(self.dataset, labelled.path, size, subject)
        ignored[:, :4] = rescaled(torch.from_numpy(ignored[:, :4]), size, pixels.shape).numpy()
        boxes = self.frames.boxes(labelled, size)
        frame = Frame(
            number=labelled.number,
            pixels=pixels,
            signs=labelled.signs,
            boxes=rescaled(torch.from_numpy(boxes), size, pixels.shape).numpy(),
            labels=self.dataset.labels[list(labelled.signs)],
            are_placed=self.frames.are_placed,
            coarsest_size=min(size, detector.scaled_size(size), key=max),
            ignored=ignored,
            sign_side=max(1, int(self._usual_side * min(np.divide(pixels.shape[:2], size)))),
        )
        if with_photo:  # the frame then stands for one sign, and counts no false alarms
            fit = partial(fitted_frame, (pixels.shape[0], pixels.shape[1]), detector.resize)
            of_sign = SignPhoto(photo, tuple(boxes[0].tolist()), fit, self.seed, labelled.signs[0], is_frame=True)
            frame = replace(frame, photo=of_sign, ignored=ignored[:0])
        if not (self.approaches and labelled.number in self.frames.of_sign):
            return frame
        drive_id = self.frames.drives(self.approaches)[labelled.signs[0]]
        return replace(frame, approach_ids=self.approaches.first_frames(labelled.signs), drive_id=drive_id)
