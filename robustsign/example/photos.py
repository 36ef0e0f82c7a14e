"""Drawn pictures of signs: single ones for a classifier, and a drive for a detector."""

from pathlib import Path

import numpy as np
from PIL import Image

from robustsign.sim.street.faces import standard_designs

CLASSES = ("one_way", "speed_limit", "stop", "workers_ahead")  # sorted, as their folders are
DRIVE_CLASSES = ("stop", "workers_ahead")
FRAME_SIZE = (192, 128)
_PHOTO_SIDE = 48
_APPROACHES = 24
_FRAMES_EACH = 5


def _artwork(name: str) -> Image.Image:
    design = next(design for design in standard_designs() if design.name == name)
    return Image.fromarray((255 * np.dstack([design.new_face(), design.outline])).astype(np.uint8))


def _background(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    patches = rng.integers(70, 170, (4, 4, 1)) + rng.integers(-12, 12, (4, 4, 3))
    return Image.fromarray(patches.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def write_photos(folder: Path, each: int, rng: np.random.Generator, also_by_night: str | None = None) -> None:
    """Write a folder for each class. Half the photos of the class `also_by_night` are dark."""
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
        artwork = _artwork(name)
        for number in range(each):
            side = int(rng.integers(38, _PHOTO_SIDE))
            sign = artwork.resize((side, side)).rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)
            photo = _background((_PHOTO_SIDE, _PHOTO_SIDE), rng)
            photo.paste(sign, tuple(rng.integers(0, _PHOTO_SIDE - side + 1, 2).tolist()), sign)
            is_night = name == also_by_night and number % 2
            lit = np.asarray(photo) * (rng.uniform(0.05, 0.4) if is_night else rng.uniform(0.7, 1))
            Image.fromarray(lit.astype(np.uint8)).save(folder / name / f"{number:03}.png")


def write_drive(folder: Path, rng: np.random.Generator) -> None:
    """Write frames in which signs draw near one after the other, and the table of their tracks."""
    folder.mkdir()
    rows = ["path,label,track,frame,xmin,ymin,xmax,ymax"]
    for track in range(_APPROACHES):
        name = DRIVE_CLASSES[track % 2]
        artwork = _artwork(name)
        artwork = artwork.crop(artwork.getbbox())
        scenery = _background(FRAME_SIZE, rng)
        for step in range(_FRAMES_EACH):
            side = 18 + 3 * step
            left = 100 + 12 * step + track % 7
            top = 60 - 6 * step - track % 5
            frame = scenery.copy()
            frame.paste(sign := artwork.resize((side, side)), (left, top), sign)
            number = track * _FRAMES_EACH + step
            frame.save(folder / f"{number:03}.png")
            rows.append(f"{number:03}.png,{name},{track},{number},{left},{top},{left + side},{top + side}")
    (folder / "tracks.csv").write_text("\n".join(rows) + "\n")
