"""The studio scene: one sign on a pole, on a checkerboard, before a plain background."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pybullet
from PIL import Image

from robustsign.sim.canvas import EXTENT, Colour
from robustsign.sim.signs import OUTLINES, Sign

_SIGN_HEIGHT = 1.6  # of the sign's centre above the foot of the pole
_BACKGROUND = (206, 212, 218)
_FLOOR_COLOURS = np.array([(250, 250, 250), (132, 164, 216)], np.uint8)
_FLOOR_TILES = 16
_FLOOR_CORNERS = [(-6, -5, 0), (6, -5, 0), (6, 7, 0), (-6, 7, 0)]
_LIGHT = {
    "lightDirection": (0, -1, 1),
    "lightColor": (1, 1, 1),
    "lightAmbientCoeff": 0.72,
    "lightDiffuseCoeff": 0.38,
    "lightSpecularCoeff": 0,
}


def render_sign(sign: Sign, colour: Colour, angles: Sequence[float], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Images (N×size×size×3, uint8) and masks of the sign's face (N×size×size) at each tilt."""
    # A connection per call keeps memory flat: PyBullet frees textures only with its world.
    client = pybullet.connect(pybullet.DIRECT)
    try:
        pybullet.setPhysicsEngineParameter(enableFileCaching=0, physicsClientId=client)
        _add_floor(client)
        # The renderer does not filter textures, so they are drawn near the size at which they appear.
        face, pole = _add_face(client, sign, sign.texture(colour, size)), _add_pole(client)
        images = np.empty((len(angles), size, size, 3), np.uint8)
        masks = np.empty((len(angles), size, size), bool)
        for index, angle in enumerate(angles):
            tilt = pybullet.getQuaternionFromEuler((0, angle, 0))
            for body in (face, pole):
                pybullet.resetBasePositionAndOrientation(body, (0, 0, 0), tilt, physicsClientId=client)
            images[index], bodies = _photograph(client, size)
            masks[index] = bodies == face
        return images, masks
    finally:
        pybullet.disconnect(client)


def _photograph(client: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    view = pybullet.computeViewMatrix((0, -8, 1.7), (0, 0, 1.27), (0, 0, 1))
    projection = pybullet.computeProjectionMatrixFOV(23.8, 1, 1, 30)
    _, _, rgba, _, bodies = pybullet.getCameraImage(
        size, size, view, projection, renderer=pybullet.ER_TINY_RENDERER, physicsClientId=client, **_LIGHT
    )
    image = np.asarray(rgba, np.uint8).reshape(size, size, 4)[..., :3].copy()
    bodies = np.asarray(bodies).reshape(size, size)
    image[bodies < 0] = _BACKGROUND
    return image, bodies


def _add_floor(client: int) -> None:
    checks = _FLOOR_COLOURS[np.indices((_FLOOR_TILES, _FLOOR_TILES)).sum(0) % 2]
    texture = Image.fromarray(checks).resize((256, 256), Image.Resampling.NEAREST)
    _add_polygon(client, _FLOOR_CORNERS, [(0, 0), (1, 0), (1, 1), (0, 1)], (0, 0, 1), texture)


def _add_face(client: int, sign: Sign, texture: Image.Image) -> int:
    corners = OUTLINES[sign.outline]
    vertices = [(x, -0.06, _SIGN_HEIGHT + y) for x, y in corners]
    uvs = [((x + EXTENT) / (2 * EXTENT), (y + EXTENT) / (2 * EXTENT)) for x, y in corners]
    return _add_polygon(client, vertices, uvs, (0, -1, 0), texture)


def _add_pole(client: int) -> int:
    shape = pybullet.createVisualShape(
        pybullet.GEOM_BOX,
        halfExtents=(0.05, 0.04, _SIGN_HEIGHT / 2),
        visualFramePosition=(0, 0, _SIGN_HEIGHT / 2),
        rgbaColor=(0.35, 0.36, 0.38, 1),
        physicsClientId=client,
    )
    return pybullet.createMultiBody(baseVisualShapeIndex=shape, physicsClientId=client)


def _add_polygon(
    client: int,
    vertices: Sequence[Sequence[float]],
    uvs: Sequence[Sequence[float]],
    normal: Sequence[float],
    texture: Image.Image,
) -> int:
    """A flat, convex, textured body. Outlines must be meshes, as texture alpha is ignored."""
    shape = pybullet.createVisualShape(
        pybullet.GEOM_MESH,
        vertices=vertices,
        indices=[corner for i in range(1, len(vertices) - 1) for corner in (0, i, i + 1)],
        uvs=uvs,
        normals=[normal] * len(vertices),
        physicsClientId=client,
    )
    body = pybullet.createMultiBody(baseVisualShapeIndex=shape, physicsClientId=client)
    with TemporaryDirectory() as folder:
        path = Path(folder, "texture.png")
        texture.save(path)
        loaded = pybullet.loadTexture(str(path), physicsClientId=client)
    pybullet.changeVisualShape(body, -1, textureUniqueId=loaded, rgbaColor=(1, 1, 1, 1), physicsClientId=client)
    return body
