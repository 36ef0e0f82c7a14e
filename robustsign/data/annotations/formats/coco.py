"""COCO's JSON files, whose boxes are left, top, width and height in pixels."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from robustsign.core.errors import InputError
from robustsign.core.text import name_key
from robustsign.data.annotations.file import AnnotationFile
from robustsign.data.annotations.format import Annotations, Format
from robustsign.data.annotations.shapes import boxed
from robustsign.data.annotations.splits import split_in_name
from robustsign.data.reading.listing import TRACK_COLUMNS, ListingEntry
from robustsign.data.reading.locating import locate
from robustsign.data.reading.source import Source

_KEYS_KEPT = {*TRACK_COLUMNS, "video_id", "frame", "frame_id", "frame_index", "score"}
_FLAGS = {"0": False, "0.0": False, "false": False, "none": False, "1": True, "1.0": True, "true": True}


def _recognises(file: AnnotationFile, source: Source | None = None) -> bool:
    content = file.json if isinstance(file.json, dict) else {}
    return sum(isinstance(content.get(key), list) for key in ("images", "annotations", "categories")) > 1


def _read(file: AnnotationFile, source: Source) -> Annotations:
    found = _as_written(file)
    found.put_in_split(split_in_name(file.path))
    found.notes += locate(file.path, found.entries, source.home)
    return found


def _read_tracks(file: AnnotationFile) -> Annotations | None:
    if not _recognises(file):
        return None
    for image in file.json["images"]:
        image.setdefault("file_name", "")  # a frame's number may stand in its place
    found = _as_written(file)
    for frame, image in zip(found.frames, _by_id(file, file.json["images"], "images").values(), strict=True):
        frame.columns = {name_key(key): str(value) for key, value in image.items() if _is_kept(key)}
    return found


def _as_written(file: AnnotationFile) -> Annotations:
    """Read the file. globox's reader of whole files knows no crowds, attributes or byte-order marks."""
    images = _by_id(file, file.json["images"], "images")
    categories = _by_id(file, file.json["categories"], "categories")
    found = Annotations(file.path)
    found.frames = [ListingEntry(str(image["file_name"]), "") for image in images.values()]
    for position, annotation in enumerate(file.json["annotations"], 1):
        with file.reading(f"annotation {position}"):
            image = _with_id(images, annotation["image_id"], "image")
            entry = _entry(file, annotation, image, _with_id(categories, annotation["category_id"], "category"))
            entry.is_crowd = _flag(annotation, "iscrowd")
            (found.ignored if entry.is_crowd or _flag(annotation, "ignore") else found.signs).append(entry)
    return found


def _by_id(file: AnnotationFile, items: Iterable[dict[str, Any]], kind: str) -> dict[Any, dict[str, Any]]:
    by_id: dict[Any, dict[str, Any]] = {}
    for item in items:
        if by_id.setdefault(item["id"], item) != item:
            raise InputError(f"{file.path} gives two {kind} the id {item['id']}, so a box could belong to either.")
    return by_id


def _with_id(by_id: dict[Any, dict[str, Any]], wanted: Any, kind: str) -> dict[str, Any]:
    if wanted not in by_id:
        raise ValueError(f"no {kind} has the id {wanted!r}")
    return by_id[wanted]


def _flag(annotation: dict[str, Any], key: str) -> bool:
    text = str(annotation.get(key)).strip().lower()
    if text not in _FLAGS:
        raise ValueError(f"its {key} is neither 0 nor 1")
    return _FLAGS[text]


def _entry(
    file: AnnotationFile, annotation: dict[str, Any], image: dict[str, Any], category: dict[str, Any]
) -> ListingEntry:
    from globox import BoundingBox, BoxFormat

    bbox = annotation["bbox"]
    if not isinstance(bbox, list) or len(bbox) != 4 or not (float(bbox[2]) >= 0 and float(bbox[3]) >= 0):
        raise ValueError(f"its bbox {str(bbox)[:80]} is not a left, top, width and height")
    edges = BoundingBox.create(label="", coords=tuple(map(float, bbox)), box_format=BoxFormat.LTWH).ltrb
    # Sets of videos state tracks and frames in keys of their own, and CVAT writes attributes.
    values = {key: value for key, value in (image | annotation).items() if _is_kept(key)}
    if isinstance(annotation.get("attributes"), dict):
        values |= annotation["attributes"]
    size = image.get("width"), image.get("height")
    return boxed(file.path, str(image["file_name"]), category["name"], edges, size, values)


@lru_cache(maxsize=256)
def _is_kept(key: str) -> bool:
    return name_key(key) in _KEYS_KEPT


FORMAT = Format("COCO boxes", (".json",), _recognises, _read, lists_every_frame=True, read_tracks=_read_tracks)
