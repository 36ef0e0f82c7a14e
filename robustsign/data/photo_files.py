"""The photos of a dataset. What was decoded once is kept, as far as a budget of memory goes."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from robustsign.data.boxes import Corners
from robustsign.data.framing import Framing, Size
from robustsign.data.photos import open_photo

MOST_SIGN_BYTES, MOST_RESIZED_BYTES = 2**28, 2**28
_PILLOW_BYTES_PER_PIXEL = 4
_LEAST_SHRINKING = 8  # in area. Resizing a photo that shrinks less is too quick to be worth the memory


class KeptSigns:
    """Decoded photos, or their boxes. Each pass reads them all, so the first ones stay and none is ever replaced."""

    def __init__(self) -> None:
        self._signs: dict[tuple[str, Corners | None], Image.Image] = {}
        self._room = MOST_SIGN_BYTES

    def get(self, path: str, box: Corners | None) -> Image.Image | None:
        return self._signs.get((path, box))

    def keep(self, path: str, box: Corners | None, image: Image.Image) -> None:
        size = _PILLOW_BYTES_PER_PIXEL * image.width * image.height
        if size <= self._room:
            self._signs[path, box] = image
            self._room -= size


class PhotoFiles:
    """A dataset's `read`. Only photos in `tested` are kept, as training holds its own."""

    def __init__(self, paths: Sequence[str], tested: Collection[int], kept: KeptSigns) -> None:
        self._paths, self._tested, self._kept = paths, tested, kept
        self._resized: dict[tuple[int, Corners | None, Size, Framing], np.ndarray] = {}
        self._room = MOST_RESIZED_BYTES
        self._frame: tuple[str, Image.Image] | None = None  # the last one that a box was cut from

    def __call__(self, index: int) -> Image.Image:
        return self.sign(index, None).copy()

    def sign(self, index: int, box: Corners | None) -> Image.Image:
        """Not to be changed in place."""
        path = self._paths[index]
        if (image := self._kept.get(path, box)) is None:
            image = open_photo(Path(path)) if box is None else self._frame_at(path).crop(box)
            if index in self._tested:
                self._kept.keep(path, box, image)
        return image

    def resized(self, index: int, box: Corners | None, size: Size, framing: Framing) -> np.ndarray:
        key = index, box, size, framing
        if (pixels := self._resized.get(key)) is None:
            image = self.sign(index, box)
            pixels = np.asarray(framing.image(image, size))
            is_cheap = image.width * image.height < _LEAST_SHRINKING * size[0] * size[1]
            is_wanted = index in self._tested and not (is_cheap and self._kept.get(self._paths[index], box))
            if is_wanted and pixels.nbytes <= self._room:
                self._resized[key] = pixels
                self._room -= pixels.nbytes
        return pixels

    def _frame_at(self, path: str) -> Image.Image:
        if self._frame is None or self._frame[0] != path:
            self._frame = path, self._kept.get(path, None) or open_photo(Path(path))
        return self._frame[1]
