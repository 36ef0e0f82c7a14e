"""What a format of annotation files provides, and what it makes of one file."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robustsign.data.annotations.file import AnnotationFile
from robustsign.data.reading.listing import Listing, ListingEntry
from robustsign.data.reading.source import Source


@dataclass
class Annotations:
    """What one file says."""

    path: Path
    signs: list[ListingEntry] = field(default_factory=list)
    frames: list[ListingEntry] = field(default_factory=list)  # that it describes, with or without signs; no labels
    ignored: list[ListingEntry] = field(default_factory=list)  # boxes that count neither for nor against a detector
    unusable: list[str] = field(default_factory=list)  # what was passed over, each with the reason
    notes: list[str] = field(default_factory=list)
    class_names: Sequence[str] = ()  # by their numbers, where the labels are numbers
    root: Path | None = None  # of the dataset, where the file says so
    stands_for: Collection[Path] = ()  # other files that it accounts for, and that are therefore no rival source

    @property
    def entries(self) -> list[ListingEntry]:
        return [*self.signs, *self.frames, *self.ignored]

    def put_in_split(self, split: str | None) -> None:
        """Give this split to each entry that has none."""
        for entry in self.entries:
            entry.split = entry.split or split


@dataclass(frozen=True)
class Format:
    name: str  # for people to read
    suffixes: tuple[str, ...]
    recognises: Callable[[AnnotationFile, Source], bool]
    read: Callable[[AnnotationFile, Source], Annotations]  # with paths that can be opened as they are
    is_per_frame: bool = False  # each frame has a file of its own
    lists_every_frame: bool = False  # so that a photo which it does not name is not known to be without signs
    is_general: bool = False  # it is asked last, as it would take the files of more particular formats too
    # For a video. Paths are as written, and may be empty. `frames` is empty unless it lists those that it describes.
    read_tracks: Callable[[AnnotationFile], Annotations | None] | None = None  # None for a file of another format
    # Joins the files into one listing, where `frames.listing` does not suit.
    listing: Callable[[Sequence[Annotations], Source], Listing] | None = None
