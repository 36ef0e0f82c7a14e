"""CSV files of paths and labels, as GTSRB's are."""

from collections.abc import Sequence
from pathlib import PurePath

from robustsign.core.errors import InputError
from robustsign.data.annotations.file import AnnotationFile
from robustsign.data.annotations.format import Annotations, Format
from robustsign.data.reading import class_folders
from robustsign.data.reading.label_tables import is_label_table, is_table_of_tracks, mend_swapped_axes, read_table
from robustsign.data.reading.listing import Listing, ListingEntry
from robustsign.data.reading.locating import locate, split_by_place
from robustsign.data.reading.source import Source


def _recognises(file: AnnotationFile, source: Source) -> bool:
    return is_label_table(file.rows)


def _read(file: AnnotationFile, source: Source) -> Annotations:
    found = Annotations(file.path, *read_table(file.path, file.rows))
    found.notes += locate(file.path, found.entries, source)
    split_by_place(file.path, found.entries, source)
    return found


def _read_tracks(file: AnnotationFile) -> Annotations | None:
    if not is_table_of_tracks(file.rows):
        return None
    signs, _ = read_table(file.path, file.rows, of_video=True)  # a frame without a row has no sign
    return Annotations(file.path, signs)


def _listing(files: Sequence[Annotations], source: Source) -> Listing:
    signs = [sign for file in files for sign in file.signs]
    if not signs:
        raise InputError(f"{files[0].path} lists no images under its header.")
    mend_swapped_axes(signs)
    if source.is_folder:
        found = class_folders.listing(source, {file.path: file.signs for file in files})
    else:
        found = Listing(source.root, "CSV of paths and labels", signs)
    found.notes += [note for file in files for note in file.notes]
    boxed = {sign.path for sign in signs}
    empty = {frame.path: frame for file in files for frame in file.frames if frame.path not in boxed}
    if all(sign.box and not sign.box.is_roi for sign in signs):
        folders = {PurePath(path).parent for path in boxed}
        beside = (photo for photo in found.unlabelled if PurePath(photo).parent in folders)
        empty = {photo: ListingEntry(photo, "", source.place(photo)[0]) for photo in beside} | empty
    found.empty_frames = [empty[path] for path in sorted(empty)]
    return found


FORMAT = Format(
    "CSV labels",
    (".csv", ".tsv", ".txt"),
    _recognises,
    _read,
    is_general=True,
    listing=_listing,
    read_tracks=_read_tracks,
)
