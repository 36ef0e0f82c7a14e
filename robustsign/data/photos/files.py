"""Reads a dataset's photos from their files, through its cache."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from robustsign.core.parallel import in_threads
from robustsign.data.photos.boxes import Corners
from robustsign.data.photos.cache import PhotoCache, View, thumbnail
from robustsign.data.photos.decoding import decoding_in_threads


@dataclass(frozen=True)
class Use:
    """What the command is going to do with the photos, as far as it knows when it opens them."""

    # Given the number of test photos, how models will see them. Only asked if they outgrow memory: it may be slow.
    views: Callable[[int], Collection[View]] = lambda _: ()
    trains: bool = True  # or else an unreadable training photo is no reason to stop


class PhotoFiles:
    """A dataset's `read`. Only photos in `tested` are cached, as training holds its own."""

    def __init__(
        self,
        paths: Sequence[str],
        tested: Collection[int],
        cache: PhotoCache,
        use_threads: bool,
        open_named: Callable[[str], Image.Image],
    ) -> None:
        self._open = open_named
        self._paths = paths
        self._tested = tested
        self._cache = cache
        self._use_threads = use_threads
        self._frame: tuple[str, Image.Image] | None = None  # the last one that a box was cut from

    def __call__(self, index: int) -> Image.Image:
        return self.sign(index, None).copy()

    def sign(self, index: int, box: Corners | None) -> Image.Image:
        """Return the photo, or its box. The image may be the cache's, so it must not be changed in place."""
        path = self._paths[index]
        image = self._cache.whole((path, box))
        if image is None:
            image = self._open(path) if box is None else self._frame_at(path).crop(box)
            if index in self._tested:
                self._cache.keep((path, box), image)
        return image

    def fill(self, pixels: np.ndarray, signs: Sequence[tuple[int, Corners | None]], view: View, roughly: bool) -> None:
        """Resize each sign into its row of `pixels`. With `roughly`, a large photo's thumbnail stands in for it."""
        resized = self._resized_roughly if roughly else self._resized

        def fill_row(row: int) -> None:
            index, box = signs[row]
            pixels[row] = resized(index, box, view)

        # Boxes take turns on the one frame that is at hand.
        if self._use_threads and not any(box for _, box in signs):
            with decoding_in_threads() as threads:
                list(in_threads(fill_row, range(len(signs)), threads))
        else:
            for row in range(len(signs)):
                fill_row(row)

    def _resized(self, index: int, box: Corners | None, view: View) -> np.ndarray:
        cutout = self._paths[index], box
        if (pixels := self._cache.resized(cutout, view)) is not None:
            return pixels
        image = self.sign(index, box)
        if (pixels := self._cache.resized(cutout, view)) is not None:  # the cache resized it on the way
            return pixels
        size, framing = view
        pixels = np.asarray(framing.image(image, size))
        if index in self._tested:
            self._cache.keep_resized(cutout, view, pixels)
        return pixels

    def _resized_roughly(self, index: int, box: Corners | None, view: View) -> np.ndarray:
        size, framing = view
        image = self._cache.thumbnail((self._paths[index], box)) or thumbnail(self.sign(index, box))
        return np.asarray(framing.image(image, size))

    def _frame_at(self, path: str) -> Image.Image:
        if self._frame is None or self._frame[0] != path:
            self._frame = path, self._cache.whole((path, None)) or self._open(path)
        return self._frame[1]
