"""Renders whole street frames with a gt.txt, to try a detector on: python examples/street_frames.py FOLDER [COUNT]"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from robustsign.sim.street.faces import standard_designs
from robustsign.sim.street.scene import opened
from robustsign.sim.street.shots import Street

WIDTH, HEIGHT = 800, 480
FIELD_OF_VIEW = 0.8  # the frame's width over its distance

folder, count = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 24
street, rng, rows = Street(standard_designs(), WIDTH, seed=0), np.random.default_rng(0), []
folder.mkdir(parents=True, exist_ok=True)
for number in range(count):
    shot, distance = street.shot("test", number, number % street.per_scene), rng.uniform(8, 24)
    # From a car on the road, which has the sign on its right.
    place = {"distance": distance, "yaw": -np.degrees(3 / distance), "pitch": np.degrees(1 / distance)}
    side = FIELD_OF_VIEW * distance
    view = replace(shot.view, **place, box_width=side, box_height=side, shift_x=-0.2, shift_y=0, light=1, saturation=1)
    with opened(street, "test", number) as scene:
        image, face = scene.raw(replace(shot, view=view, obstacle=None))
    kept = slice((WIDTH - HEIGHT) // 2, (WIDTH + HEIGHT) // 2)
    Image.fromarray(view.developed(image)[kept]).save(folder / f"{number:03}.png")
    if box := Image.fromarray(face[kept]).getbbox():
        rows.append(";".join(map(str, [f"{number:03}.png", *box, street.designs[shot.label].name])))
(folder / "gt.txt").write_text("\n".join(rows) + "\n")
