"""Writes a handout's pictures, and the table that the rig's side fills in."""

import csv
import os
from collections.abc import Iterable, Sequence
from io import StringIO
from pathlib import Path

import numpy as np

from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.core.progress import progress
from robustsign.data.sheets import png
from robustsign.evaluation.handouts.handout import Handout, Picture
from robustsign.evaluation.plan import Plan
from robustsign.results.csv_files import as_text
from robustsign.threats.threat import Corruption

TABLE = "answers.csv"
_CLASSES = "classes.csv"
_PICTURES = "pictures"
_ONE_TIME = (946_684_800,) * 2  # of every picture, as the order of their writing would tell the conditions apart


def write_handout(handout: Handout, plan: Plan, folder: Path) -> None:
    """Write what the folder lacks of it. A table that is there stays, as it may hold answers."""
    _refuse_other_content(handout, folder)
    handout.store()
    (folder / _PICTURES).mkdir(parents=True, exist_ok=True)
    lacking: dict[Picture, list[Path]] = {}
    for name, picture in handout.pictures.items():
        if not (folder / _PICTURES / name).exists():
            lacking.setdefault(picture, []).append(folder / _PICTURES / name)
    _write_pictures(plan, lacking)
    classes = [(row.id, as_text(row.name)) for row in plan.class_table.rows]
    storage.write_bytes(folder / _CLASSES, _as_csv(("id", "name"), classes))
    if not (folder / TABLE).exists():
        rows = ((f"{_PICTURES}/{name}", "") for name in sorted(handout.pictures))
        storage.write_bytes(folder / TABLE, _as_csv(("file", "answer"), rows))


def _refuse_other_content(handout: Handout, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--output must name a folder, and {folder} is a file.")
    if handout.folder.resolve().is_relative_to(folder.resolve()):
        raise InputError("The run knows every picture's class, so it must not lie within --output.")
    is_started = any(folder.glob(f"{_PICTURES}/{handout.id}-*"))
    if not is_started and any(path.is_file() and not path.name.startswith(".") for path in folder.rglob("*")):
        raise InputError(f"{folder} holds other files, perhaps another handout. Choose an empty folder as --output.")


def _write_pictures(plan: Plan, lacking: dict[Picture, list[Path]]) -> None:
    with progress("Writing pictures", len(lacking)) as advance:
        for figure in (figure for figure in plan.all_figures if figure.can_run):
            threat = figure.threat
            assert isinstance(threat, Corruption)
            images = [image for image in figure.images if Picture(threat.name, threat.severity, image) in lacking]
            for batch in plan.source.batches(figure.subject, threat, np.sort(images), None):
                loaded = plan.source.load(figure.subject, batch.tolist(), threat)
                for image, pixels in zip(
                    loaded.ids, loaded.corrupted(threat, figure.subject.model.device), strict=True
                ):
                    for path in lacking.pop(Picture(threat.name, threat.severity, image)):
                        _write_whole(path, png(pixels))
                advance(len(batch))


def _write_whole(path: Path, content: bytes) -> None:
    """Unlike `storage.write_bytes`, this does not wait for the disk, which would take minutes for them all."""
    partial = path.with_name(".partial")
    partial.write_bytes(content)
    os.utime(partial, _ONE_TIME)
    partial.replace(path)


def _as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    csv.writer(text := StringIO(), lineterminator="\n").writerows([header, *rows])
    return text.getvalue().encode()
