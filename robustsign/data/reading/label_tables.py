"""CSV files that give each image a label, and perhaps a split, a group, a box and columns of the user's own."""

import re
from collections.abc import Sequence
from pathlib import Path

from robustsign.core.errors import InputError
from robustsign.core.numbers import decimal_number, is_unclear, whole_number
from robustsign.core.text import name_key
from robustsign.data.labels import split_named
from robustsign.data.photos.boxes import StatedBox
from robustsign.data.photos.decoding import upright_size
from robustsign.data.reading.listing import ListingEntry

_COLUMNS = {  # each with its spellings, best first
    "path": ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imagefile", "img"),
    "label": ("classid", "label", "labelid", "class", "classname", "labelname", "category", "target"),
    "split": ("split", "subset", "set"),
    "group": ("group", "groupid", "track", "trackid", "trackingid"),
    "width": ("width",),
    "height": ("height",),
}
_CORNERS = ("left", "top", "right", "bottom")
_OF_IMAGES = frozenset({"path", "label"})
_OF_TRACKS = frozenset({"label", *_CORNERS})
_ROI = ("roix1", "roiy1", "roix2", "roiy2")
_BOX_SPELLINGS = (_ROI, ("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), _CORNERS)
_OUTCOME_COLUMNS = {"model", "condition", "predicted"}
_MOST_TITLE_ROWS = 20
_SIZES_COMPARED = 100
Rows = Sequence[tuple[int, list[str]]]  # each with its line number


def is_label_table(rows: Rows) -> bool:
    return bool(_header(rows)[1]) and not is_ours(rows)


def has_box_columns(rows: Rows) -> bool:
    return is_label_table(rows) and set(_CORNERS) <= _header(rows)[1].keys()


def why_no_table(path: Path, rows: Rows) -> str:
    if is_ours(rows):
        return f"{path} holds the outcomes of a run, not labels. Give --data the images or their table."
    return f"{path} has no header with a column of images (path or Filename) and one of labels (label or ClassId)."


def is_table_of_tracks(rows: Rows) -> bool:
    """Return whether it has labels and boxes. For a video, it needs no column of images."""
    return bool(_header(rows, _OF_TRACKS)[1]) and not is_ours(rows)


def read_table(path: Path, rows: Rows, of_video: bool = False) -> tuple[list[ListingEntry], list[ListingEntry]]:
    """Return a table's signs, and the frames whose rows have neither a label nor a box. Paths stay as written."""
    start, columns = _header(rows, _OF_TRACKS if of_video else _OF_IMAGES)
    header = rows[start][1]
    entries = []
    keys = [_key(cell) for cell in header]
    extra = {name_key(cell): index for index, cell in enumerate(header) if cell and index not in columns.values()}
    has_roi = set(keys) >= set(_ROI)
    for line, row in rows[start + 1 :]:
        if row == header:
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}, has more cells than the header. Quote cells that hold the separator."
            )
        row = row + [""] * (len(header) - len(row))
        entry = _entry({name: row[index] for name, index in columns.items()}, has_roi, f"{path}, line {line},")
        entry.columns = {name: row[index] for name, index in extra.items()}
        entry.table = path
        entries.append(entry)
    return [entry for entry in entries if entry.label], [entry for entry in entries if not entry.label]


def mend_swapped_axes(entries: list[ListingEntry]) -> None:
    """Transpose all ROIs if the table swaps width with height, and x with y. Only oblong images show that."""
    rois = [(entry, entry.box) for entry in entries if entry.box and entry.box.is_roi]
    oblong = sorted((entry.path, box.photo_size) for entry, box in rois if len(set(box.photo_size)) == 2)
    sizes = [(stated, upright_size(Path(path))) for path, stated in oblong[:: len(oblong) // _SIZES_COMPARED + 1]]
    if sum(stated[::-1] == actual for stated, actual in sizes) > sum(stated == actual for stated, actual in sizes):
        for entry, box in rois:
            entry.box = box.transposed()


def is_ours(rows: Rows) -> bool:
    """Return whether a run wrote this table. All of them but outcomes.csv end in the column format_version."""
    start, columns = _header(rows)
    keys = [_key(cell) for cell in rows[start][1]] if rows else []
    return set(keys) >= _OUTCOME_COLUMNS or (not columns and keys[-1:] == ["formatversion"])


def _header(rows: Rows, needed: frozenset[str] = _OF_IMAGES) -> tuple[int, dict[str, int]]:
    """Return the header's row, and where each known column is in it. Without a header there are no columns."""
    headers = ((index, _columns(row)) for index, (_, row) in enumerate(rows[:_MOST_TITLE_ROWS]))
    return next((found for found in headers if needed <= found[1].keys()), (0, {}))


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _columns(row: list[str]) -> dict[str, int]:
    keys = [_key(cell) for cell in row]
    found = {name: [keys.index(word) for word in words if word in keys] for name, words in _COLUMNS.items()}
    box = next((words for words in _BOX_SPELLINGS if set(words) <= set(keys)), ())
    corners = {name: keys.index(word) for name, word in zip(_CORNERS, box, strict=False)}
    return {name: indices[0] for name, indices in found.items() if indices} | corners


def _entry(cells: dict[str, str], has_roi: bool, where: str) -> ListingEntry:
    corners = [cells[name] for name in _CORNERS if name in cells]
    is_empty_frame = bool(corners) and not any(corners)
    for name in ("path", "split") if is_empty_frame else ("path", "label", "split"):
        if cells.get(name) == "":
            raise InputError(f"{where} has no {name}.")
    for name in (*_CORNERS, "width", "height"):
        if is_unclear(cells.get(name, "")):
            raise InputError(
                f"{where} has the {name} '{cells[name]}', which could be read in two ways. Write it without a comma."
            )
    if any(corners) and not has_roi and None in map(decimal_number, corners):
        raise InputError(f"{where} has a box ({', '.join(corners)}) with a corner that is empty or not a number.")
    split = split_named(cells.get("split", ""))
    if "split" in cells and split is None:
        raise InputError(f"{where} has the split '{cells['split']}'. Use train, val or test.")
    return ListingEntry(cells.get("path", ""), cells["label"], split, cells.get("group") or None, _box(cells, has_roi))


def _box(cells: dict[str, str], has_roi: bool) -> StatedBox | None:
    texts = [cells.get(name, "") for name in _CORNERS]
    # Without columns for width and height, a box is checked against the image alone.
    width, height = (whole_number(cells.get(name, "0")) for name in ("width", "height"))
    corners = tuple(number for number in map(whole_number, texts) if number is not None)
    if len(corners) == len(_CORNERS):
        return StatedBox(corners, (width or 0, height or 0), is_roi=has_roi and None not in (width, height))
    decimals = tuple(number for number in map(decimal_number, texts) if number is not None)
    return StatedBox(decimals, (width or 0, height or 0)) if len(decimals) == len(_CORNERS) else None
