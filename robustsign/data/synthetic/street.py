"""Street datasets. Each keeps its artwork and backgrounds, so that any of its images can be rendered again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robustsign.config.data import RenderSettings
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.data.dataset import SPLITS
from robustsign.data.photos.decoding import open_photo
from robustsign.data.synthetic.artwork import Artwork, read_artwork, read_backgrounds
from robustsign.data.synthetic.streams import Rendered, write_arrays
from robustsign.sim.signs import SIGNS
from robustsign.sim.street.camera import View
from robustsign.sim.street.faces import Design, standard_designs
from robustsign.sim.street.shots import Shot, Street

MAX_IMAGES = 1_000_000
GRID_FACTORS = {"shape": "shape", "scene": "group", "orientation": "orientation"}  # with their columns
ATTRIBUTES = (*(field.name for field in fields(View)), "wear", "shadow", "occlusion")
_APPENDIX_F_SCENES = (24, 4, 7)
_BACKGROUND_SIDE = 512
_INTEGERS = ("shape", "group", "orientation", "scene", "slot")
_LABELS = np.dtype([*((name, "<i8") for name in _INTEGERS), ("split", "<U5"), *((name, "<f4") for name in ATTRIBUTES)])


@dataclass(frozen=True)
class StreetPlan:
    """What a street dataset is to hold. Making the plan checks the user's files, before any work."""

    recipe: dict[str, Any]
    artwork: list[Artwork]
    backgrounds: dict[str, list[Path]]

    @classmethod
    def of(cls, settings: RenderSettings, seed: int) -> "StreetPlan":
        given = settings.train_scenes, settings.val_scenes, settings.test_scenes
        scenes = dict(zip(SPLITS, _APPENDIX_F_SCENES if settings.preset else given, strict=True))
        artwork = read_artwork(Path(settings.signs)) if settings.signs else []
        backgrounds = read_backgrounds(Path(settings.backgrounds), scenes) if settings.backgrounds else {}
        if not 0 < sum(scenes.values()) * len(artwork or SIGNS) <= MAX_IMAGES:
            raise InputError(f"A street dataset has from one scene up to {MAX_IMAGES:,} images. Change its scenes.")
        recipe = {
            "scene": "street",
            "size": settings.side,
            "seed": seed,
            "preset": settings.preset,
            "scenes": scenes,
            "signs": [{"name": sign.name, "side": sign.side, "sha256": sign.digest} for sign in artwork],
            "backgrounds": {split: [len(paths), storage.file_digest(*paths)] for split, paths in backgrounds.items()},
        }
        if not (artwork or settings.preset):
            recipe["varies_limits"] = True
        return cls(recipe, artwork, backgrounds)

    def render(self, folder: Path, workers: int | None) -> dict[str, Any]:
        """Render the dataset into the folder, and return its part of dataset.json."""
        for number, sign in enumerate(self.artwork):
            with storage.atomically(folder / "artwork" / f"{number}.png") as file:
                sign.image.save(file, "PNG")
        for split, paths in self.backgrounds.items():
            for number, path in enumerate(paths):
                photo = open_photo(path)
                photo.thumbnail((_BACKGROUND_SIDE, _BACKGROUND_SIDE))
                with storage.atomically(folder / "backgrounds" / f"{split}-{number}.png") as file:
                    photo.save(file, "PNG", compress_level=1)
        street = street_of(folder, self.recipe)
        scenes = [(split, scene) for split, count in self.recipe["scenes"].items() for scene in range(count)]
        render = partial(_render, folder, json.dumps(self.recipe))
        write_arrays(folder, render, list(enumerate(scenes)), (street.per_scene, street.size), _LABELS, workers)
        return {"classes": [design.name for design in street.designs]}


def street_of(folder: Path, recipe: Mapping[str, Any]) -> Street:
    designs = [
        Design.from_artwork(sign["name"], Image.open(folder / "artwork" / f"{number}.png"), sign["side"])
        for number, sign in enumerate(recipe["signs"])
    ]
    backgrounds = {
        split: [folder / "backgrounds" / f"{split}-{number}.png" for number in range(count)]
        for split, (count, _) in recipe["backgrounds"].items()
    }
    is_grid = bool(recipe["preset"])
    varies_limits = recipe.get("varies_limits", False)  # as the streets of release 0.2 did not
    return Street(designs or standard_designs(), recipe["size"], recipe["seed"], is_grid, backgrounds, varies_limits)


@lru_cache(maxsize=1)
def _street(folder: Path, recipe: str) -> Street:
    return street_of(folder, json.loads(recipe))


def _render(folder: Path, recipe: str, job: tuple[int, tuple[str, int]]) -> Rendered:
    from robustsign.sim.street.scene import opened

    street = _street(folder, recipe)
    group, (split, number) = job
    images = []
    masks = []
    labels = []
    with opened(street, split, number) as scene:
        for slot in range(street.per_scene):
            shot = street.shot(split, number, slot)
            raw, mask = scene.raw(shot)
            values = shot.labels() | {"occlusion": _occlusion(street, shot, mask)}
            images.append(shot.view.developed(raw))
            masks.append(mask)
            integers = shot.label, group, slot // len(street.designs), number, slot
            labels.append((*integers, split, *(values[name] for name in ATTRIBUTES)))
    return np.array(images), np.array(masks), np.array(labels, _LABELS)


def _occlusion(street: Street, shot: Shot, visible: np.ndarray) -> float:
    """Return the share of the face that an obstacle hides."""
    if shot.obstacle is None:
        return 0
    design = shot.design
    texels = np.floor(design.in_texels(shot.view.on_face(street.size))).astype(int).clip(-1, len(design.outline))
    whole = np.pad(design.outline, 1)[texels[..., 1] + 1, texels[..., 0] + 1]
    return (whole & ~visible).sum() / max(1, whole.sum())
