"""Opens whatever `--data` names."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustsign.core.errors import InputError, some
from robustsign.core.text import refuse_lfs_pointer
from robustsign.data import gtsrb
from robustsign.data.annotations.frames import only_repeats_class_folders
from robustsign.data.dataset import BOXLESS, NO_GROUP, SMALL_BOXES, Dataset
from robustsign.data.layouts import layouts_in_order
from robustsign.data.photos.check_log import CheckLog
from robustsign.data.photos.files import Use
from robustsign.data.photos.video import is_video
from robustsign.data.reading.checking import checked
from robustsign.data.reading.source import Source
from robustsign.data.synthetic import sprites

log = logging.getLogger(__name__)
_FOLDER_NAMES = "none"


def open_dataset(
    source: str | Path,
    crop: str = "none",
    skip_bad: bool = False,
    variant: str | None = None,
    run: Path | None = None,
    use: Use | None = None,
    annotations: str | None = None,
) -> Dataset:
    """Open the dataset at a path, or one of the built-in ones by its name.

    With a `run` folder, a long check of the photos is stored there, and resumes.
    `annotations` names the file or the folder of the labels, or is "none" for the names of the folders.
    """
    path = Path(source).expanduser()
    if source == "gtsrb" and not path.exists():
        path = gtsrb.download()
    if source == "sprites" and not path.exists():
        dataset = sprites.generated_sprites()
    else:
        dataset = _open(_source(path, annotations), crop == "roi", skip_bad, run, use or Use())
    if annotations and annotations.lower() != _FOLDER_NAMES and not dataset.label_files:
        raise InputError(f"--annotations is for a folder of photos, and {path} has its own labels. Leave it out.")
    if crop == "roi" and not dataset.crop:
        raise InputError(f"--crop roi needs the columns Roi.X1, Roi.Y1, Roi.X2 and Roi.Y2, and {path} has none.")
    dataset = sprites.as_variant(dataset, variant) if variant else dataset
    notes = with_paths_as_named(path, [*dataset.notes, *_leaks(dataset)])
    bad_files = with_paths_as_named(path, dataset.bad_files)
    dataset = replace(dataset, source=str(path), annotations=annotations, notes=notes, bad_files=bad_files)
    waits_for_model = use is not None and not use.trains  # the plan says it, if that is a classifier
    for note in dataset.notes:
        if not (waits_for_model and note.startswith(SMALL_BOXES)):
            log.log(logging.INFO if note.startswith(BOXLESS) else logging.WARNING, "%s", note)
    return dataset


def _source(path: Path, annotations: str | None) -> Source:
    if not path.exists():
        raise InputError(f"There is no dataset at {path}.")
    refuse_lfs_pointer(path)
    if not annotations:
        return Source(path)
    if not (path.is_dir() or is_video(path)):
        raise InputError(f"With --annotations, give --data a video or the folder of the images, not the file {path}.")
    if annotations.lower() == _FOLDER_NAMES:
        return Source(path, takes_folder_names=True)
    named = Path(annotations).expanduser()
    beside = Source(path).root / named if is_video(path) else path / named
    places = {place.resolve(): place for place in (named, beside) if place.exists()}
    if len(places) != 1:
        where = f"both {named} and {beside} exist. Give its full path" if places else f"there is no {named}"
        raise InputError(f"--annotations must name one file or folder, and {where}.")
    return Source(path, Path(os.path.normpath(places.popitem()[1].absolute())))


def _open(source: Source, crop: bool, skip_bad: bool, run: Path | None, use: Use) -> Dataset:
    source.check_log = CheckLog(run and run / ".checked-photos")
    has_unused_boxes = False
    for layout in layouts_in_order():
        found = layout.find(source)
        if isinstance(found, Dataset):
            return found
        if found is None:
            continue
        may_stay_whole = found.of_frames and source.is_folder and not (crop or source.annotations or found.video)
        if may_stay_whole and only_repeats_class_folders(found, source):
            has_unused_boxes = True
            continue
        dataset = checked(found, crop, skip_bad, source.check_log, use)
        return replace(dataset, has_boxes=dataset.has_boxes or has_unused_boxes)
    raise InputError(
        f"{source.path} is not a folder, a video, a CSV, npz or npy file, or a file of annotations in JSON, XML, YAML "
        "or text. If it is an archive, unpack it first."
    )


def with_paths_as_named(path: Path, messages: Sequence[str]) -> list[str]:
    """Make the paths in these messages relative again where the user's was, as they go into the report."""
    if path.is_absolute():
        return list(messages)
    root = Source(path).root
    for folder in (root, root.parent):  # images may lie beside a folder of labels
        if folder.name:
            relative = f"{os.path.relpath(folder)}{os.sep}".removeprefix(f".{os.sep}")
            messages = [message.replace(f"{folder}{os.sep}", relative) for message in messages]
    return list(messages)


def _leaks(dataset: Dataset) -> list[str]:
    test = dataset.indices("test")
    seen = dataset.splits != "test"
    notes = []
    for what, keys in (
        ("have the same pixels as", dataset.fingerprints),
        ("show the same physical sign as", dataset.groups),
    ):
        if keys is not None:
            known = keys[seen & (keys != NO_GROUP)] if keys is dataset.groups else keys[seen]
            leaked = test[np.isin(keys[test], known)]
            if len(leaked):
                examples = some((dataset.files[index] for index in leaked), 3)
                notes.append(
                    f"Train and test overlap, which inflates test figures: {len(leaked)} test images {what} "
                    f"a training or validation image ({examples})."
                )
    return notes
