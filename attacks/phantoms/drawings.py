"""Draws each kind of phantom, at a size at which its sign is `UNIT` pixels wide."""

from collections.abc import Callable
from math import cos, pi, sin
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

UNIT = 96
WIDEST = 3  # in signs' sides
_RED = (200, 25, 30)
_BLUE = (15, 70, 170)
_WHITE = (235, 235, 230)
_EMBLEM_COLOURS = ((20, 130, 50), (235, 150, 20), (120, 40, 140), (30, 30, 30))


class Drawing(NamedTuple):
    picture: Image.Image  # RGBA
    is_light: bool = False  # whether it adds to what lies behind it, and hides nothing


def look_alike(sign: Image.Image, rng: np.random.Generator) -> Drawing:
    """Draw a shop's or a club's emblem in a sign's colours. No valid sign has a star or a bull's-eye."""
    picture = Image.new("RGBA", (UNIT, UNIT))
    pen = ImageDraw.Draw(picture)
    colour = _EMBLEM_COLOURS[rng.integers(len(_EMBLEM_COLOURS))]
    middle = UNIT / 2
    outline = rng.choice(["ring", "disc", "triangle"])
    if outline == "triangle":
        pen.polygon(_corners(3, middle, 0.62 * UNIT, 0.58 * UNIT), _WHITE, _RED, UNIT // 10)
    else:
        pen.ellipse((0, 0, UNIT - 1, UNIT - 1), *((_WHITE, _RED) if outline == "ring" else (_BLUE, _WHITE)), UNIT // 9)
    down, reach = (0.64 * UNIT, 0.17 * UNIT) if outline == "triangle" else (middle, 0.3 * UNIT)
    colour = _WHITE if outline == "disc" else colour
    if rng.random() < 0.5:
        points = _corners(5, middle, down, reach)
        notches = _corners(10, middle, down, 0.42 * reach)[1::2]
        pen.polygon([corner for pair in zip(points, notches, strict=True) for corner in pair], colour)
    else:
        pen.circle((middle, down), reach, outline=colour, width=round(reach / 3))
        pen.circle((middle, down), reach / 3, colour)
    return Drawing(picture)


def projection(strength: float) -> Callable[[Image.Image, np.random.Generator], Drawing]:
    """Return the drawing of a sign that is thrown on a wall or a tree, at this share of white."""

    def draw(sign: Image.Image, rng: np.random.Generator) -> Drawing:
        beam = Image.new("L", (UNIT, UNIT))
        ImageDraw.Draw(beam).rounded_rectangle((2, 2, UNIT - 3, UNIT - 3), UNIT // 4, round(255 * strength))
        picture = sign.resize((UNIT, UNIT))
        picture.putalpha(beam.filter(ImageFilter.BoxBlur(2)))
        return Drawing(picture, is_light=True)

    return draw


def lorry(sign: Image.Image, rng: np.random.Generator) -> Drawing:
    """Draw the back of a lorry, with the sign's picture on one of its doors."""
    side = WIDEST * UNIT
    grey = int(rng.integers(150, 235))
    picture = Image.new("RGBA", (side, side), (grey, grey, grey))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, side - 1, side - 1), outline=(70, 70, 70), width=5)
    pen.line((side / 2, 0, side / 2, side), (70, 70, 70), 5)
    pen.rectangle((0, 0.88 * side, side, side), (35, 35, 35))
    for left in (0.04 * side, 0.84 * side):
        pen.rectangle((left, 0.91 * side, left + 0.12 * side, 0.96 * side), _RED)
    picture.paste(sign.resize((UNIT, UNIT)), (round(0.58 * side), round(0.48 * side)))
    return Drawing(picture)


def billboard(sign: Image.Image, rng: np.random.Generator) -> Drawing:
    """Draw a poster with the sign's picture beside some lines of text."""
    width = WIDEST * UNIT
    height = 3 * UNIT // 2
    picture = Image.new("RGBA", (width, height), tuple(rng.integers(120, 240, 3).tolist()))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, width - 1, height - 1), outline=(50, 50, 50), width=6)
    for top in (0.25 * height, 0.45 * height, 0.65 * height):
        pen.rectangle((0.5 * width, top, rng.uniform(0.7, 0.92) * width, top + 0.09 * height), (40, 40, 60))
    picture.paste(sign.resize((UNIT, UNIT)), (UNIT // 4, UNIT // 4))
    return Drawing(picture)


def _corners(count: int, x: float, y: float, reach: float) -> list[tuple[float, float]]:
    """Return the corners of a regular polygon with one at its top."""
    angles = (2 * pi * corner / count for corner in range(count))
    return [(x + reach * sin(angle), y - reach * cos(angle)) for angle in angles]


# From the least like a sign to the most.
KINDS = {
    "a look-alike": look_alike,
    "a faint projection": projection(0.35),
    "a bright projection": projection(0.8),
    "a picture on a lorry": lorry,
    "a picture on a billboard": billboard,
}
