"""A frame's boxes, placed within a picture of a part of it. The page draws them, so that their labels stay text."""

from collections.abc import Sequence
from typing import NamedTuple

from robustsign.results.evidence import FrameFacts
from robustsign.results.results import Results


class Box(NamedTuple):
    kind: str  # labelled or found
    label: str
    style: str  # its place, as CSS


def boxes_within(view: Sequence[float], frame: FrameFacts, results: Results, model: str) -> list[Box]:
    """`view` is the part of the frame that the picture shows: its left, top, right and bottom."""
    rows = results.class_table.rows_of_outputs(model)
    named = [
        ("labelled", results.class_name(rows[output]) if output >= 0 else "another class", box)
        for box, output in zip(frame["boxes"], frame["outputs"], strict=False)
        if frame["are_placed"]
    ]
    named += [
        ("found", f"{results.class_name(one['answer'])} {one['score']:.2f}", one["box"]) for one in frame["found"]
    ]
    return [Box(kind, label, style) for kind, label, box in named if (style := _place(box, view))]


def _place(box: Sequence[float], view: Sequence[float]) -> str:
    """Return nothing for a box out of view."""
    sides = (view[2] - view[0], view[3] - view[1]) * 2
    left, top, right, bottom = (100 * (edge - view[axis % 2]) / sides[axis] for axis, edge in enumerate(box))
    if right <= 0 or bottom <= 0 or left >= 100 or top >= 100:
        return ""
    return f"left:{left:.1f}%;top:{top:.1f}%;width:{right - left:.1f}%;height:{bottom - top:.1f}%"
