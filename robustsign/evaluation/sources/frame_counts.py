"""What a detector's boxes say of whole frames: its false alarms, its precision, and in a video its phantoms."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np

from robustsign.attacks.approaches.rules import NOTHING, rule_named
from robustsign.data.labelled_frames import LabelledFrame, LabelledFrames
from robustsign.evaluation.sources.frame_pictures import imagined_in
from robustsign.evaluation.sources.pictures import FrameRecord
from robustsign.evaluation.sources.precision import average_precision
from robustsign.models.detectors.tracking import SignTracker
from robustsign.results.false_alarms import FrameCounts, Phantoms

_MOST_FOR_PRECISION = 500  # frames of a video, evenly spaced. Their boxes must all be held at once


def frame_counts(
    frames: LabelledFrames,
    sampled: Sequence[LabelledFrame],
    record_of: Callable[[int], FrameRecord],
    outputs: np.ndarray,
    rule: str | None,
) -> FrameCounts:
    false_alarms = []
    imagined = []
    labelled = []
    found = []
    ignored = []
    step = ceil(len(sampled) / _MOST_FOR_PRECISION) if frames.video else 1
    for position, frame in enumerate(sampled):
        record = record_of(frame.number)
        false_alarms.append(len(record["false_alarms"]))
        imagined.append([record["boxes"][row] for row in imagined_in(record)])
        if position % step == 0:
            classes = outputs[frames.dataset.labels[list(frame.signs)]]
            labelled.append(np.column_stack([np.reshape(record["signs"], (-1, 4)), classes]))
            found.append(np.reshape(record["boxes"], (-1, 6)))
            ignored.append(np.reshape(record.get("ignored", []), (-1, 6)))
    return FrameCounts(
        false_alarms=false_alarms,
        groups=frames.groups(sampled),
        ap50=average_precision(labelled, found, ignored),
        numbers=[frame.number for frame in sampled],
        imagined=list(map(len, imagined)),
        phantoms=_phantoms(frames, dict(zip(sampled, imagined, strict=True)), rule) if rule else None,
    )


def _phantoms(frames: LabelledFrames, imagined: dict[LabelledFrame, list[list[float]]], rule: str) -> Phantoms | None:
    """Follow the imagined boxes through a video, and let the rule decide on each track. That takes every frame."""
    video = frames.video
    if not video or len(imagined) < len(frames.every):
        return None
    if video.number(frames.every[-1].path) - video.number(frames.every[0].path) >= len(frames.every):
        return None
    start = frames.time_of(frames.every[0])
    seconds = frames.time_of(frames.every[-1]) - start + 1 / video.rate
    if not any(imagined.values()):
        return Phantoms(start, seconds, [])
    tracker = SignTracker(video.rate)
    for frame in frames.every:
        rows = np.reshape(imagined[frame], (-1, 6))
        tracker.add_frame(frames.time_of(frame), rows[:, :4], rows[:, 4], rows[:, 5].astype(int))
    # A car acts on a decision at once, also on one that a later tie takes back.
    accepted = [track for track in tracker.tracks if (rule_named(rule).running(track.readings) != NOTHING).any()]
    return Phantoms(start, seconds, [track.sightings[0].time for track in accepted])
