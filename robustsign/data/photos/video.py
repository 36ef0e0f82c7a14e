"""Reads a video, one frame at a time, with the times, colours and orientation that its file states."""

import logging
import math
from collections.abc import Generator, Iterator
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageOps

from robustsign.core.errors import InputError
from robustsign.core.extras import require_extra
from robustsign.core.text import refuse_lfs_pointer
from robustsign.data.photos.decoding import MAX_PIXELS

if TYPE_CHECKING:
    from av import VideoFrame

log = logging.getLogger(__name__)
_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".flv", ".3gp", ".ogv", ".h264", ".h265", ".hevc"),
}
_USUAL_RATE = 30
_HDR_CURVES = {16: "PQ", 18: "HLG"}  # by their numbers in ITU-T H.273
_LIMIT = f"the limit of {MAX_PIXELS:,} pixels"

Matrix = list[list[int]]  # 2×2
_NO_TURN = [[1, 0], [0, 1]]


def is_video(path: PurePath) -> bool:
    return path.suffix.lower() in _SUFFIXES


class Video:
    def __init__(self, path: Path) -> None:
        require_extra("video", "A video")
        import av

        if not path.is_file():
            raise InputError(f"There is no video {path}.")
        refuse_lfs_pointer(path)
        # FFmpeg itself must know the limit: it decodes a few frames to open a file, and later frames may be larger.
        limit = {"max_pixels": str(MAX_PIXELS)}
        try:
            # The full path, as a colon in a short one could name a protocol.
            self._file = av.open(str(path.resolve()), options=limit, metadata_errors="ignore")
        except av.FFmpegError as error:
            raise InputError(f"{path} is not a video, or it is damaged or cut short ({error.strerror}).") from error
        if not self._file.streams.video:
            raise InputError(f"{path} holds no pictures.")
        self.path = path
        self._stream = self._file.streams.video[0]
        decoder = self._stream.codec_context
        if decoder is None:
            raise InputError(f"{path} is in a coding that FFmpeg cannot decode. Save it anew as H.264.")
        decoder.options = limit
        self._shown_width(decoder.width, decoder.height)
        if curve := _HDR_CURVES.get(decoder.color_trc):
            log.warning("%s is HDR (%s), so its frames are read paler than it looks. Save it as SDR.", path, curve)
        self.rate = float(self._stream.average_rate or self._stream.guessed_rate or _USUAL_RATE)  # frames a second
        self._is_avi = self._file.format.name == "avi"
        self._start = (self._file.start_time or 0) / av.time_base
        self._duration = self._stated_duration()
        self.length = self._stream.frames or round(self._duration * self.rate)  # 0 if unknown
        self.times: list[float] = []  # of each frame that has been read, in seconds as a player counts them

    def frames(self) -> Iterator[Image.Image]:
        """Yield the frames upright and with square pixels, as a player shows them. A video can be read only once."""
        return (self.picture(frame, matrix) for frame, matrix in self.decoded())

    def picture(self, frame: "VideoFrame", matrix: Matrix) -> Image.Image:
        return _upright(frame.to_image(width=self._shown_width(frame.width, frame.height)), matrix)

    def decoded_from(self, stamp: int | None) -> Generator["VideoFrame", None, None]:
        """Yield the bare frames from the key frame at or before this time stamp, or else from the start."""
        with self._file:
            if stamp is not None:
                self._file.seek(stamp, stream=self._stream)
            yield from self._file.decode(self._stream)

    def decoded(self) -> Iterator[tuple["VideoFrame", Matrix]]:
        """Yield each bare frame with the matrix that turns it upright, and note its time."""
        import av

        matrix = _NO_TURN
        with self._file:
            try:
                for frame in self._file.decode(self._stream):
                    self.times.append(self._time_of(frame))
                    matrix = _display_matrix(frame) or matrix  # H.264 may state it in key frames only
                    yield frame, matrix
            except av.FFmpegError as error:
                raise InputError(
                    f"{self.path} cannot be read after {len(self.times)} frames ({error.strerror}). It is damaged or "
                    f"cut short, or its next frame is over {_LIMIT}. Copy it again, or save it anew with a video tool."
                ) from error
        if not self.times:
            raise InputError(f"{self.path} holds no frames that can be read.")
        end = self.times[-1] + 1 / self.rate
        if end < 0.9 * self._duration:
            log.warning("%s ends after %.1f of its %.1f s, so it may be cut short.", self.path, end, self._duration)

    def _stated_duration(self) -> float:
        """Return the length in seconds that the file states, or 0."""
        import av

        ticks = self._stream.frames if self._is_avi else self._stream.duration  # FFmpeg shortens a cut AVI's duration
        if ticks:
            return float(ticks * self._stream.time_base)
        return max((self._file.duration or 0) / av.time_base - self._start, 0)  # Matroska states where it ends

    def _shown_width(self, width: int, height: int) -> int:
        """Return a frame's width in square pixels. Refuse a frame that is too large."""
        shown = round(width * (self._stream.sample_aspect_ratio or 1))
        widest = max(width, shown)
        if widest * height > MAX_PIXELS:
            raise InputError(f"{self.path} has frames of {widest}×{height}, over {_LIMIT}. Scale it down.")
        return shown

    def _time_of(self, frame: "VideoFrame") -> float:
        """Return when the frame is shown. Each time is later than the one before."""
        unit = self._stream.time_base
        # AVI keeps only the times of decoding, and FFmpeg's guess at the others is out of order.
        stamp = frame.dts if self._is_avi else frame.pts
        step = float(frame.duration * unit) or 1 / self.rate
        expected = self.times[-1] + step if self.times else 0.0
        if stamp is None:  # a bare stream, such as .h264
            return expected
        time = float(stamp * unit) - self._start
        if self.times and time < self.times[-1] - step:  # the clock starts again, as in clips that were joined
            self._start -= expected - time
            return expected
        return max(time, self.times[-1] + 1e-6) if self.times else max(time, 0.0)


def _display_matrix(frame: "VideoFrame") -> Matrix | None:
    stated = frame.side_data.get("DISPLAYMATRIX")
    return None if stated is None else np.frombuffer(stated, np.int32).reshape(3, 3)[:2, :2].tolist()


def _upright(image: Image.Image, matrix: Matrix) -> Image.Image:
    """Mirror and turn an image as a display matrix says. That moves the point (x, y) to (ax + cy, bx + dy)."""
    (a, b), (c, d) = matrix
    if a * d < b * c:
        image = ImageOps.mirror(image)
    return image.rotate(round(math.degrees(math.atan2(c, d))), expand=True)
