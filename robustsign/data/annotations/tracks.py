"""Lays the tracks of an annotation file on the frames of a video."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePath, PureWindowsPath

import numpy as np

from robustsign.core.errors import InputError, some
from robustsign.core.numbers import decimal_number, whole_number
from robustsign.data.annotations.format import Annotations
from robustsign.data.photos.video import is_video
from robustsign.data.photos.video_frames import VideoFrames
from robustsign.data.reading.listing import FRAME_COLUMNS, Listing, ListingEntry

_TIME_COLUMNS = ("time", "seconds")


def listing(layout: str, found: Annotations, video: VideoFrames) -> Listing:
    signs, frames, ignored = (_of_video(part, found, video) for part in (found.signs, found.frames, found.ignored))
    if not signs:
        raise InputError(f"{found.path} has no box for {video.path.name}.")
    if untracked := [sign for sign in signs if not sign.group]:
        raise InputError(
            f"{len(untracked):,} boxes in {found.path} have no track. Give the boxes of each sign a number of their "
            "own, in a column track or in the key track_id."
        )
    notes = [*found.notes, *_put_on_frames([*signs, *frames, *ignored], found, video)]
    boxed = {sign.path for sign in signs}
    described = boxed | {frame.path for frame in frames} if frames else set(map(video.name, range(len(video))))
    if len(described) < len(video):
        notes.append(
            f"{found.path} describes {len(described):,} of the {len(video):,} frames. The others are left out."
        )
    if gaps := [] if frames else list(_in_gaps(signs, video)):
        notes.append(
            f"A track has no box in {len(gaps):,} frames between two that it has. A detection there is not judged."
        )
    return Listing(
        video.path.parent,
        f"video with {layout}",
        signs,
        unusable=found.unusable,
        notes=notes,
        of_frames=True,
        empty_frames=[ListingEntry(name, "") for name in sorted(described - boxed)],
        ignored=[*ignored, *gaps],
        label_files=[found.path],
        video=video,
    )


def _of_video(entries: Sequence[ListingEntry], found: Annotations, video: VideoFrames) -> list[ListingEntry]:
    """Leave out the entries that name another video. One number of a video does not say which file it is."""
    if len(numbered := {entry.columns.get("video_id") for entry in entries}) > 1:
        raise InputError(f"{found.path} holds the tracks of {len(numbered)} videos. Export each by itself.")
    names = [PureWindowsPath(entry.columns.get("video") or entry.path) for entry in entries]
    return [
        entry
        for entry, name in zip(entries, names, strict=True)
        if not (is_video(name) or entry.columns.get("video")) or name.stem == video.path.stem
    ]


def _put_on_frames(entries: Sequence[ListingEntry], found: Annotations, video: VideoFrames) -> list[str]:
    """Give each entry its frame's name, number and time. Return a note where the file counts from 1."""
    times = np.array(video.times)
    numbers = [_frame_number(entry, found, times) for entry in entries]
    first = int(min(numbers) >= 1 and max(numbers) == len(video))
    if beyond := sorted({number for number in numbers if not 0 <= number - first < len(video)}):
        raise InputError(
            f"{found.path} names the frames {some(beyond, 3)}, but {video.path.name} has the frames 0 to "
            f"{len(video) - 1}. Is it the file of this video?"
        )
    for entry, number in zip(entries, numbers, strict=True):
        kept = {name: cell for name, cell in entry.columns.items() if name not in (*FRAME_COLUMNS, *_TIME_COLUMNS)}
        entry.path = video.name(number - first)
        entry.columns = kept | {"frame": str(number - first), "time": f"{times[number - first]:.6f}"}
        entry.split = None
    return [f"{found.path} is taken to count frames from 1, as it has a frame {len(video):,}."] if first else []


def _frame_number(entry: ListingEntry, found: Annotations, times: np.ndarray) -> int:
    """Take it from a column, from a time in seconds, or from the end of an image's name."""
    for name in (*FRAME_COLUMNS, *_TIME_COLUMNS):
        if cell := entry.columns.get(name):
            if name in FRAME_COLUMNS and (number := whole_number(cell)) is not None:
                return number
            seconds = decimal_number(cell) if name in _TIME_COLUMNS else None
            if seconds is not None and 0 <= seconds <= times[-1] + 1:
                return int(np.abs(times - seconds).argmin())
            raise InputError(f"{found.path} has the {name} '{cell}', which is none of this video's.")
    digits = None if is_video(PurePath(entry.path)) else re.search(r"(\d+)$", PureWindowsPath(entry.path).stem)
    if not digits:
        raise InputError(f"{found.path} does not say in which frame each box lies. Give it a column frame or time.")
    return int(digits[1])


def _in_gaps(signs: Sequence[ListingEntry], video: VideoFrames) -> Iterator[ListingEntry]:
    """Yield a box for each frame that a track skips, on the straight way between its neighbours."""
    for before, after in pairwise(sorted(signs, key=lambda sign: (sign.group, sign.path))):
        if before.group == after.group and before.box and after.box:
            first = video.number(before.path)
            boxes = np.linspace(before.box.corners, after.box.corners, video.number(after.path) - first + 1)
            for step, corners in enumerate(boxes[1:-1].tolist(), 1):
                yield replace(before, path=video.name(first + step), box=replace(before.box, corners=tuple(corners)))
