"""Pictures made of many images."""

import zlib
from collections.abc import Sequence
from io import BytesIO
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from robustsign.data.dataset import Dataset
from robustsign.data.photos.decoding import BadPhotoError, open_photo

_COLUMNS = 10
_MOST_CLASSES = 100
_LABEL_WIDTH = 190
_FRAMES_ACROSS = 3
_FRAMES_WITH_SIGNS = 9  # on a sheet, at most
_FRAMES_WITHOUT = 3
_FRAME_WIDTH = 560
_CAPTION_HEIGHT = 20
_GAP = 6
_SIGN_COLOUR = "#19c3ff"
_IGNORED_COLOUR = "#d0d0d0"


def tiled(images: np.ndarray) -> np.ndarray:
    """Join rows×columns×H×W×3 images into one."""
    rows, columns, height, width, _ = images.shape
    return images.transpose(0, 2, 1, 3, 4).reshape(rows * height, columns * width, 3)


def png(image: np.ndarray) -> bytes:
    file = BytesIO()
    Image.fromarray(image).save(file, "PNG", compress_type=zlib.Z_RLE)  # twice as fast on photos, and no larger
    return file.getvalue()


def contact_sheet(dataset: Dataset) -> Image.Image:
    """Draw one row for each class, with images from all along it."""
    classes = np.unique(dataset.labels)[:_MOST_CLASSES]
    side = 96 if len(classes) <= 10 else 48
    sheet = Image.new("RGB", (_LABEL_WIDTH + _COLUMNS * side, len(classes) * side), "white")
    for row, label in enumerate(classes):
        members = np.flatnonzero(dataset.labels == label)
        shown = members[np.linspace(0, len(members) - 1, min(_COLUMNS, len(members))).astype(int)]
        sheet.paste(Image.fromarray(tiled(dataset.pixels(shown, (side, side))[None])), (_LABEL_WIDTH, row * side))
        ImageDraw.Draw(sheet).text(
            (6, row * side + side // 2 - 7), dataset.class_names[label][:28], "black", font_size=12
        )
    return sheet


def frame_sheet(dataset: Dataset) -> Image.Image:
    """Draw frames from all along the test split with their labelled boxes, and last some that have none."""
    shown = dataset.indices("test") if "test" in dataset.splits else np.arange(len(dataset))
    signs_in: dict[str, list[int]] = {}
    for index in shown.tolist():
        signs_in.setdefault(dataset.photos[index], []).append(index)
    paths = [*_spread(list(signs_in), _FRAMES_WITH_SIGNS), *_spread(dataset.empty_frames, _FRAMES_WITHOUT)]
    frames = []
    for path in paths:
        try:
            frames.append(_with_boxes(dataset, Path(path), signs_in.get(path, [])))
        except BadPhotoError:  # frames without signs have not been checked, and a test of a detector names it
            continue
    width = _FRAME_WIDTH + _GAP
    height = max(frame.height for frame in frames) + _GAP
    size = width * min(_FRAMES_ACROSS, len(frames)), height * ceil(len(frames) / _FRAMES_ACROSS)
    sheet = Image.new("RGB", size, "white")
    for position, frame in enumerate(frames):
        row, column = divmod(position, _FRAMES_ACROSS)
        sheet.paste(frame, (column * width, row * height))
    return sheet


def _spread(paths: Sequence[str], most: int) -> list[str]:
    return [paths[index] for index in np.linspace(0, len(paths) - 1, min(most, len(paths))).astype(int)]


def _with_boxes(dataset: Dataset, path: Path, signs: Sequence[int]) -> Image.Image:
    """Draw one frame under its name."""
    assert dataset.rois is not None
    photo = open_photo(path)
    scale = _FRAME_WIDTH / max(photo.size)
    frame = photo.resize((max(1, round(scale * photo.width)), max(1, round(scale * photo.height))))
    pen = ImageDraw.Draw(frame)
    boxes = [
        (one.box.in_pixels(photo.size), "crowd" if one.is_crowd else "ignored", _IGNORED_COLOUR)
        for one in dataset.ignored.get(str(path), ())
    ]
    boxes += [(dataset.rois[sign].tolist(), dataset.class_names[dataset.labels[sign]], _SIGN_COLOUR) for sign in signs]
    for corners, name, colour in boxes:
        left, top, right, bottom = (scale * edge for edge in corners)
        pen.rectangle((left - 2, top - 2, right + 1, bottom + 1), outline=colour, width=2)
        # Signs are often stacked on one post, so a name goes beside its box, on the side that has more room.
        x, anchor = (right + 4, "lm") if left + right < frame.width else (left - 5, "rm")
        pen.text((x, (top + bottom) / 2), name[:28], colour, None, anchor, stroke_width=2, stroke_fill=0, font_size=13)
    captioned = Image.new("RGB", (_FRAME_WIDTH, frame.height + _CAPTION_HEIGHT), "white")
    captioned.paste(frame, (0, _CAPTION_HEIGHT))
    ImageDraw.Draw(captioned).text((2, 3), path.name + ("" if signs else ", without signs"), "black", font_size=13)
    return captioned
