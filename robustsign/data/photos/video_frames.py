"""Any frame of a video by its number. None is kept, so a long video takes no more memory than a short one."""

from bisect import bisect_left, bisect_right
from collections.abc import Generator
from itertools import count, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from PIL import Image

from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.core.progress import progress
from robustsign.data.photos.check_log import CheckLog
from robustsign.data.photos.video import Matrix, Video

if TYPE_CHECKING:
    from av import VideoFrame

Numbered = Generator[tuple[int, "VideoFrame"], None, None]


class _Index(TypedDict):
    times: list[float]
    stamps: list[int]  # as the file states them. Empty where they do not tell the frames apart
    key_frames: list[int]
    turns: list[tuple[int, Matrix]]  # from which frame on each display matrix holds
    rate: float


class VideoFrames:
    """A frame's name is the video's path, a # and its number from 0."""

    def __init__(self, path: Path, log: CheckLog) -> None:
        self.path = path
        self.digest = storage.file_digest(path)
        key = log.key_within(self.digest, "index")
        self._index: _Index = log.get(key) or _index_of(Video(path))
        if key and not log.get(key):
            log.add(key, self._index)
        self.times = self._index["times"]  # in seconds
        self.rate = self._index["rate"]  # frames a second
        self._video = Video(path)
        self._coming: Numbered | None = None
        self._next = 0

    def __len__(self) -> int:
        return len(self.times)

    def name(self, number: int) -> str:
        return f"{self.path}#{number:07}"

    @staticmethod
    def number(name: str) -> int:
        return int(name.rpartition("#")[2])

    def open(self, name: str) -> Image.Image:
        """Decode onwards where the frame lies a little ahead, and else from the key frame before it."""
        import av

        wanted = self.number(name)
        keys = self._index["key_frames"] if self._index["stamps"] else []
        start = keys[bisect_right(keys, wanted) - 1] if keys and keys[0] <= wanted else 0
        try:
            frame = self._onwards_to(wanted) if start <= self._next <= wanted else None
            # A container may seek too far. Reading from the start is slow, but always right.
            for first in dict.fromkeys((start, 0)):
                if frame is None:
                    self._coming = self._numbered_from(first)
                    frame = self._onwards_to(wanted)
        except av.FFmpegError as error:
            raise InputError(f"{self.path} cannot be read at frame {wanted} ({error.strerror}).") from error
        if frame is None:
            raise InputError(f"{self.path} no longer has the frame {wanted}. It was changed during the run.")
        matrix = next(matrix for first, matrix in reversed(self._index["turns"]) if first <= wanted)
        return self._video.picture(frame, matrix)

    def _onwards_to(self, wanted: int) -> "VideoFrame | None":
        for number, frame in self._coming or ():
            self._next = number + 1
            if number >= wanted:
                return frame if number == wanted else None
        return None

    def _numbered_from(self, first: int) -> Numbered:
        if not first:
            yield from zip(count(), Video(self.path).decoded_from(None))
            return
        stamps = self._index["stamps"]
        is_whole = False  # until a key frame, pictures lack what they are built on
        for frame in Video(self.path).decoded_from(stamps[first]):
            is_whole |= bool(frame.key_frame)
            number = bisect_left(stamps, frame.pts or 0)
            if is_whole and stamps[number : number + 1] == [frame.pts]:
                yield number, frame


def _index_of(video: Video) -> _Index:
    """Decode every frame once. What a container says of its frames need not be what its decoder gives."""
    stamps = []
    key_frames = []
    turns: list[tuple[int, Matrix]] = []
    with progress(f"Checking {video.path.name}", video.length) as advance:
        for number, (frame, matrix) in enumerate(video.decoded()):
            if frame.pts is not None:
                stamps.append(frame.pts)
            if frame.key_frame:
                key_frames.append(number)
            if not turns or turns[-1][1] != matrix:
                turns.append((number, matrix))
            advance(1)
    can_seek = len(stamps) == len(video.times) and all(one < other for one, other in pairwise(stamps))
    times = [round(time, 6) for time in video.times]
    return _Index(times=times, stamps=stamps if can_seek else [], key_frames=key_frames, turns=turns, rate=video.rate)
