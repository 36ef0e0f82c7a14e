"""From a listing to a dataset: every photo is opened, and what cannot be used is counted and named."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np

from robustsign.core.errors import InputError, some
from robustsign.core.progress import progress
from robustsign.data import gtsrb
from robustsign.data.dataset import NO_GROUP, Dataset
from robustsign.data.labels import number_classes, settle_splits
from robustsign.data.listing import Entry, Listing
from robustsign.data.photos import BadPhotoError, open_photo

_TRACK_AND_FRAME = re.compile(r"(?:\d{5}_)?(\d{5})_\d{5}")  # Kaggle's copy puts the class in front


def checked(listing: Listing, skip_bad: bool) -> Dataset:
    entries, sizes, fingerprints, bad = [], [], [], []
    ordered = sorted(listing.entries, key=lambda entry: entry.path)
    with progress("Checking images", len(ordered)) as advance:
        for entry in ordered:
            try:
                image = open_photo(Path(entry.path))
            except BadPhotoError as fault:
                bad.append(str(fault))
            else:
                entries.append(entry)
                sizes.append(image.size)
                fingerprints.append(hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()[:16])
            advance(1)
    if bad and not (skip_bad and entries):
        raise InputError(f"{some(bad, 10)}. Mend or remove such images, or pass --skip-bad to leave them out.")
    is_gtsrb = gtsrb.is_layout(listing.root, [entry.path for entry in entries])
    labels, names, ids = number_classes([entry.label for entry in entries], gtsrb.CLASS_NAMES if is_gtsrb else ())
    splits, notes = settle_splits([entry.split for entry in entries])
    notes += listing.notes
    if bad:
        notes.append(f"Unreadable or missing images were skipped ({len(bad)}): {some(bad)}.")
    if listing.unlabelled:
        notes.append(f"Images without a label were skipped ({len(listing.unlabelled)}): {some(listing.unlabelled, 2)}.")
    paths, groups, rois = [entry.path for entry in entries], _groups(entries, labels), _rois(entries, np.array(sizes))
    content = hashlib.sha256(repr(names).encode() + b"".join(fingerprints))
    for array in (labels, splits, groups, rois):
        content.update(array.tobytes())
    return Dataset(
        read=lambda index: open_photo(Path(paths[index])),
        labels=labels,
        class_names=names,
        class_ids=ids,
        splits=splits,
        has_splits=any(entry.split for entry in entries),
        groups=groups,
        files=[os.path.relpath(path, listing.root) for path in paths],
        digest=content.hexdigest(),
        layout=f"GTSRB, {listing.layout}" if names[0] in gtsrb.CLASS_NAMES and ids else listing.layout,
        source=str(listing.root),
        rois=rois if any(entry.geometry for entry in entries) else None,
        size=sizes[0][::-1] if len(set(sizes)) == 1 else None,
        fingerprints=np.array(fingerprints),
        bad_files=bad,
        unlabelled_files=listing.unlabelled,
        notes=notes,
    )


def _groups(entries: Sequence[Entry], labels: np.ndarray) -> np.ndarray:
    """A track is one physical sign. Track numbers start again in each class."""
    numbers: dict[object, int] = {}
    groups = np.full(len(entries), NO_GROUP)
    for index, entry in enumerate(entries):
        track = _TRACK_AND_FRAME.fullmatch(PurePath(entry.path).stem)
        if key := entry.group or (track and (labels[index], track[1])):
            groups[index] = numbers.setdefault(key, len(numbers))
    return groups


def _rois(entries: Sequence[Entry], sizes: np.ndarray) -> np.ndarray:
    geometry = np.array([entry.geometry or (0,) * 6 for entry in entries])
    stated, oblong = geometry[:, :2], sizes[:, 0] != sizes[:, 1]
    # Some sets swap width with height, and x with y, in every row. Only oblong images show it.
    if (stated[:, ::-1] == sizes).all(1)[oblong].sum() > (stated == sizes).all(1)[oblong].sum():
        geometry = geometry[:, [1, 0, 3, 2, 5, 4]]
    stated, start, end = np.split(geometry, 3, 1)
    fits = (((stated == sizes) | (stated == 0)) & (start < end) & (end <= sizes)).all(1)
    return np.where(fits[:, None], geometry[:, 2:], -1)
