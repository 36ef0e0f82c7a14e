"""Speed limits as they differ from road to road: in their number, their lettering and their layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from robustsign.sim.canvas import Canvas
from robustsign.sim.lettering import write

_MILES = range(5, 90, 5)
_KILOMETRES = range(10, 140, 10)
_HEADINGS = (*[("SPEED", "LIMIT")] * 7, ("SPEED",), ("MAXIMUM",), ("MAXIMUM", "SPEED"))


@dataclass(frozen=True)
class SpeedLimit:
    """Lengths are in the units of a canvas."""

    heading: Sequence[str]  # its lines; none on a round sign
    number: str
    height: float  # of the digits
    breadth: float  # of a digit with its spacing, as a share of that height
    boldness: float  # of the strokes, as a share of that height
    letter_height: float
    rise: float  # of the whole text

    @classmethod
    def drawn(cls, rng: np.random.Generator, is_round: bool) -> Self:
        heading = () if is_round else _HEADINGS[rng.integers(len(_HEADINGS))]
        return cls(
            heading=heading,
            number=str(rng.choice(_MILES if "SPEED" in heading else _KILOMETRES)),
            height=rng.uniform(0.42, 0.58) if is_round else rng.uniform(0.46, 0.62),
            breadth=rng.uniform(0.65, 0.9) if is_round else rng.uniform(0.75, 1.2),
            boldness=rng.uniform(0.13, 0.21) if is_round else rng.uniform(0.14, 0.26),
            letter_height=rng.uniform(0.16, 0.24),
            rise=rng.uniform(-0.02, 0.02) if is_round else rng.uniform(-0.06, 0.04),
        )

    def draw(self, canvas: Canvas) -> None:
        room = 1 if self.heading else 0.8
        width = min(room, self.height * self.breadth * (len(self.number) - 0.3))
        middle = self.rise - 0.2 * len(self.heading)
        write(canvas, self.number, (0, middle), (width, self.height), self.boldness * self.height)
        for line, word in enumerate(self.heading):
            place = 0, self.rise + 0.36 + 0.13 * len(self.heading) - 0.38 * line
            size = min(room, self.letter_height * self.breadth * len(word)), self.letter_height
            write(canvas, word, place, size, 1.2 * self.boldness * self.letter_height)
