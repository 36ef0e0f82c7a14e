"""The faces of signs as they stand in streets: in road colours or a user's artwork, and worn."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import cos, sin

import numpy as np
from PIL import Image, ImageDraw

from robustsign.sim.canvas import EXTENT, Canvas, arc, fan
from robustsign.sim.lettering import write
from robustsign.sim.signs import COLOURS, OUTLINES, SIGNS, BuiltInSign
from robustsign.sim.street.speed_limits import SpeedLimit
from robustsign.sim.street.textures import noise

TEXELS = 176
_METRES_PER_UNIT = 0.4  # which makes the stop sign 74 cm wide
_OUTLINES = OUTLINES | {"disc": arc((0, 0), (0.74, 0.74), 0, 360)[:-1]}
_RED = (190, 24, 34)
_WHITE = (240, 240, 236)
_BLACK = (20, 20, 22)
_YELLOW = (250, 200, 24)
# By outline: face, symbol and border colours, and the border's width. The first is the sign's standard.
_LIVERIES = {
    "rhombus": [(face, _BLACK, _BLACK, 0) for face in (_YELLOW, (246, 130, 26), (204, 232, 44))],
    "octagon": [(_RED, _WHITE, _WHITE, 0), (_RED, _WHITE, _WHITE, 1)],
    "triangle": [(_WHITE, _BLACK, _RED, 2), (_YELLOW, _BLACK, _RED, 2), (_YELLOW, _BLACK, _BLACK, 1)],
    "disc": [(_WHITE, _BLACK, _RED, 2)],
    "tall_rectangle": [(_WHITE, _BLACK, _BLACK, 0)],
    "long_rectangle": [(_BLACK, _WHITE, _WHITE, 0), ((24, 70, 170), _WHITE, _WHITE, 0)],
}
_BORDERS = ((0.975, 0.93), (1, 0.93), (1, 0.72))  # from and to these shares of the outline
_ODD_LIVERIES = 0.2  # signs in any colours, so that colour alone never tells the class


@dataclass(frozen=True, eq=False)
class Design:
    """One class of sign. Its texture is a square of `side` metres around its centre."""

    name: str
    side: float
    triangles: np.ndarray  # T×3×2, in metres
    outline: np.ndarray  # TEXELS×TEXELS booleans
    artwork: np.ndarray | BuiltInSign  # a user's, in 0..1, or one of ours
    abroad: "Design | None" = None  # another form of it, which lies within this one's outline

    @classmethod
    def from_artwork(cls, name: str, artwork: Image.Image, side: float) -> "Design":
        """Make a design from RGBA artwork of TEXELS a side.

        Each run of opaque texels becomes a rectangle, so any outline works.
        """
        pixels = np.asarray(artwork)
        outline = pixels[..., 3] >= 128
        rows, edges = np.nonzero(np.diff(outline, axis=1, prepend=False, append=False))
        top = rows[::2]
        left = edges[::2]
        right = edges[1::2]
        corners = np.array([(left, -top - 1), (right, -top - 1), (right, -top), (left, -top)]).transpose(2, 0, 1)
        triangles = corners[:, [(0, 1, 2), (0, 2, 3)]].reshape(-1, 3, 2) / TEXELS + (-0.5, 0.5)
        return cls(name, side, side * triangles, outline, pixels[..., :3] / np.float32(255))

    def in_texels(self, points: np.ndarray) -> np.ndarray:
        """Convert metres on the face to the texture's columns and rows, from its top left corner."""
        return (points * (1, -1) / self.side + 0.5) * TEXELS

    def with_other_limit(self, rng: np.random.Generator) -> "Design":
        """Return one of our speed limits with a text of its own, and any other design as it is."""
        sign = self.artwork
        if not isinstance(sign, BuiltInSign) or sign.name != "speed_limit":
            return self
        return replace(self, artwork=replace(sign, draw=SpeedLimit.drawn(rng, sign.outline == "disc").draw))

    def new_face(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return the texture of an unworn face: in random colours, or without `rng` in the standard ones."""
        sign = self.artwork
        if not isinstance(sign, BuiltInSign):
            return sign
        liveries = _LIVERIES[sign.outline]
        face, symbol, border, width = liveries[rng.integers(len(liveries)) if rng else 0]
        if rng and rng.random() < _ODD_LIVERIES:
            face = list(COLOURS.values())[rng.integers(len(COLOURS))]
            symbol = border = _BLACK if np.mean(face) + rng.normal(0, 20) > 130 else _WHITE
        ink = _symbol(sign, int(rng.integers(3)) if rng else 1)
        rim = _border(sign.outline, width)
        shares = np.stack([(1 - rim) * (1 - ink), (1 - rim) * ink, rim], -1)
        return shares @ (np.array([face, symbol, border], np.float32) / 255)


def _round_speed_limit(canvas: Canvas) -> None:
    write(canvas, "35", (0, 0), (0.68, 0.54), 0.09)


@cache
def standard_designs() -> tuple[Design, ...]:
    def drawn(sign: BuiltInSign, abroad: Design | None = None) -> Design:
        triangles = _METRES_PER_UNIT * fan(_OUTLINES[sign.outline])
        outline = _filled(sign.outline, 1) > 0.5
        return Design(sign.name, 2 * EXTENT * _METRES_PER_UNIT, triangles, outline, sign, abroad)

    # Without it, a model takes whatever is round for a stop sign.
    european = drawn(BuiltInSign("speed_limit", "disc", _round_speed_limit))
    return tuple(drawn(sign, european if sign.name == european.name else None) for sign in SIGNS)


def _coverage(canvas: Canvas) -> np.ndarray:
    return (1 - np.asarray(canvas.texture(TEXELS), np.float32)[..., 0] / 255) / (1 - 12 / 255)


@cache
def _filled(outline: str, share: float) -> np.ndarray:
    corners = np.array(_OUTLINES[outline])
    canvas = Canvas((255, 255, 255))
    centre = corners.mean(0)
    canvas.polygon((centre + share * (corners - centre)).tolist())
    return _coverage(canvas)


@cache
def _border(outline: str, width: int) -> np.ndarray:
    outer, inner = _BORDERS[width]
    return (1 if outer == 1 else _filled(outline, outer)) - _filled(outline, inner)


@lru_cache(maxsize=64)  # no speed limit comes twice
def _symbol(sign: BuiltInSign, weight: int) -> np.ndarray:
    """Return how much ink covers each texel. `weight` is 0 to 2, as makers print larger or bolder."""
    canvas = Canvas((255, 255, 255))
    sign.draw(canvas)
    zoom = (0.92, 1, 1.1)[weight] * (0.8 if sign.outline == "triangle" else 1)
    start = TEXELS * (1 - 1 / zoom) / 2
    box = (start, start, TEXELS - start, TEXELS - start)
    ink = np.asarray(
        Image.fromarray(_coverage(canvas)).transform(
            (TEXELS,) * 2, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR
        )
    )
    return np.maximum(ink, np.maximum(np.roll(ink, 1, 0), np.roll(ink, 1, 1))) if weight else ink


def worn(face: np.ndarray, wear: float, rng: np.random.Generator) -> np.ndarray:
    """Return the face faded by the sun, dirty and scratched."""
    fading = wear * rng.uniform(0, 0.45)
    dirt = wear * 0.3 * np.clip(0.6 * noise(rng, TEXELS, 5) + 0.35 * noise(rng, TEXELS, 24), 0, 2)
    scratches = Image.new("L", (TEXELS, TEXELS))
    for start in rng.uniform(0, TEXELS, (int(10 * wear), 2)):
        ImageDraw.Draw(scratches).line([*start, *(start + rng.normal(0, 14, 2))], 150, int(rng.integers(1, 3)))
    unscratched = 1 - np.asarray(scratches, np.float32)[..., None] / 255
    # Three layers, each over the last: pale, dark and bare metal.
    added = (0.78 * fading * (1 - dirt) + 0.26 * dirt) * unscratched + 0.7 * (1 - unscratched)
    return face * ((1 - fading) * (1 - dirt) * unscratched) + added


def shade(depth: float, rng: np.random.Generator) -> np.ndarray:
    """Return the light that the shadow of leaves or of a building leaves on the face. It is part of the texture."""
    angle = rng.uniform(0, 2 * np.pi)
    line = np.linspace(-1, 1, TEXELS, dtype=np.float32)
    edge = (line * cos(angle) + line[:, None] * sin(angle) + rng.uniform(-0.5, 0.5))[..., None]
    return 1 - depth * np.clip(0.5 + (14 * edge if rng.random() < 0.5 else 1.5 * noise(rng, TEXELS, 7)), 0, 1)
