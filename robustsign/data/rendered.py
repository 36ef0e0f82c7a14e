"""Our own datasets: the `render` stage, and reading them back."""

import logging
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from robustsign.config.data import RenderSettings
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.core.run import Run
from robustsign.data import street, studio
from robustsign.data.dataset import Dataset, Origin
from robustsign.data.sheets import contact_sheet
from robustsign.data.streams import ARRAYS

log = logging.getLogger(__name__)
MODEL_SIZE = (64, 64)


def render(run: Run, settings: RenderSettings, seed: int = 0, workers: int | None = None) -> None:
    if settings.is_street:
        plan = street.StreetPlan.of(settings, seed)
        recipe, write = plan.recipe, partial(plan.render, workers=workers)
    else:
        recipe = {"scene": "studio", "size": settings.side, "colours": settings.colours, "angles": settings.angles}
        write = partial(studio.render_studio, settings=settings, workers=workers)
    if run.is_done(run.dataset, "dataset", recipe):
        open_rendered(run.dataset)  # so that a damaged one is not called done
        log.info("The dataset in %s is up to date.", run.dataset)
        return
    require_pybullet()
    folder = run.checkpoint("dataset", recipe).with_suffix("")
    folder.mkdir(parents=True, exist_ok=True)
    description = write(folder) | {"recipe": recipe, "sha256": storage.file_digest(*(folder / name for name in ARRAYS))}
    if recipe.get("signs"):  # the same pixels under other class names are other data
        description["sha256"] = storage.digest([description["sha256"], description["classes"]])
    storage.write_json(folder / "dataset.json", "dataset", description)
    contact_sheet(dataset := open_rendered(folder)).save(folder / "contact-sheet.png")
    folder.rename(run.dataset)
    log.info("Rendered %d images to %s. See contact-sheet.png there.", len(dataset), run.dataset)


def require_pybullet() -> None:
    if find_spec("pybullet") is None:
        raise InputError("Rendering needs PyBullet: pip install pybullet.")


def is_rendered(folder: Path) -> bool:
    """Also where one of its files is missing, so that the message can name that."""
    return sum((folder / name).exists() for name in (*ARRAYS, "dataset.json")) >= len(ARRAYS)


def open_rendered(folder: Path) -> Dataset:
    description = storage.read_json(folder / "dataset.json", "dataset")
    images, masks, labels = (_mapped(folder / name) for name in ARRAYS)
    recipe = description["recipe"]
    if in_street := recipe["scene"] == "street":
        factors = street.GRID_FACTORS if recipe["preset"] else {}
    else:
        factors = {name: name for name in studio.FACTORS}
    return Dataset(
        read=lambda index: Image.fromarray(images[index]),
        labels=np.array(labels["shape"]),
        class_names=description["classes"],
        splits=np.array(labels["split"]),
        groups=np.array(labels["group"]),
        files=[f"images.npy[{index}]" for index in range(len(images))],
        digest=description["sha256"],
        layout="rendered street" if in_street else "rendered",
        source=str(folder),
        factors={name: np.array(labels[column]) for name, column in factors.items()},
        attributes={name: np.array(labels[name]) for name in street.ATTRIBUTES if in_street},
        origin=Origin(folder, recipe, np.array(labels["scene"]), np.array(labels["slot"])) if in_street else None,
        masks=masks,
        size=MODEL_SIZE,
    )


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise storage.damaged(path) from error
