"""A dataset as a detector sees it: whole frames, each with its labelled signs, and frames that have none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image

from robustsign.core.errors import InputError, some
from robustsign.core.progress import progress
from robustsign.data.approaches import Approaches
from robustsign.data.dataset import Dataset
from robustsign.data.photos.decoding import BadPhotoError, fingerprint, open_photo
from robustsign.data.photos.video_frames import VideoFrames

_SECONDS_ALIKE = 2  # of a video, whose frames count as one scene
_FIRST_WITHOUT_SIGNS = 2**40  # beyond any sign's position


@dataclass(frozen=True)
class LabelledFrame:
    number: int  # its first sign's position in the dataset, or for a frame without signs a far larger number
    signs: tuple[int, ...]
    path: str = ""  # where it is a file

    @property
    def name(self) -> str:
        return Path(self.path).name or f"image {self.number}"


class LabelledFrames:
    """The frames of the test split."""

    def __init__(self, dataset: Dataset, skip_bad: bool = False) -> None:
        self.dataset = dataset
        self.are_placed = dataset.rois is not None or dataset.masks is not None
        self.with_signs = _frames_of(dataset, dataset.indices("test"))
        self.of_sign = {sign: frame for frame in self.with_signs for sign in frame.signs}
        self.video = dataset.video
        self.empty, self.bad = (_of_video(dataset.empty_frames), []) if self.video else _checked(dataset.empty_frames)
        self.every = sorted([*self.with_signs, *self.empty], key=lambda frame: frame.path)
        self.by_number = {frame.number: frame for frame in (*self.with_signs, *self.empty)}
        self.drives = cache(self._drives)
        if self.bad and not skip_bad:
            raise InputError(f"{some(self.bad, 10)}. Mend or remove such images, or pass --skip-bad to leave them out.")

    @property
    def scenes(self) -> np.ndarray:
        """The ids under which `every` frame is tested for phantoms. They follow those of the signs."""
        return len(self.dataset) + np.arange(len(self.every))

    def of_scene(self, scene: int) -> LabelledFrame:
        return self.every[scene - len(self.dataset)]

    def time_of(self, frame: LabelledFrame) -> float:
        assert self.video
        return self.video.times[self.video.number(frame.path)]

    def groups(self, frames: Sequence[LabelledFrame]) -> list[int]:
        """Return a number that is equal for frames which show much the same."""
        if self.video:
            return [-1 - int(self.time_of(frame) // _SECONDS_ALIKE) for frame in frames]
        of_signs = self.dataset.groups_or_singles()
        return [int(of_signs[frame.signs[0]]) if frame.signs else -1 - place for place, frame in enumerate(frames)]

    def showings(self, seconds: float) -> Approaches:
        """Cut the scenes into the stretches for which a phantom stays. Without a video, each is one frame."""
        length = max(1, ceil(seconds * self.video.rate - 1e-6)) if self.video else 1
        numbers = [self.video.number(frame.path) for frame in self.every] if self.video else self.scenes
        unbroken = np.split(self.scenes, np.flatnonzero(np.diff(numbers) != 1) + 1)
        parts = [run[start : start + length] for run in unbroken for start in range(0, len(run), length)]
        stretches = [part for part in parts if len(part) == length] or parts
        of_scene = np.full(len(self.dataset) + len(self.every), -1)
        of_scene[np.concatenate(stretches)] = np.repeat(range(len(stretches)), list(map(len, stretches)))
        return Approaches(stretches, of_scene, False, ())

    def of_unit(self, unit: int) -> LabelledFrame:
        """Return the frame of a sign, of any split, or the test frame of this number."""
        return self.of_sign.get(unit) or self.by_number.get(unit) or self._of_other_splits[unit]

    @cached_property
    def _of_other_splits(self) -> dict[int, LabelledFrame]:
        frames = _frames_of(self.dataset, np.flatnonzero(self.dataset.splits != "test"))
        return {sign: frame for frame in frames for sign in frame.signs}

    def holding(self, signs: Sequence[int] | np.ndarray) -> list[LabelledFrame]:
        return list(dict.fromkeys(self.of_sign[sign] for sign in signs))

    def sampled(self, signs: np.ndarray, drawn_from: np.ndarray, seed: int) -> list[LabelledFrame]:
        """Return the frames of these signs, and as large a share of the frames that have no sign to draw from."""
        held = self.holding(signs)
        possible = set(self.holding(drawn_from))
        others = [frame for frame in (*self.with_signs, *self.empty) if frame not in possible]
        chosen = np.random.default_rng(seed).permutation(len(others))[: round(len(others) * len(held) / len(possible))]
        return [*held, *(others[index] for index in chosen)]

    def _drives(self, approaches: Approaches) -> dict[int, int]:
        """Return, for each sign, the first sign of all the frames that approaches link to its frame."""
        from scipy.cluster.hierarchy import DisjointSet

        linked = DisjointSet(self.of_sign)
        for signs in (*(frame.signs for frame in self.with_signs), *(images.tolist() for images in approaches.frames)):
            for sign in signs[1:]:
                linked.merge(signs[0], sign)
        return {sign: first for drive in linked.subsets() for first in [min(drive)] for sign in drive}

    def pixels(self, frame: LabelledFrame) -> np.ndarray:
        """Return H×W×3 bytes. Frames are large, so none is kept."""
        if self.video:
            return np.array(self.video.open(frame.path))
        return np.array(open_photo(Path(frame.path)) if frame.path else self.dataset.read(frame.number))

    def boxes(self, frame: LabelledFrame, size: Sequence[int]) -> np.ndarray:
        """Return signs×4, in a frame of this height and width. A sign without a box or a mask gets the whole frame."""
        rois = self.dataset.rois
        masks = self.dataset.masks
        if rois is not None:
            return rois[list(frame.signs)].astype(np.float32)
        mask = None if masks is None else Image.fromarray(np.unpackbits(masks[frame.number], 1, masks.shape[1]))
        return np.array([(mask and mask.getbbox()) or (0, 0, size[1], size[0])], np.float32)


def _frames_of(dataset: Dataset, signs: np.ndarray) -> list[LabelledFrame]:
    by_photo: dict[str | int, list[int]] = {}
    for index in signs.tolist():
        by_photo.setdefault(dataset.photos[index] if dataset.photos else index, []).append(index)
    return [
        LabelledFrame(in_photo[0], tuple(in_photo), photo if isinstance(photo, str) else "")
        for photo, in_photo in by_photo.items()
    ]


def _of_video(names: Sequence[str]) -> list[LabelledFrame]:
    """The dataset's digest covers the whole video, so a frame without signs is known by its place in it."""
    return [LabelledFrame(_FIRST_WITHOUT_SIGNS + VideoFrames.number(name), (), name) for name in names]


def _checked(paths: Sequence[str]) -> tuple[list[LabelledFrame], list[str]]:
    """Open frames without signs. The dataset's digest leaves them out, so they are numbered by their pixels."""
    frames = []
    bad = []
    with progress("Checking frames without signs", len(paths)) as advance:
        for path in paths:
            try:
                frames.append(LabelledFrame(int.from_bytes(fingerprint(open_photo(Path(path)))[:7]), (), path))
            except BadPhotoError as fault:
                bad.append(str(fault))
            advance(1)
    return frames, bad
