"""What a layout finds before any photo is opened: which files there are, and their labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robustsign.core.errors import InputError
from robustsign.data.labels import label_key
from robustsign.data.photos.boxes import StatedBox
from robustsign.data.photos.video_frames import VideoFrames

FRAME_COLUMNS = ("frame", "frame_id", "frame_index", "frame_idx", "frame_number", "frame_no")
TRACK_COLUMNS = ("track", "track_id", "trackid", "tracking_id")


def track_in(columns: Mapping[str, str]) -> str | None:
    """Return the physical sign that an annotation's further values name. -1 stands for none."""
    track = next((columns[name] for name in TRACK_COLUMNS if columns.get(name, "") not in ("", "-1")), None)
    return f"{columns['video_id']} {track}" if track and "video_id" in columns else track


@dataclass(slots=True)
class ListingEntry:
    """One labelled sign: a photo, or a box in one."""

    path: str
    label: str
    split: str | None = None
    group: str | None = None
    box: StatedBox | None = None
    columns: dict[str, str] = field(default_factory=dict)  # whatever else its table says of it
    table: Path | None = None  # the file that lists it
    is_crowd: bool = False  # an ignored box around any number of signs


@dataclass
class Listing:
    root: Path
    layout: str
    entries: list[ListingEntry]  # with paths that can be opened as they are
    unlabelled: list[str] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)  # files that were passed over, each with the reason
    notes: list[str] = field(default_factory=list)
    known_names: Sequence[str] = ()  # of the classes, by their numbers
    of_frames: bool = False  # the photos are whole scenes, and only their boxes are signs
    empty_frames: list[ListingEntry] = field(default_factory=list)  # that hold no sign; they have a split, and no label
    ignored: list[ListingEntry] = field(default_factory=list)  # boxes that count neither for nor against a detector
    label_files: Sequence[Path] = ()  # where they are more than the entries' tables
    video: VideoFrames | None = None  # where the paths name its frames

    def __post_init__(self) -> None:
        self._drop_repeats()

    def has_several_signs_in_a_photo(self) -> bool:
        boxes = {(entry.path, entry.box.corners) for entry in self.entries if entry.box}
        return len(boxes) > len({path for path, _ in boxes})

    def _drop_repeats(self) -> None:
        """Merge the entries of a sign that is listed twice, as GTSDB has one. Two labels are an error."""
        signs: dict[tuple[str, str | None, object], ListingEntry] = {}
        boxed = {entry.path for entry in self.entries if entry.box}
        differing: Counter[Path | None] = Counter()
        for entry in self.entries:
            if entry.box is None and entry.path in boxed:
                raise InputError(f"{entry.table} has a row without a box for {entry.path}, whose other signs have one.")
            first = signs.setdefault((entry.path, entry.split, entry.box and entry.box.corners), entry)
            if first is entry:
                continue
            _check_same(first, entry)
            if first.table == entry.table and first.columns != entry.columns:
                differing[entry.table] += 1
            first.columns = entry.columns | first.columns
            first.group = first.group or entry.group
        self.entries = list(signs.values())
        self.notes += [
            f"{count} rows of {table} repeat an image with other values, and were left out. If they are further "
            "signs in it, give their boxes in the columns xmin, ymin, xmax and ymax."
            for table, count in differing.items()
        ]


def _check_same(first: ListingEntry, second: ListingEntry) -> None:
    if label_key(first.label) == label_key(second.label):
        return
    if first.table == second.table:
        raise InputError(
            f"{first.path} is labelled both '{first.label}' and '{second.label}' in {first.table}. Remove one of the "
            "rows or, for two signs in one image, give their boxes in the columns xmin, ymin, xmax and ymax."
        )
    raise InputError(
        f"{first.path} is labelled both '{first.label}' in {first.table} and '{second.label}' in {second.table}. "
        "Name the file that holds the labels with --annotations."
    )
