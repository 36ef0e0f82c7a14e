"""Our own datasets: rendering the studio set on all cores, and reading it back."""

import logging
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from robustsign import storage
from robustsign.data.dataset import Dataset
from robustsign.data.sheets import contact_sheet
from robustsign.errors import InputError
from robustsign.progress import progress
from robustsign.run import Run
from robustsign.settings import RenderSettings
from robustsign.sim.signs import COLOURS, OUTLINES, SIGNS

log = logging.getLogger(__name__)
FACTORS = ("shape", "colour", "orientation")
MODEL_SIZE = (64, 64)
# Neighbouring angles are near copies, so whole blocks of them are held out.
_BLOCK_SPLITS = np.array(["train", "train", "test", "train", "val", "train", "train", "test", "train", "train"])
_ARRAYS = ("images.npy", "masks.npy", "labels.npy")


def render(run: Run, settings: RenderSettings) -> None:
    if run.is_done(run.dataset, "dataset", settings.model_dump()):
        open_rendered(run.dataset)  # so that a damaged one is not called done
        log.info("The dataset in %s is up to date.", run.dataset)
        return
    if find_spec("pybullet") is None:
        raise InputError("Rendering needs PyBullet: pip install pybullet.")
    shape, colour, angle = np.indices((len(SIGNS), settings.colours, settings.angles)).reshape(3, -1)
    outline = np.array([list(OUTLINES).index(sign.outline) for sign in SIGNS])[shape]
    block = angle * len(_BLOCK_SPLITS) // settings.angles
    columns = {
        **dict(zip(FACTORS, (shape, colour, angle), strict=True)),
        "outline": outline,
        "group": (shape * settings.colours + colour) * len(_BLOCK_SPLITS) + block,
        "split": _BLOCK_SPLITS[block],
    }
    with storage.atomically(run.dataset) as folder:
        folder.mkdir()
        _render_arrays(folder, settings)
        np.save(
            folder / "labels.npy", np.rec.fromarrays(list(columns.values()), [(k, v.dtype) for k, v in columns.items()])
        )
        description = {
            "recipe": settings.model_dump(),
            "sha256": storage.file_digest(*(folder / name for name in _ARRAYS)),
            "classes": [sign.name for sign in SIGNS],
            "colours": list(COLOURS)[: settings.colours],
            "outlines": list(OUTLINES),
            "angles": _angles(settings).tolist(),
        }
        storage.write_json(folder / "dataset.json", "dataset", description)
        contact_sheet(open_rendered(folder)).save(folder / "contact-sheet.png")
    log.info("Rendered %d images to %s. See contact-sheet.png there.", len(shape), run.dataset)


def _angles(settings: RenderSettings) -> np.ndarray:
    return np.linspace(-0.2, 0.2, settings.angles, endpoint=False)


def _render_arrays(folder: Path, settings: RenderSettings) -> None:
    workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    jobs = list(product(range(len(SIGNS)), range(settings.colours), [settings]))
    count, size = len(jobs) * settings.angles, settings.size
    # Written as streams: a full disk is then an error, where a memory map would crash the process.
    with (
        (folder / "images.npy").open("wb") as images,
        (folder / "masks.npy").open("wb") as masks,
        ProcessPoolExecutor(min(workers, len(jobs)), multiprocessing.get_context("spawn"), _prepare_worker) as pool,
        progress("Rendering", count) as advance,
    ):
        for file, shape in ((images, (count, size, size, 3)), (masks, (count, size, -(-size // 8)))):
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for rendered, faces in pool.map(_render_job, jobs):
            images.write(rendered.tobytes())
            masks.write(np.packbits(faces, -1).tobytes())
            advance(len(rendered))


def _prepare_worker() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # PyBullet prints a banner there on import

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _render_job(job: tuple[int, int, RenderSettings]) -> tuple[np.ndarray, np.ndarray]:
    from robustsign.sim.studio import render_sign

    sign, colour, settings = job
    return render_sign(SIGNS[sign], list(COLOURS.values())[colour], _angles(settings).tolist(), settings.size)


def is_rendered(folder: Path) -> bool:
    """Also where one of its files is missing, so that the message can name that."""
    return sum((folder / name).exists() for name in (*_ARRAYS, "dataset.json")) >= len(_ARRAYS)


def open_rendered(folder: Path) -> Dataset:
    description = storage.read_json(folder / "dataset.json", "dataset")
    images, masks, labels = (_mapped(folder / name) for name in _ARRAYS)
    return Dataset(
        read=lambda index: Image.fromarray(images[index]),
        labels=np.array(labels["shape"]),
        class_names=description["classes"],
        splits=np.array(labels["split"]),
        groups=np.array(labels["group"]),
        files=[f"images.npy[{index}]" for index in range(len(images))],
        digest=description["sha256"],
        layout="rendered",
        source=str(folder),
        factors={name: np.array(labels[name]) for name in FACTORS},
        masks=masks,
        size=MODEL_SIZE,
    )


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError) as error:
        raise storage.damaged(path) from error
