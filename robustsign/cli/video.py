"""`predict` on a video: each sign's readings over time, and its decision."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from robustsign.attacks.approaches.rules import NOTHING, flickers, rule_named, settling_frame
from robustsign.cli.terminal import print_table, say
from robustsign.core.errors import InputError
from robustsign.core.progress import progress
from robustsign.data.photos.video import Video
from robustsign.models.detectors.tracking import SignTracker, Track
from robustsign.models.model import Detector, Model
from robustsign.report.wording import counted

USUAL_RULES = ("last", "majority")


def predict_video(path: Path, model: Model, rules: Sequence[str]) -> None:
    if not isinstance(model, Detector):
        raise InputError(
            f"{model.name} reads crops of one sign, and cannot find signs in the video {path}. "
            "Give a detector as --model, and this one as --classifier to read what that finds."
        )
    video = Video(path)
    tracker = SignTracker(video.rate)
    with progress(f"Frames of {path.name}", video.length) as advance:
        for frame in video.frames():
            found = model.pipeline.find(np.array(frame), model.device)
            parts = (part.cpu().numpy() for part in (found.boxes, found.scores, found.classes))
            tracker.add_frame(video.times[-1], *parts)
            advance(1)
    say(f"{path}, {model.name}: {counted(len(tracker.tracks), 'sign')} in {counted(tracker.frames, 'frame')}.")
    for number, track in enumerate(tracker.tracks, 1):
        say(f"\nSign {number}: {_whereabouts(track)}")
        _print_readings(track, model)
        for rule in rules:
            say(f"Decision by {rule}: {_decision(track, rule, model)}")


def class_name(model: Model, output: int) -> str:
    return "no answer" if output < 0 else model.class_names[output] if model.class_names else str(output)


def _whereabouts(track: Track) -> str:
    start = track.sightings[0].time
    end = track.sightings[-1].time
    seen = f"seen in {counted(len(track.sightings), 'frame')} from {start:.1f} s to {end:.1f} s"
    return "{}, last at left {:.0f}, top {:.0f}, right {:.0f}, bottom {:.0f}.".format(seen, *track.sightings[-1].box)


def _print_readings(track: Track, model: Model) -> None:
    """Print a row for each stretch of equal readings. Frames count from 1."""
    rows = []
    frame = track.sightings[0].frame
    by_frame = {sighting.frame: sighting for sighting in track.sightings}
    for reading, stretch in groupby(track.readings.tolist()):
        first = frame
        frame += len(list(stretch))
        frames = _span(first + 1, frame)
        if reading == NOTHING:
            rows.append((frames, "", "missed"))
        else:
            rows.append((frames, _span(by_frame[first].width, by_frame[frame - 1].width), class_name(model, reading)))
    print_table(("frames", "width in px", "reading"), rows)


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"


def _decision(track: Track, rule: str, model: Model) -> str:
    running = rule_named(rule).running(track.readings)
    if running[-1] == NOTHING:
        return "none."
    frame = track.sightings[0].frame + int(settling_frame(running))
    width = next(sighting.width for sighting in track.sightings if sighting.frame == frame)
    changes = counted(int(flickers(running)), "change of mind", "changes of mind")
    return f"{class_name(model, int(running[-1]))}, settled from frame {frame + 1} at {width} px, with {changes}."
