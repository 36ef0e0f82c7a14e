"""Which test images are the frames of one approach to a sign, and in what order."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from robustsign.attacks.approaches.rules import NOTHING, rule_named
from robustsign.core import storage
from robustsign.core.errors import InputError, some
from robustsign.core.numbers import decimal_number
from robustsign.data.dataset import NO_GROUP, Dataset
from robustsign.data.labels import split_named
from robustsign.data.measures import describe_images
from robustsign.data.reading.listing import FRAME_COLUMNS, TRACK_COLUMNS
from robustsign.data.samples.sampling import stratified_order

_FRAME_COLUMNS = (*FRAME_COLUMNS, "timestamp", "time")
_BOX_IN_NAME = re.compile(r"\[(-?\d+ ){3}-?\d+\]$")
_TRACK_AND_FRAME = re.compile(r"(\d{5}_){1,2}\d{5}")
_HOW_TO_NAME_THEM = "Give a table with the columns track and frame, or name the files as GTSRB does (00012_00003.png)"


@dataclass(frozen=True, eq=False)
class Approaches:
    """The test images, sorted into approaches to a sign.

    In the lists of images that its methods take and return, an approach's frames stand together and in order.
    """

    frames: Sequence[np.ndarray]  # by approach: its images
    numbers: np.ndarray  # by image: its approach, or -1 outside the test split
    are_for_training: bool  # by where they lie, so that a model may well have trained on them
    warnings: Sequence[str]

    @cached_property
    def digest(self) -> str:
        """Return a digest of the frames' order, which the dataset's digest does not cover."""
        return storage.digest([frames.tolist() for frames in self.frames])

    def split(self, images: np.ndarray) -> list[np.ndarray]:
        """Split the images into one array for each approach."""
        return np.split(images, np.flatnonzero(np.diff(self.numbers[images])) + 1) if len(images) else []

    def first(self, images: np.ndarray, count: int | None) -> np.ndarray:
        """Return the frames of the first `count` approaches."""
        return images[: sum(map(len, self.split(images)[:count]))]

    def frames_with(self, images: np.ndarray) -> list[np.ndarray]:
        """Return the frames of each approach that any of these images belongs to."""
        return [self.frames[number] for number in np.unique(self.numbers[images])]

    def first_frames(self, images: Sequence[int]) -> list[int]:
        """Return the first frame of each image's approach."""
        return [int(self.frames[number][0]) for number in self.numbers[list(images)]]

    def touching(self, images: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Return the frames of the approaches that have a frame among the `chosen` images."""
        return images[np.isin(self.numbers[images], self.numbers[chosen])]

    def in_order(self, dataset: Dataset, images: np.ndarray, seed: int | None) -> np.ndarray:
        """Return the frames of the approaches that lie wholly among these images.

        With a seed, the approaches are shuffled and stratified by class. Without one, they keep their order.
        """
        whole = np.bincount(self.numbers[images], minlength=len(self.frames)) == list(map(len, self.frames))
        starts = np.array([frames[0] for frames in self.frames])[whole]
        if not len(starts):
            raise InputError(f"Every approach in {dataset.source} has a frame that trained the model.")
        starts = starts if seed is None else stratified_order(dataset, starts, seed)
        return np.concatenate([self.frames[number] for number in self.numbers[starts]])


def find_approaches(dataset: Dataset, rule: str) -> Approaches:
    """Group the test images by track and class, and order each group by its frame numbers.

    Raise an InputError where the data does not give the tracks or their order.
    """
    test = dataset.indices("test")
    table = pd.DataFrame({"image": test, "label": dataset.labels[test], **_tracks(dataset, test)})
    table["approach"] = table.groupby(list(table.columns[1:]), sort=False).ngroup()
    if not table.approach.duplicated().any():
        raise _no_approaches(dataset, "no sign has more than one test image")
    table["frame"], warnings = _frame_numbers(dataset, test)
    table = table.sort_values(["approach", "frame"], kind="stable")
    duplicates = table.image[table.duplicated(["approach", "frame"], keep=False)]
    if len(duplicates):
        first, second = (dataset.files[image] for image in duplicates[:2])
        raise InputError(
            f"{first} and {second} have the same class, track and frame number, so their order is unknown. "
            "Give each approach a track of its own, and number its frames in a column named frame."
        )
    numbers = np.full(len(dataset), -1)
    numbers[table.image] = table.approach
    frames = np.split(table.image.to_numpy(), np.flatnonzero(np.diff(table.approach)) + 1)
    warnings += _backwards(dataset, frames) + _too_short(frames, rule)
    return Approaches(frames, numbers, _lie_in_a_training_set(dataset), warnings)


def _lie_in_a_training_set(dataset: Dataset) -> bool:
    """Return whether the test images come from a training set. GTSRB has tracks only there."""
    path = Path(dataset.source).resolve()
    has_gtsrb_tracks = dataset.is_gtsrb and _are_named_by_track(dataset, dataset.indices("test"))
    return has_gtsrb_tracks or "train" in map(split_named, (path.stem, path.parent.name))


def _tracks(dataset: Dataset, test: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns that tell approaches apart.

    A track may stand beside a group, as one sign may be passed twice.
    """
    tracks = {name: dataset.columns[name][test] for name in TRACK_COLUMNS if name in dataset.columns}
    untracked = np.any([cells == "" for cells in tracks.values()], 0) if tracks else dataset.groups[test] == NO_GROUP
    if dataset.rendered:
        raise _no_approaches(dataset, "rendered images are single views")
    if untracked.all() or (dataset.grouped_by_frame and not tracks and not _are_named_by_track(dataset, test)):
        raise _no_approaches(dataset, "its test images do not say which of them show one sign")
    if untracked.any():
        files = some((dataset.files[image] for image in test[untracked]), 3)
        raise InputError(f"--decision needs a track for every test image, and these have none: {files}.")
    return tracks if tracks and not dataset.groups_known else tracks | {"group": dataset.groups[test]}


def _frame_numbers(dataset: Dataset, test: np.ndarray) -> tuple[list[float | None], list[str]]:
    """Return each image's frame number, from a column or else its file's name, and a warning if that is a guess."""
    for name in _FRAME_COLUMNS:
        if name not in dataset.columns:
            continue
        numbers = list(map(decimal_number, dataset.columns[name][test]))
        if None not in numbers:
            return numbers, []
        if name.startswith("frame"):
            image = test[numbers.index(None)]
            raise InputError(f"The {name} of {dataset.files[image]} is '{dataset.columns[name][image]}', not a number.")
    found = [re.findall(r"[0-9]+(?:\.[0-9]+)?", _name(dataset, image)) for image in test]
    if not all(found):
        raise _no_approaches(dataset, f"nothing says where {dataset.files[test[found.index([])]]} stands in its track")
    guess = "Frames are taken in the order of the last number in their names. If that is wrong, add a column frame."
    return [float(numbers[-1]) for numbers in found], [] if _are_named_by_track(dataset, test) else [guess]


def _name(dataset: Dataset, image: int) -> str:
    """Return the image's file name without its folder, its box and its suffix."""
    return re.sub(r"\.[a-zA-Z]\w*$", "", _BOX_IN_NAME.sub("", dataset.files[image]).rpartition(os.sep)[2])


def _are_named_by_track(dataset: Dataset, images: np.ndarray) -> bool:
    return all(_TRACK_AND_FRAME.fullmatch(_name(dataset, image)) for image in images)


def _backwards(dataset: Dataset, frames: Sequence[np.ndarray]) -> list[str]:
    first_widths = describe_images(dataset, [approach[0] for approach in frames]).width.to_numpy()
    last_widths = describe_images(dataset, [approach[-1] for approach in frames]).width.to_numpy()
    shrinking = (last_widths < first_widths).sum()
    if 2 * shrinking <= len(frames):
        return []
    return [f"The sign gets smaller in {shrinking} of {len(frames)} approaches. Are the frames in order?"]


def _too_short(frames: Sequence[np.ndarray], rule: str) -> list[str]:
    decide = rule_named(rule).decide
    short = sum(decide(np.zeros(len(approach), int)) == NOTHING for approach in frames)
    if short == len(frames):
        raise InputError(f"No approach has enough frames for {rule}: the longest has {max(map(len, frames))}.")
    return (
        [f"{short} of {len(frames)} approaches have too few frames for {rule}, and are counted apart."] if short else []
    )


def _no_approaches(dataset: Dataset, reason: str) -> InputError:
    advice = f"{_HOW_TO_NAME_THEM}, or leave out --decision."
    train = dataset.indices("train")
    if len(train) and _are_named_by_track(dataset, train):
        source = Path(dataset.source)
        folder = os.path.commonpath([Path(dataset.files[image]).parent for image in train[[0, -1]]])
        place = (source if source.is_dir() else source.parent) / folder
        advice = f"Its training images do: for a model that did not train on them, give --data {place}."
    return InputError(
        f"--decision needs ordered frames of each sign, and {dataset.source} has none: {reason}. {advice}"
    )
