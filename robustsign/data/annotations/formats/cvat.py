"""CVAT's own XML: for images, with the shapes of each image, and for videos, with the shapes of each track."""

import re
from bisect import bisect_left, bisect_right
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from robustsign.core.errors import InputError
from robustsign.data.annotations.file import AnnotationFile
from robustsign.data.annotations.format import Annotations, Format
from robustsign.data.annotations.shapes import Edges, around, around_ellipse, boxed, turned
from robustsign.data.annotations.splits import split_in_name
from robustsign.data.labels import split_named
from robustsign.data.reading.listing import ListingEntry
from robustsign.data.reading.locating import locate
from robustsign.data.reading.source import Source

_SHAPES_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_MOST_FRAMES = 10**7
_FRAME_NAME = re.compile(r"frame_(\d{6})", re.I)


def _recognises(file: AnnotationFile, source: Source | None = None) -> bool:
    return file.xml.tag == "annotations" and any(node.tag in ("version", "image", "track") for node in file.xml)


def _read(file: AnnotationFile, source: Source) -> Annotations:
    """Read the file. globox's reader of whole files passes over tracks, outlines, rotations and attributes."""
    found = Annotations(file.path)
    for image in file.xml.findall("image"):
        with file.reading(f"the image {image.get('name')}"):
            _add_image(found, image)
    found.notes += locate(file.path, found.entries, source.home)
    if tracks := file.xml.findall("track"):
        frames = _frames_of_video(file, tracks, source.home)
        found.frames += [ListingEntry(photo, "") for photo in frames.values()]
        for track in tracks:
            with file.reading(f"the track {track.get('id')}"):
                _add_track(found, track, frames, file.xml)
    found.put_in_split(split_in_name(file.path))
    for entry in found.signs:
        entry.group = entry.group and f"{file.path} {entry.group}"  # each export numbers its tracks from 0
    return found


def _read_tracks(file: AnnotationFile) -> Annotations | None:
    if not _recognises(file):
        return None
    found = Annotations(file.path)
    for image in file.xml.findall("image"):
        with file.reading(f"the image {image.get('name')}"):
            _add_image(found, image)
    if tracks := file.xml.findall("track"):
        _refuse_several_tasks(file, tracks)
        last = file.xml.findtext("meta/*/stop_frame")
        step = int((file.xml.findtext("meta/*/frame_filter") or "").removeprefix("step=") or 1)
        described = range(int(file.xml.findtext("meta/*/start_frame") or 0), int(last or _last_frame(tracks)) + 1, step)
        if len(described) > _MOST_FRAMES:
            raise ValueError(f"it describes over {_MOST_FRAMES:,} frames")
        frames = {number: f"frame_{number:06}" for number in described}
        found.frames += [ListingEntry(name, "") for name in frames.values() if last]
        for track in tracks:
            with file.reading(f"the track {track.get('id')}"):
                _add_track(found, track, frames, file.xml)
    return found


def _last_frame(tracks: list[Element]) -> int:
    return max((int(shape.get("frame", 0)) for track in tracks for shape in track), default=0)


def _refuse_several_tasks(file: AnnotationFile, tracks: list[Element]) -> None:
    if len({track.get("task_id") for track in tracks}) > 1:
        raise InputError(f"{file.path} holds the tracks of several tasks, whose frames it does not name. Export each.")


def _add_image(found: Annotations, image: Element) -> None:
    photo = image.attrib["name"]
    subset = image.get("subset", "")
    split = split_named(subset)
    if subset and (found.path.parent / "images" / subset / photo).is_file():  # a project's subsets may share names
        photo = f"images/{subset}/{photo}"
    size = image.get("width"), image.get("height")
    found.frames.append(ListingEntry(photo, "", split))
    for shape in image:
        if shape.tag in _SHAPES_WITH_AREA:
            sign = boxed(found.path, photo, shape.get("label"), _edges(shape), size, _values(shape))
            sign.split = split
            found.signs.append(sign)
        elif shape.tag != "tag":
            found.unusable.append(f"{found.path} has a <{shape.tag}> in {photo}, which gives no box")


def _frames_of_video(file: AnnotationFile, tracks: list[Element], home: Source) -> dict[int, str]:
    """Return the photo of each frame number, in order. The file names none, but CVAT always calls them alike."""
    _refuse_several_tasks(file, tracks)
    numbers = sorted({int(shape.attrib["frame"]) for track in tracks for shape in track if "frame" in shape.attrib})
    photos = (home.index.described_by(file.path, f"frame_{number:06}") for number in numbers)
    one = next(filter(None, photos), None)
    if one is None:
        raise InputError(
            f"{file.path} holds tracks in a video, and their frames, such as frame_000000.png, were not found. "
            "Give --data the video and --annotations this file, or export it from CVAT with its images."
        )
    first = int(file.xml.findtext("meta/*/start_frame") or 0)
    last = float(file.xml.findtext("meta/*/stop_frame") or "inf")
    named = ((_FRAME_NAME.fullmatch(Path(photo).stem), photo) for photo in home.images_in(Path(one).parent))
    frames = {int(match[1]): photo for match, photo in named if match}
    return {number: photo for number, photo in sorted(frames.items()) if first <= number <= last or number in numbers}


def _add_track(found: Annotations, track: Element, frames: dict[int, str], root: Element) -> None:
    size = [root.findtext(f"meta//original_size/{side}") for side in ("width", "height")]
    folder = Path(next(iter(frames.values()))).parent
    shapes = {int(shape.attrib["frame"]): shape for shape in track if shape.tag != "attribute"}
    shown = {number: shape for number, shape in shapes.items() if shape.get("outside", "0") == "0"}
    in_order = list(frames)
    for number, following in pairwise(sorted(shapes)):
        if number in shown and bisect_left(in_order, following) > bisect_right(in_order, number):
            raise ValueError(f"it has no shapes between the frames {number} and {following}, where CVAT writes them")
    for number, shape in shown.items():
        photo = frames.get(number, str(folder / f"frame_{number:06}.png"))
        if shape.tag in _SHAPES_WITH_AREA:
            values = _values(track) | _values(shape) | {"track_id": track.attrib["id"], "frame": str(number)}
            found.signs.append(boxed(found.path, photo, track.get("label"), _edges(shape), size, values))
        else:
            found.unusable.append(f"{found.path} has a <{shape.tag}> in frame {number}, which gives no box")


def _edges(shape: Element) -> Edges:
    from globox import BoundingBox

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "polygon":
        return around(point.split(",") for point in shape.attrib["points"].split(";"))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return around_ellipse((x, y), (across, down), degrees)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return around([(left, top), (left + width, top + height)])
    box = BoundingBox.create(label="", coords=numbers("xtl", "ytl", "xbr", "ybr"))
    return turned(box.ltrb, degrees, (box.xmid, box.ymid))


def _values(shape: Element) -> dict[str, str]:
    values = {name: value for name, value in shape.attrib.items() if name in ("occluded", "track_id")}
    return values | {attribute.attrib["name"]: attribute.text or "" for attribute in shape.findall("attribute")}


FORMAT = Format("CVAT boxes", (".xml",), _recognises, _read, lists_every_frame=True, read_tracks=_read_tracks)
