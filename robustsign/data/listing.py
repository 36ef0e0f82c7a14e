"""What a layout finds before any photo is opened: which files there are, and their labels."""

from dataclasses import dataclass, field
from pathlib import Path

from robustsign.core.errors import InputError
from robustsign.data.labels import label_key


@dataclass(slots=True)
class Entry:
    """One labelled image, as a table or a folder gives it."""

    path: str
    label: str
    split: str | None = None
    group: str | None = None
    geometry: tuple[int, ...] | None = None  # width, height, then the ROI's left, top, right, bottom


@dataclass
class Listing:
    root: Path
    layout: str
    entries: list[Entry]  # with paths that can be opened as they are
    unlabelled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def without_repeats(entries: list[Entry]) -> list[Entry]:
    """An image may be listed twice, as in two copies of a table, but not under two labels."""
    unique: dict[tuple[str, str | None], Entry] = {}
    for entry in entries:
        first = unique.setdefault((entry.path, entry.split), entry)
        if label_key(first.label) != label_key(entry.label):
            raise InputError(
                f"{entry.path} is labelled both '{first.label}' and '{entry.label}'. Remove one of the rows."
            )
    return list(unique.values())
