"""The few letters that the signs need, as strokes, so that no system font is involved."""

from robustsign.sim.canvas import INK, Canvas, Colour, Point, arc

# Each glyph is a list of strokes in a unit box.
_GLYPHS: dict[str, list[list[Point]]] = {
    " ": [],
    "0": [[*arc((0.5, 0.65), (0.5, 0.35), 0, 180), *arc((0.5, 0.35), (0.5, 0.35), 180, 360), (1, 0.65)]],
    "1": [[(0.25, 0.8), (0.6, 1), (0.6, 0)]],
    "2": [[*arc((0.5, 0.73), (0.48, 0.27), 165, -30), (0, 0), (1, 0)]],
    "3": [arc((0.5, 0.76), (0.45, 0.24), 150, -90) + arc((0.5, 0.26), (0.5, 0.26), 90, -150)],
    "4": [[(0.75, 0), (0.75, 1), (0, 0.28), (1, 0.28)]],
    "5": [[(0.9, 1), (0.15, 1), *arc((0.48, 0.32), (0.52, 0.32), 135, -145)]],
    "6": [arc((0.5, 0.3), (0.5, 0.3), 0, 360), arc((0.9, 0.3), (0.9, 0.7), 100, 180)],
    "7": [[(0, 1), (1, 1), (0.35, 0)]],
    "8": [arc((0.5, 0.77), (0.43, 0.23), 0, 360), arc((0.5, 0.27), (0.5, 0.27), 0, 360)],
    "9": [arc((0.5, 0.7), (0.5, 0.3), 0, 360), arc((0.1, 0.7), (0.9, 0.7), -80, 0)],
    "A": [[(0, 0), (0.5, 1), (1, 0)], [(0.18, 0.3), (0.82, 0.3)]],
    "D": [[(0, 0), (0, 1), *arc((0.35, 0.5), (0.65, 0.5), 90, -90), (0, 0)]],
    "E": [[(1, 1), (0, 1), (0, 0), (1, 0)], [(0, 0.5), (0.75, 0.5)]],
    "I": [[(0.5, 0), (0.5, 1)]],
    "L": [[(0, 1), (0, 0), (1, 0)]],
    "M": [[(0, 0), (0, 1), (0.5, 0.35), (1, 1), (1, 0)]],
    "N": [[(0, 0), (0, 1), (1, 0), (1, 1)]],
    "O": [[*arc((0.5, 0.72), (0.5, 0.28), 0, 180), *arc((0.5, 0.28), (0.5, 0.28), 180, 360), (1, 0.72)]],
    "P": [[(0, 0), (0, 1), *arc((0.45, 0.72), (0.55, 0.28), 90, -90), (0, 0.44)]],
    "S": [arc((0.5, 0.75), (0.5, 0.25), 25, 270) + arc((0.5, 0.25), (0.5, 0.25), 90, -155)],
    "T": [[(0, 1), (1, 1)], [(0.5, 1), (0.5, 0)]],
    "U": [[(0, 1), *arc((0.5, 0.28), (0.5, 0.28), 180, 360), (1, 1)]],
    "W": [[(-0.1, 1), (0.2, 0), (0.5, 0.7), (0.8, 0), (1.1, 1)]],
    "X": [[(0, 0), (1, 1)], [(0, 1), (1, 0)]],
    "Y": [[(0, 1), (0.5, 0.45), (1, 1)], [(0.5, 0.45), (0.5, 0)]],
}
_LETTER_SHARE = 0.62  # of a letter's cell; the rest is spacing


def write(canvas: Canvas, text: str, centre: Point, size: Point, weight: float, colour: Colour = INK) -> None:
    """Draw `text` so that it fills a box of `size` (width, height) around `centre`."""
    cell = size[0] / (len(text) - 1 + _LETTER_SHARE)
    left = centre[0] - size[0] / 2
    bottom = centre[1] - size[1] / 2
    for index, letter in enumerate(text):
        for stroke in _GLYPHS[letter]:
            points = [(left + (index + x * _LETTER_SHARE) * cell, bottom + y * size[1]) for x, y in stroke]
            canvas.stroke(points, weight, colour)
