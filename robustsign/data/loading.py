"""Opens whatever `--data` names, checking every image on the way."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from robustsign.core.errors import InputError, some
from robustsign.core.progress import progress
from robustsign.data import gtsrb, sprites
from robustsign.data.arrays import open_npz
from robustsign.data.benchmark_sets import open_benchmark
from robustsign.data.dataset import NO_GROUP, Dataset
from robustsign.data.discovery import Listing, list_folder, list_table
from robustsign.data.label_tables import Entry
from robustsign.data.labels import number_classes, settle_splits
from robustsign.data.photos import BadPhotoError, open_photo
from robustsign.data.rendered import is_rendered, open_rendered

log = logging.getLogger(__name__)
_TRACK_AND_FRAME = re.compile(r"(?:\d{5}_)?(\d{5})_\d{5}")  # Kaggle's copy puts the class in front


def open_dataset(source: str | Path, crop: str = "none", skip_bad: bool = False, variant: str | None = None) -> Dataset:
    path = Path(source).expanduser()
    if source == "gtsrb" and not path.exists():
        path = gtsrb.download()
    dataset = sprites.generated_sprites() if source == "sprites" and not path.exists() else _open(path, skip_bad)
    dataset = sprites.as_variant(dataset, variant) if variant else dataset
    dataset = replace(dataset, source=str(path), notes=[*dataset.notes, *_leaks(dataset)])
    for note in dataset.notes:
        log.warning("%s", note)
    return _cropped(dataset) if crop == "roi" else dataset


def _open(path: Path, skip_bad: bool) -> Dataset:
    if not path.exists():
        raise InputError(f"There is no dataset at {path}.")
    absolute = Path(os.path.normpath(path.absolute()))
    if rendered := [folder for folder in (path, path / "dataset") if is_rendered(folder)]:
        return open_rendered(rendered[0])
    if benchmark := open_benchmark(path):
        return benchmark
    if path.is_dir():
        return _read_photos(list_folder(absolute), skip_bad)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return _read_photos(list_table(absolute), skip_bad)
    if path.suffix.lower() == ".npz":
        return open_npz(path)
    raise InputError(f"{path} is not a folder, a CSV file or an npz file. If it is an archive, unpack it first.")


def _read_photos(listing: Listing, skip_bad: bool) -> Dataset:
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


def _cropped(dataset: Dataset) -> Dataset:
    if dataset.rois is None:
        raise InputError(
            f"--crop roi needs the columns Roi.X1, Roi.Y1, Roi.X2 and Roi.Y2, and {dataset.source} has none."
        )
    if misfits := [dataset.files[index] for index in np.flatnonzero(dataset.rois[:, 0] < 0).tolist()]:
        raise InputError(
            f"The stated size or ROI is missing or does not fit the image: {some(misfits)}. "
            "The images may have been resized. Use the originals, or --crop none."
        )
    return replace(dataset, crop=True, size=None, digest=hashlib.sha256(f"{dataset.digest} roi".encode()).hexdigest())


def _leaks(dataset: Dataset) -> list[str]:
    test, seen, notes = dataset.indices("test"), dataset.splits != "test", []
    for what, keys in (
        ("have the same pixels as", dataset.fingerprints),
        ("show the same physical sign as", dataset.groups),
    ):
        if keys is not None:
            known = keys[seen & (keys != NO_GROUP)] if keys is dataset.groups else keys[seen]
            if len(leaked := test[np.isin(keys[test], known)]):
                examples = some((dataset.files[index] for index in leaked), 3)
                notes.append(
                    f"Train and test overlap, which inflates test figures: {len(leaked)} test images {what} "
                    f"a training or validation image ({examples})."
                )
    return notes
