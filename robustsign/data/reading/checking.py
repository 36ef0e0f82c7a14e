"""Turns a listing into a dataset: every photo is opened, and what cannot be used is counted and named."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robustsign.core import storage
from robustsign.core.errors import InputError, some
from robustsign.core.parallel import in_threads
from robustsign.core.progress import progress
from robustsign.data import gtsrb
from robustsign.data.dataset import BOXLESS, NO_GROUP, SMALL_BOXES, Dataset, IgnoredBox
from robustsign.data.labels import number_classes, settle_splits
from robustsign.data.measures import MEASURES, measure
from robustsign.data.photos.boxes import Corners
from robustsign.data.photos.cache import PhotoCache, thumbnail
from robustsign.data.photos.check_log import CheckLog
from robustsign.data.photos.decoding import BadPhotoError, Photo, decode, decoding_in_threads, fingerprint, remarked
from robustsign.data.photos.files import PhotoFiles, Use
from robustsign.data.photos.video_frames import VideoFrames
from robustsign.data.reading.listing import Listing, ListingEntry

_TRACK_AND_FRAME = re.compile(r"(?:\d{5}_)?(\d{5})_\d{5}(?:\.[^.]+)?")  # Kaggle's copy puts the class in front
_LIKE_A_BOX = re.compile(r"x|cx|x_?cent(er|re)|b?box(_.*)?")
_NO_ROI = (-1, -1, -1, -1)
_NOT_MEASURED: tuple[float, ...] = (np.nan,) * len(MEASURES)
_LEAST_SHARE_OF_A_CROP = 0.2  # a sign that covers less of its photo is in a scene
_LEAST_PIXELS_FOR_THREADS = 2**18  # smaller photos spend their time in Python, which runs one thread at a time


@dataclass(frozen=True, slots=True)
class _CheckedSign:
    """An entry, and what its photo showed."""

    entry: ListingEntry
    photo_size: tuple[int, int]
    photo_fingerprint: bytes
    remarks: Sequence[str]
    roi: Corners | None
    fingerprint: bytes  # of its box, where the photo is a frame
    measures: tuple[float, ...]

    def for_log(self) -> list[Any]:
        of_photo = self.photo_fingerprint.hex()
        of_sign = self.fingerprint.hex()
        return [self.photo_size, of_photo, self.remarks, self.roi, of_sign, self.measures]

    @classmethod
    def from_log(cls, entry: ListingEntry, findings: list[Any]) -> "_CheckedSign":
        size, of_photo, remarks, roi, of_sign, measures = findings
        roi = roi and tuple(roi)
        return cls(entry, tuple(size), bytes.fromhex(of_photo), remarks, roi, bytes.fromhex(of_sign), measures)


def checked(listing: Listing, crop: bool, skip_bad: bool, log: CheckLog, use: Use) -> Dataset:
    """Check each photo of a listing, and return the dataset of those that can be used.

    Frames are always cropped to their boxes: as a whole, a photo of several signs has no one right answer.
    """
    of_frames = listing.of_frames or listing.has_several_signs_in_a_photo()
    notes = list(listing.notes)
    if of_frames and not (crop or listing.of_frames):
        notes.append("Some images hold several signs, so every sign is cut to its box, as with --crop roi.")
    crop = of_frames or (crop and any(entry.box for entry in listing.entries))
    checker = _Checker(crop, of_frames, log, use, listing.video)
    signs = checker.signs(listing.entries)
    bad = checker.bad
    fatal = bad if use.trains or not signs else checker.bad_for_tests
    if fatal and not (skip_bad and signs):
        raise InputError(f"{some(fatal, 10)}. Mend or remove such images, or pass --skip-bad to leave them out.")
    entries = [sign.entry for sign in signs]
    paths = [entry.path for entry in entries]
    files = _file_names(signs, listing.root)
    is_named_like_gtsrb = not listing.of_frames and gtsrb.is_layout(listing.root, paths)
    known_names = gtsrb.CLASS_NAMES if is_named_like_gtsrb else listing.known_names
    labels, names, ids = number_classes([entry.label for entry in entries], known_names, of_frames)
    is_gtsrb = is_named_like_gtsrb and bool(ids) and names[0] in known_names
    splits, split_notes = settle_splits([entry.split for entry in entries])
    groups = _groups(signs, labels, of_frames)
    rois = np.array([sign.roi or _NO_ROI for sign in signs])
    if crop:
        _check_rois(signs, files)
    sizes = {sign.photo_size for sign in signs}
    columns = dict.fromkeys(key for e in entries for key in e.columns)
    tested = {entry.split for entry, split in zip(entries, splits, strict=True) if split == "test"}
    tables = {*listing.label_files} or {entry.table for entry in entries if entry.table}
    cached = () if listing.video else set(np.flatnonzero(splits != "train").tolist())
    digest = _digest(names, signs, (labels, splits, groups, rois), crop)
    return Dataset(
        read=PhotoFiles(paths, cached, checker.cache, checker.are_large, lambda path: checker.decode(path).image),
        labels=labels,
        class_names=names,
        class_ids=ids,
        names_by_id=known_names if ids and ids[-1] < len(known_names) else (),
        splits=splits,
        has_splits=any(entry.split for entry in entries),
        groups=groups,
        grouped_by_frame=of_frames and not all(entry.group for entry in entries),
        files=files,
        digest=storage.digest([digest, listing.video.digest, files]) if listing.video else digest,
        layout=f"GTSRB, {listing.layout}" if is_gtsrb else listing.layout,
        is_gtsrb=is_gtsrb,
        source=str(listing.root),
        label_files=[os.path.relpath(table, listing.root) for table in sorted(tables)],
        tracks=np.where([bool(entry.group or _track_in_name(entry)) for entry in entries], groups, NO_GROUP),
        rois=rois if crop or any(entry.box and entry.box.is_roi for entry in entries) else None,
        crop=crop,
        size=sizes.pop()[::-1] if len(sizes) == 1 and not crop else None,
        fingerprints=np.array([sign.fingerprint for sign in signs]),
        columns={key: np.array([entry.columns.get(key, "") for entry in entries], object) for key in columns},
        measures=np.array([sign.measures for sign in signs]),
        bad_files=[*bad, *listing.unusable],
        unlabelled_files=listing.unlabelled,
        photos=paths,
        video=listing.video,
        empty_frames=[frame.path for frame in listing.empty_frames if frame.split in tested],
        ignored=_by_frame(listing.ignored),
        has_boxes=any(entry.box for entry in entries),
        notes=[
            *split_notes,
            *notes,
            *_skipped(bad, listing),
            *_outside([*paths, *(frame.path for frame in listing.empty_frames)], listing.root),
            *remarked(zip(files, (sign.remarks for sign in signs), strict=True)),
            *([] if crop else _uncropped_scenes(signs)),
        ],
    )


def _by_frame(ignored: Sequence[ListingEntry]) -> dict[str, list[IgnoredBox]]:
    boxes: dict[str, list[IgnoredBox]] = {}
    for entry in ignored:
        assert entry.box
        boxes.setdefault(entry.path, []).append(IgnoredBox(entry.label, entry.box, entry.is_crowd))
    return boxes


def _digest(class_names: list[str], signs: Sequence[_CheckedSign], arrays: Sequence[np.ndarray], crop: bool) -> str:
    content = hashlib.sha256(repr(class_names).encode() + b"".join(sign.photo_fingerprint for sign in signs))
    for array in arrays:
        content.update(array.tobytes())
    return hashlib.sha256(f"{content.hexdigest()} roi".encode()).hexdigest() if crop else content.hexdigest()


class _Findings(NamedTuple):
    """What the check of one photo found."""

    signs: list[_CheckedSign]
    faults: list[str]
    new_key: str | None = None  # under which the log lacks them


class _Checker:
    def __init__(self, crop: bool, of_frames: bool, log: CheckLog, use: Use, video: VideoFrames | None) -> None:
        self._video = video
        self._crop = crop
        self._of_frames = of_frames
        self._log = log
        self._use = use
        self.bad: list[str] = []
        self.bad_for_tests: list[str] = []  # those of `bad` that are not training photos
        self.cache = PhotoCache()
        self.are_large = False  # enough to be decoded in threads

    def signs(self, entries: Sequence[ListingEntry]) -> list[_CheckedSign]:
        """Check the entries, and return the signs that can be used, in the order of their paths and boxes."""
        ordered = sorted(entries, key=lambda entry: (entry.path, entry.box.corners if entry.box else ()))
        photos = [list(in_photo) for _, in_photo in groupby(ordered, lambda entry: entry.path)]
        signs = []
        with progress("Checking images", len(photos)) as advance:
            for in_photo, found in zip(photos, self._findings(photos), strict=True):
                signs += found.signs
                self.bad += found.faults
                if any(entry.split != "train" for entry in in_photo):
                    self.bad_for_tests += found.faults
                if found.new_key and not found.faults:
                    self._log.add(found.new_key, [sign.for_log() for sign in found.signs])
                advance(1)
        self._log.finish()
        return signs

    def _findings(self, photos: Sequence[list[ListingEntry]]) -> Iterator[_Findings]:
        """Check each photo. The size of the first decides how the others are decoded and cached."""
        first = self._check(photos[0])
        yield first
        pixels_each = prod(first.signs[0].photo_size) if first.signs else 0
        tested = sum(entries[0].split != "train" for entries in photos)
        if not self._video and not self.cache.has_room_for(tested * pixels_each):
            self.cache.views = self._use.views(tested)
        self.are_large = pixels_each >= _LEAST_PIXELS_FOR_THREADS and not self._video  # that has one decoder
        if self.are_large:
            with decoding_in_threads() as threads:
                yield from in_threads(self._check, photos[1:], threads)
        else:
            yield from map(self._check, photos[1:])

    def decode(self, path: str) -> Photo:
        return Photo(self._video.open(path), []) if self._video else decode(Path(path))

    def _check(self, entries: list[ListingEntry]) -> _Findings:
        path = entries[0].path
        question = self._crop, self._of_frames, [(entry.box, entry.split) for entry in entries]
        if self._video:
            key = self._log.key_within(self._video.digest, (self._video.number(path), question))
        else:
            key = self._log.key(path, question)
        if logged := self._log.get(key):
            return _Findings([_CheckedSign.from_log(*pair) for pair in zip(entries, logged, strict=True)], [])
        try:
            photo = self.decode(path)
        except BadPhotoError as fault:
            return _Findings([], [str(fault)])
        found = _Findings([], [], key)
        whole = fingerprint(photo.image)
        for entry in entries:
            try:
                found.signs.append(self._sign(entry, photo, whole))
            except BadPhotoError as fault:
                found.faults.append(str(fault))
        return found

    def _sign(self, entry: ListingEntry, photo: Photo, whole: bytes) -> _CheckedSign:
        size = photo.image.size
        roi = None
        measures = _NOT_MEASURED
        if entry.box and entry.box.is_roi:
            roi = entry.box.if_it_fits(size)
        elif entry.box and self._crop:
            roi = entry.box.fitted(size, entry.path)
        cut_to = roi if self._crop else None
        image = photo.image.crop(cut_to) if cut_to else photo.image
        if entry.split != "train":
            measures = *image.size, *measure(thumbnail(image))[2:]
        if entry.split != "train" and not self._video:
            self.cache.keep((entry.path, cut_to), image)
        return _CheckedSign(
            entry, size, whole, photo.remarks, roi, fingerprint(image) if self._of_frames else whole, measures
        )


def _file_names(signs: Sequence[_CheckedSign], root: Path) -> list[str]:
    """Return each sign's file name, with its box where several signs share a photo."""
    boxes = Counter(path for path, _ in {(sign.entry.path, sign.roi) for sign in signs})
    top = f"{root}{os.sep}"
    paths = (sign.entry.path for sign in signs)
    names = [path.removeprefix(top) if path.startswith(top) else os.path.relpath(path, root) for path in paths]
    return [
        f"{name}[{' '.join(map(str, sign.roi))}]" if sign.roi and boxes[sign.entry.path] > 1 else name
        for name, sign in zip(names, signs, strict=True)
    ]


def _groups(signs: Sequence[_CheckedSign], labels: np.ndarray, of_frames: bool) -> np.ndarray:
    """Return each sign's group: the one that the data states, or else its track, or else its frame.

    A track is one physical sign, and its number starts again in each class. Signs of one frame share its light.
    """
    numbers: dict[object, int] = {}
    groups = np.full(len(signs), NO_GROUP)
    in_photo = Counter(sign.photo_fingerprint for sign in signs)
    for index, sign in enumerate(signs):
        key: object = None
        if sign.entry.group:
            key = sign.entry.group
        elif track := _track_in_name(sign.entry):
            key = (None if of_frames else labels[index], track)
        elif of_frames and in_photo[sign.photo_fingerprint] > 1:
            key = sign.photo_fingerprint
        if key is not None:
            groups[index] = numbers.setdefault(key, len(numbers))
    return groups


def _track_in_name(entry: ListingEntry) -> str | None:
    match = _TRACK_AND_FRAME.fullmatch(entry.path.rpartition(os.sep)[2])
    return match[1] if match else None


def _check_rois(signs: Sequence[_CheckedSign], files: Sequence[str]) -> None:
    if misfits := [file for file, sign in zip(files, signs, strict=True) if sign.roi is None]:
        raise InputError(
            f"The stated size or ROI is missing or does not fit the image: {some(misfits)}. The images may have been "
            "resized. Use the originals, mend those rows or, where each image is one sign, use --crop none."
        )


def _skipped(bad: Sequence[str], listing: Listing) -> list[str]:
    empty = {frame.path for frame in listing.empty_frames}
    kinds = (
        ("Unreadable or missing images", bad),
        ("Files that cannot be used", listing.unusable),
        ("Images without a label", [file for file in listing.unlabelled if file not in empty]),
    )
    notes = [f"{kind} were skipped ({len(files)}): {some(files, 3)}." for kind, files in kinds if files]
    boxless = [file for file in listing.unlabelled if file in empty]
    return [*notes, f"{BOXLESS} ({len(boxless)}): {some(boxless, 3)}."] if boxless else notes


def _outside(paths: Sequence[str], root: Path) -> list[str]:
    """Return a note on the images whose paths, or links on them, lead out of the data folder."""
    real_folder = cache(os.path.realpath)
    top = f"{root.resolve()}{os.sep}"
    outside = []
    for path in dict.fromkeys(paths):
        is_link = os.path.islink(path)  # noqa: PTH114 (pathlib takes several times as long)
        real = os.path.realpath(path) if is_link else real_folder(path.rpartition(os.sep)[0]) + os.sep
        if not real.startswith(top):
            outside.append(os.path.relpath(path, root))
    return [f"Some images lie outside the data folder ({len(outside)}): {some(outside, 3)}."] if outside else []


def _uncropped_scenes(signs: Sequence[_CheckedSign]) -> list[str]:
    if unread := [name for name in signs[0].entry.columns if _LIKE_A_BOX.fullmatch(name)]:
        return [
            f"The column {unread[0]} is not read as part of a box, so whole images are used. To test the signs in "
            "them, give their corners as xmin, ymin, xmax and ymax, and pass --crop roi."
        ]
    shares = []
    for sign in signs:
        corners = sign.entry.box.if_it_fits(sign.photo_size) if sign.entry.box else None
        if corners:
            left, top, right, bottom = corners
            shares.append((right - left) * (bottom - top) / prod(sign.photo_size))
    if not shares or np.median(shares) >= _LEAST_SHARE_OF_A_CROP:
        return []
    return [f"{SMALL_BOXES} {np.median(shares):.1%} of its image. To test the signs, pass --crop roi."]
