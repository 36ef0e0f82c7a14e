"""Labelled images that are read on demand."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from robustsign.core.errors import InputError, some
from robustsign.data.photos.boxes import Corners, StatedBox
from robustsign.data.photos.files import PhotoFiles
from robustsign.data.photos.framing import Framing, Size
from robustsign.data.photos.video_frames import VideoFrames

SPLITS = ("train", "val", "test")
NO_GROUP = -1

BOXLESS = "Images without a box count only for a detector's false alarms"  # starts a note that is no fault
SMALL_BOXES = "A typical box covers only"  # starts a note that concerns classifiers alone


@dataclass(frozen=True, eq=False)
class Origin:
    """What it takes to render the images of a street dataset again."""

    folder: Path
    recipe: dict[str, Any]
    scenes: np.ndarray  # each image's scene, numbered within its split
    slots: np.ndarray  # and its place in that scene


class IgnoredBox(NamedTuple):
    """A part of a frame in which a detection of this class is neither right nor a false alarm."""

    label: str
    box: StatedBox
    is_crowd: bool  # it may hold any number of signs


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    read: Callable[[int], Image.Image]  # one RGB image at its own size
    labels: np.ndarray  # indices into class_names
    class_names: Sequence[str]
    splits: np.ndarray  # one of SPLITS per image
    groups: np.ndarray  # images of one physical sign, or of adjacent angles, share a number
    files: Sequence[str]
    digest: str
    layout: str  # its name, for people to read
    source: str
    class_ids: Sequence[int] | None = None  # where the data numbers its classes
    names_by_id: Sequence[str] = ()  # where those numbers have names: all of them, also of classes without images
    factors: dict[str, np.ndarray] = field(default_factory=dict)  # from 0; they span a grid, so pairs can be drawn
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # further labels, which span no grid
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # a table's extra ones, as text; "" where missing
    measures: np.ndarray | None = None  # as `measures.measure` gives them; NaN where not yet measured
    origin: Origin | None = None
    masks: np.ndarray | None = None  # N×H×W/8: the sign's face, as packed bits
    rois: np.ndarray | None = None  # N×4: left, top, right, bottom; negative where missing or not fitting
    crop: bool = False  # to the ROI
    size: Size | None = None  # at which a model without a size of its own sees it
    has_splits: bool = True
    grouped_by_frame: bool = False  # a group is the signs of one photo; which photos show the same sign is unknown
    label_files: Sequence[str] = ()  # the tables or annotation files that gave the labels
    annotations: str | None = None  # as --annotations chose them
    tracks: np.ndarray | None = None  # as `groups`, but only where the data states them
    fingerprints: np.ndarray | None = None  # equal for images with the same pixels
    bad_files: Sequence[str] = ()  # each with its fault
    unlabelled_files: Sequence[str] = ()
    # For detectors, which take whole photos.
    photos: Sequence[str] = ()  # the path of each image's, where they are files
    video: VideoFrames | None = None  # where those paths name its frames
    empty_frames: Sequence[str] = ()  # of the test split: frames that hold no sign
    ignored: Mapping[str, Sequence[IgnoredBox]] = field(default_factory=dict)  # by the frame's path
    has_boxes: bool = False  # whether `crop` would find any
    notes: Sequence[str] = ()
    # What the layout declares about its kind of data.
    synthetic: bool = False  # no camera took the images
    rendered: bool = False  # by `robustsign render`
    in_studio: bool = False  # one fixed camera and scene, so the test images vary no more than the training images
    is_gtsrb: bool = False  # the photos and the class ids are GTSRB's own
    has_variants: bool = False  # whether --variant applies
    training_side: int = 32  # px, at which our models train unless told otherwise
    usual_latents: int | None = None  # the size of a VAE's code, where the literature has settled on one

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Dataset({self.source!r}: {len(self)} images, {len(self.class_names)} classes, {self.layout})"

    @property
    def groups_known(self) -> bool:
        """Return whether the data says which test images show the same physical sign."""
        return not self.grouped_by_frame and bool((self.groups[self.indices("test")] != NO_GROUP).all())

    @property
    def labels_from(self) -> str:
        """Return the source of the labels, in words."""
        files = self.label_files
        if len(files) <= 3:
            return f"{some(files)} ({self.layout})" if files else self.layout
        folder = os.path.commonpath(files)
        return f"{len(files)} files{f' in {folder}' if folder else ''}, such as {files[0]} ({self.layout})"

    def indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def groups_or_singles(self) -> np.ndarray:
        """Return each image's group. An image of unknown group gets a group to itself."""
        return np.where(self.groups == NO_GROUP, self.groups.max() + 1 + np.arange(len(self)), self.groups)

    def sign(self, index: int) -> Image.Image:
        """Return what a model is given, before any resizing: the photo, or its ROI where the dataset is cropped."""
        if isinstance(self.read, PhotoFiles):
            return self.read.sign(index, self._box(index))
        box = self._box(index)
        photo = self.read(index)
        return photo.crop(box) if box else photo

    def pixels(
        self, indices: Sequence[int] | np.ndarray, size: Size, resize: Framing | str = "bilinear", roughly: bool = False
    ) -> np.ndarray:
        """Return the images at this size, as N×H×W×3 bytes.

        `roughly` lets a thumbnail stand in for a large photo, which spares decoding it again. No figure may rest on it.
        """
        framing = Framing(resize) if isinstance(resize, str) else resize
        pixels = np.empty((len(indices), *size, 3), np.uint8)
        if isinstance(self.read, PhotoFiles):
            self.read.fill(pixels, [(int(index), self._box(index)) for index in indices], (size, framing), roughly)
        else:
            for row, index in enumerate(indices):
                pixels[row] = np.asarray(framing.image(self.sign(index), size))
        return pixels

    def regions(
        self, indices: Sequence[int] | np.ndarray, size: Size, framing: Framing | None = None, required: bool = True
    ) -> np.ndarray:
        """Return where the sign is in each image, as N×H×W booleans.

        That is its mask, or else its ROI. With neither it is the whole photo, or an error if a region is `required`.
        """
        regions = np.empty((len(indices), *size), bool)
        sizes = self.sign_sizes(indices)[:, ::-1].tolist()
        for row, (index, size_of_sign) in enumerate(zip(indices, sizes, strict=True)):
            if self.masks is not None:
                mask = Image.fromarray(np.unpackbits(self.masks[index], 1, self.masks.shape[1]) * 255)
            elif self.rois is not None and self.rois[index, 0] >= 0:
                mask = Image.new("L", size_of_sign)
                mask.paste(255, (0, 0, *mask.size) if self.crop else tuple(self.rois[index].tolist()))
            elif not required:
                mask = Image.new("L", size_of_sign, 255)
            else:
                raise InputError(
                    f"{self.files[index]} has no mask and no ROI that fits it, so a sticker cannot be held to the "
                    "sign. Leave out --sticker-region sign."
                )
            regions[row] = np.asarray((framing or Framing()).mask(mask, size)) >= 128
        return regions

    def sign_sizes(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the height and width of what `sign` gives, as N×2."""
        indices = np.asarray(indices, int)
        sizes = np.full((len(indices), 2), np.nan) if self.measures is None else self.measures[indices, :2]
        for row in np.flatnonzero(np.isnan(sizes[:, 0])):  # a photo that was measured need not be decoded
            sizes[row] = self.sign(indices[row]).size
        return sizes[:, ::-1].astype(int)

    def sign_boxes(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return where the sign is in what `sign` gives, as N×4. Without a mask or an ROI, it fills that."""
        boxes = np.zeros((len(indices), 4))
        boxes[:, 2:] = self.sign_sizes(indices)[:, ::-1]
        if self.masks is not None:
            for row, index in enumerate(indices):
                mask = Image.fromarray(np.unpackbits(self.masks[index], 1, self.masks.shape[1]))
                boxes[row] = mask.getbbox() or boxes[row]
        elif self.rois is not None and not self.crop:
            rois = self.rois[np.asarray(indices, int)]
            boxes = np.where(rois[:, :1] >= 0, rois, boxes)
        return boxes

    def sign_widths(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        boxes = self.sign_boxes(indices)
        return boxes[:, 2] - boxes[:, 0]

    def _box(self, index: int) -> Corners | None:
        return tuple(self.rois[index].tolist()) if self.crop and self.rois is not None else None

    def describe(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "layout": self.layout,
            "sha256": self.digest,
            "synthetic": self.synthetic,
            "scene": ("studio" if self.in_studio else "street") if self.rendered else None,
            "preset": self.origin and self.origin.recipe["preset"],
            "crop": "roi" if self.crop else "none",
            "images": {split: len(self.indices(split)) for split in SPLITS},
            "groups_known": self.groups_known,
            "labels_from": self.labels_from,
            "label_files": list(self.label_files[:100]),
            "skipped_bad": len(self.bad_files),
            "skipped_unlabelled": len(self.unlabelled_files),
            "bad_files": list(self.bad_files[:100]),
            "notes": list(self.notes),
            "is_video": self.video is not None,
        }
