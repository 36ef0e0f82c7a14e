"""What each image of a street dataset shows. It follows from the seed, the split and the scene's number alone."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from zlib import crc32

import numpy as np

from robustsign.sim.street import faces
from robustsign.sim.street.camera import View
from robustsign.sim.street.faces import Design

ROTATIONS = np.linspace(-12, 12, 7)  # of a grid, in degrees
_ABROAD = 0.45  # the share of views that show a sign's other form


@dataclass(frozen=True)
class Shot:
    label: int
    design: Design
    view: View
    wear: float  # in 0..1
    shadow: float  # the share of the light that a shadow on the face takes
    obstacle: tuple[float, float] | None  # the bearing and the reach of what hides part of the sign
    face: np.ndarray  # as worn
    shade: np.ndarray
    seed: int  # of its sky or its piece of a background photo

    def labels(self) -> dict[str, float]:
        return asdict(self.view) | {"wear": self.wear, "shadow": self.shadow}


@dataclass(frozen=True)
class Street:
    """The scenes of a street dataset.

    A scene has each sign once, each in a view of its own. In a grid it has one view, and each sign at 7 rotations.
    """

    designs: Sequence[Design]
    size: int
    seed: int
    grid: bool = False
    backgrounds: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # by split: photos in place of scenery
    varies_limits: bool = True  # if not, every speed limit says 35

    @property
    def per_scene(self) -> int:
        return len(self.designs) * (len(ROTATIONS) if self.grid else 1)

    def rng(self, split: str, scene: int, part: int) -> np.random.Generator:
        """Return a generator for one part of a scene. The split is in its seed, so splits share no scene."""
        return np.random.default_rng([self.seed, crc32(split.encode()), scene, part])

    def shot(self, split: str, scene: int, slot: int) -> Shot:
        turn, label = divmod(slot, len(self.designs))
        rng = self.rng(split, scene, 1 + slot * (not self.grid))
        design = self.designs[label]
        if design.abroad and not self.grid and rng.random() < _ABROAD:
            design = design.abroad
        view = View.drawn(rng, 2 * np.abs(design.triangles).max((0, 1)))
        wear = rng.random() ** 2
        shadow = 1.1 * view.sunshine * (rng.random() < 0.35)
        obstacle = (rng.uniform(0, 2 * np.pi), rng.random()) if rng.random() < 0.2 else None
        is_varied = self.varies_limits and not self.grid
        lettered = design.with_other_limit(self.rng(f"{split} text", scene, slot)) if is_varied else design
        face = faces.worn(lettered.new_face(None if self.grid else rng), wear, rng)
        view = replace(view, rotation=float(ROTATIONS[turn])) if self.grid else view
        return Shot(
            label, design, view, wear, shadow, obstacle, face, faces.shade(shadow, rng), int(rng.integers(2**31))
        )
