import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from robustsign.config.loading import load_settings
from robustsign.data.sheets import tiled
from robustsign.sim.signs import COLOURS, SIGNS
from robustsign.sim.studio import render_sign

ANGLES = (-0.2, 0, 0.196)


def render_sample():
    """Every sign and every colour, at the first, middle and last angle."""
    views = [render_sign(SIGNS[i % 8], colour, ANGLES, 128) for i, colour in enumerate(COLOURS.values())]
    return np.stack([images for images, _ in views], 1), np.stack([masks for _, masks in views], 1)


@pytest.fixture(scope="module")
def sample():
    return render_sample()


def test_the_default_dataset_is_pinned(sample):
    """The task must never get easier to suit a model. The tolerance is for other platforms' rounding."""
    pinned = np.asarray(Image.open(Path(__file__).with_name("pinned-signs.png")), float)
    per_image = np.abs(tiled(sample[0]) - pinned).reshape(3, 128, 10, 128, 3).mean((1, 3, 4))
    assert per_image.max() < 0.2
    for profile in ("quick", "standard", "paper"):
        render = load_settings(overrides={"profile": profile}).render
        assert (render.side, render.colours, render.angles) == (128, 10, 100)


def test_signs_are_whole_and_span_about_60_percent(sample):
    masks = sample[1]
    assert not masks[..., [0, -1], :].any() and not masks[..., [0, -1]].any()
    assert np.median(masks[1].any(1).mean(1)) == pytest.approx(0.6, abs=0.04)


def test_different_classes_differ_inside_the_sign():
    views = [render_sign(sign, COLOURS["yellow"], [0], 128) for sign in SIGNS]
    for (first, first_mask), (second, second_mask) in combinations(views, 2):
        differs = np.abs(first.astype(int) - second).max(-1) > 100
        assert differs[first_mask & second_mask].mean() > 0.1


def test_the_mask_covers_exactly_what_the_colour_changes():
    (red, mask), (blue, _) = (render_sign(SIGNS[4], COLOURS[name], [0.1], 128) for name in ("red", "blue"))
    changed = (red != blue).any(-1)
    assert not changed[~mask].any()
    assert changed[mask].mean() > 0.6  # the rest is ink


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of pages")
def test_textures_and_meshes_are_freed():
    """PyBullet keeps a third of a megabyte per texture within one world, and for ever the lists that it is given."""
    script = """
import numpy as np
from PIL import Image
from robustsign.sim.bullet import World
triangles = np.random.default_rng(0).random((1000, 3, 3))
for count in (5, 50):
    for _ in range(count):
        with World() as world:
            world.add_mesh(triangles, triangles[..., :2])
            for _ in range(20):
                world.texture(Image.new("RGB", (256, 256)))
    print(open("/proc/self/statm").read().split()[1])
"""
    early, late = map(
        int, subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split()
    )
    assert late - early < 5000  # pages
