"""A video of squares that pass by, with its tracks in each format, and what a detector of squares must make of it."""

import json

import numpy as np
import pytest

from tests.tiny_detectors import GREY, NAMES, SIDE, SIGN

av = pytest.importorskip("av", reason='needs the extra "video"')
pytest.importorskip("trackers", reason='needs the extra "video"')

RATE, FRAMES, TOP = 10, 40, 48
UNSEEN = None
# Each square: its first frame, its column, its label or None for no sign, and the colour that it has in each frame.
SQUARES = [
    (2, 0, 0, [UNSEEN, 1, 0, 0, 0, 0, 0, 0]),
    (6, 2, 1, [1, 1, 2, 2, 2, UNSEEN]),
    (14, 0, 2, [UNSEEN] * 5),
    (22, 1, 2, [2, UNSEEN, 2, 2, UNSEEN, 2, 2]),
    (0, 4, None, [0]),
    (13, 4, None, [1, 1, 1, 1]),
    (33, 3, None, [2, 2, UNSEEN, 2]),
]
TRACKS = [square for square in SQUARES if square[2] is not None]


def pictures():
    frames = np.full((FRAMES, 128, SIDE, 3), GREY, np.uint8)
    frames[range(FRAMES), -1, range(FRAMES)] = 0  # so that each frame can be told
    for first, column, _, colours in SQUARES:
        for number, colour in enumerate(colours, first):
            if colour is not UNSEEN:
                frames[number, TOP : TOP + SIGN, 16 + 40 * column : 16 + 40 * column + SIGN, colour] += 120
    return frames


def write_video(path, codec="libx264rgb", pixels="rgb24", **options):
    """By default without loss, and with a key frame in every seven."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, RATE, {"g": "7", **(options or {"qp": "0"})}, width=SIDE, height=128)
        stream.pix_fmt = pixels
        for frame in pictures():
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    return path


def boxes():
    """Yield the track, the frame, the label and the corners of each."""
    for track, (first, column, label, colours) in enumerate(TRACKS):
        for number in range(first, first + len(colours)):
            yield track, number, NAMES[label], (16 + 40 * column, TOP, 16 + 40 * column + SIGN, TOP + SIGN)


def as_table(header="frame,track,label,xmin,ymin,xmax,ymax", when=str):
    rows = [[when(number), track, label, *corners] for track, number, label, corners in boxes()]
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def as_coco(first=0, image=lambda number: {"file_name": f"frame_{number:06}.PNG"}):
    images = [{"id": 100 + number, "width": SIDE, "height": 128, **image(first + number)} for number in range(FRAMES)]
    annotations = [
        {"image_id": 100 + number, "category_id": NAMES.index(label), "bbox": [*corners[:2], SIGN, SIGN]}
        | {"attributes": {"track_id": track}}
        for track, number, label, corners in boxes()
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(NAMES)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def as_cvat():
    lines = [f"<annotations><version>1.1</version><meta><task><stop_frame>{FRAMES - 1}</stop_frame></task></meta>"]
    for track in range(len(TRACKS)):
        shown = [box for box in boxes() if box[0] == track]
        _, last, label, corners = shown[-1]
        edges = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*corners)
        lines += [f'<track id="{track}" label="{label}">']
        lines += [f'<box frame="{number}" outside="0" {edges}/>' for _, number, _, _ in shown]
        lines += [f'<box frame="{last + 1}" outside="1" {edges}/></track>']
    return "\n".join([*lines, "</annotations>"])


def decisions(readings, rule):
    """Return the decision after each frame, by a plain loop."""
    decided, so_far = [], []
    for reading in readings:
        so_far.append(reading)
        seen = [one for one in so_far if one is not UNSEEN]
        if rule == "majority":
            leaders = {one for one in seen if seen.count(one) == max(map(seen.count, seen))}
            decided.append(leaders.pop() if len(leaders) == 1 else None)
        else:
            length = 1 if rule == "last" else int(rule[0])
            is_run = reading is not UNSEEN and so_far[-length:] == [reading] * length
            decided.append(reading if is_run else (decided or [None])[-1])
    return decided


def expected(rule):
    """Return each track's decision and seconds to spare, and the number of phantoms that the rule accepts."""
    ends, spare = [], []
    for _, _, label, colours in TRACKS:
        decided = decisions(colours, rule)
        ends.append("" if decided[-1] is None else NAMES[decided[-1]])
        settled = min(start for start in range(len(decided)) if len(set(decided[start:])) == 1)
        spare.append((len(decided) - 1 - settled) / RATE if decided[-1] == label else np.nan)
    accepted = [set(decisions(colours, rule)) != {None} for _, _, label, colours in SQUARES if label is None]
    return ends, spare, sum(accepted)
