"""A video, with the tracks of its signs in a file beside it."""

from pathlib import Path

from robustsign.core.errors import InputError, some
from robustsign.data.annotations import tracks
from robustsign.data.annotations.file import AnnotationFile
from robustsign.data.annotations.format import Annotations, Format
from robustsign.data.annotations.formats import known_formats
from robustsign.data.photos.video import is_video
from robustsign.data.photos.video_frames import VideoFrames
from robustsign.data.reading.listing import Listing
from robustsign.data.reading.source import Source

PRECEDENCE = 95  # before the annotated photos, as its files are of the same formats
_FORMATS = "CVAT's XML, COCO's JSON, or a table with the columns frame, track, label, xmin, ymin, xmax and ymax"


def find(source: Source) -> Listing | None:
    video = _video_of(source)
    if video is None:
        return None
    format, found = _tracks_of(video, source)
    return tracks.listing(format.name, found, VideoFrames(video, source.check_log))


def _video_of(source: Source) -> Path | None:
    """Return the video that was named, or else the one that lies where the data has no photos."""
    if not source.is_folder and is_video(source.path):
        return source.root / source.path.name
    if not (source.is_folder or source.suffix in _suffixes()):
        return None
    videos = [path for path in sorted(source.root.iterdir()) if is_video(path) and not path.name.startswith(".")]
    if not videos or source.home.images or not (source.is_folder or _read(source.path)):
        return None
    labels = source.annotations or source.path
    videos = [video for video in videos if video.stem == labels.stem] or videos
    if len(videos) > 1:
        raise InputError(f"{source.root} holds several videos: {some(videos)}. Give --data one of them.")
    return videos[0]


def _tracks_of(video: Path, source: Source) -> tuple[Format, Annotations]:
    named = source.annotations or (source.root / source.path.name if source.suffix in _suffixes() else None)
    if named:
        if found := _read(named):
            return found
        raise InputError(f"{named} holds no tracks in a format that is read: {_FORMATS}.")
    beside = [path for path in sorted(video.parent.iterdir()) if path.suffix.lower() in _suffixes()]
    namesakes = [path for path in beside if path.stem == video.stem]
    # Another file may be that of another video.
    has_rivals = sum(map(is_video, video.parent.iterdir())) > 1
    readable = [found for path in namesakes or ([] if has_rivals else beside) if (found := _read(path))]
    if len(readable) == 1:
        return readable[0]
    if readable:
        files = some(found.path for _, found in readable)
        raise InputError(f"The tracks of {video} could come from {files}. Name one with --annotations.")
    raise InputError(f"No tracks were found for {video}. Name their file with --annotations: {_FORMATS}.")


def _read(path: Path) -> tuple[Format, Annotations] | None:
    file = AnnotationFile(path)
    for format in known_formats():
        if format.read_tracks and file.suffix in format.suffixes:
            with file.reading(f"its content, taken as {format.name},"):
                if found := format.read_tracks(file):
                    return format, found
    return None


def _suffixes() -> set[str]:
    return {suffix for format in known_formats() if format.read_tracks for suffix in format.suffixes}
