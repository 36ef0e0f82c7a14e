"""Results on disk: results.csv for tools, results.json and outcomes.csv to rebuild everything from."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from uuid import uuid4
from zlib import crc32

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from robustsign.attacks.validity import Finding
from robustsign.config.attack import AttackSettings
from robustsign.core import storage
from robustsign.core.errors import InputError
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.results import AccuracyFigure, Results
from robustsign.threats.description import BOUNDS, Description

log = logging.getLogger(__name__)
# The parts of results.json that take the models and the data to make.
EVIDENCE = {
    **dict.fromkeys(("examples", "sticker_maps", "stickers_3d", "rejection"), list),
    **dict.fromkeys(("samples", "latents", "patch_cleanser"), dict),
}
_TABLES = ("envelope", "stickers_3d", "rejection")  # of results.json, which are also written as CSV
_KINDS: dict[str, Any] = {bound: kind for kind, bound in BOUNDS.items()}
_PICTURE_FOLDERS = ("examples", "pictures")
# results.json is written last and moved last, so that it always speaks for the files beside it.
_FILES = (
    *("report.html", "report.md", "junit.xml", "results.csv", "outcomes.csv"),
    *(f"{name}.csv" for name in _TABLES),
    *_PICTURE_FOLDERS,
    "results.json",
)
_OUTCOME_TYPES = {
    "figure": "int32",
    "image": "int32",
    "label": "int32",
    "group": "int32",
    "predicted": "int32",
    "correct": "bool",
}


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    texts = {name: frame[name].map(as_text) for name in frame if pd.api.types.is_string_dtype(frame[name])}
    safe = frame.assign(**texts, format_version=storage.FORMAT_VERSIONS["results"])
    storage.write_bytes(path, safe.to_csv(index=False, lineterminator="\n").encode(errors="replace"))


def save_results(results: Results, folder: Path) -> None:
    _set_aside_others(folder, results.info["key"])
    frame = results.to_frame()
    _write_outcomes(results, folder / "outcomes.csv")
    write_csv(folder / "results.csv", frame)
    for name in _TABLES:
        if results.info.get(name):
            write_csv(folder / f"{name}.csv", pd.DataFrame(results.info[name]))
    for name in _PICTURE_FOLDERS if _read_pictures(folder) != results.pictures else ():
        with storage.atomically(folder / name) as partial:
            partial.mkdir()
            for path, picture in results.pictures.items():
                if Path(path).parts[0] == name:
                    file = partial / Path(path).relative_to(name)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(picture)
    rows = frame.to_dict("records")
    content = {
        "figures": [
            row | {"checks": [asdict(f) for f in figure.findings]}
            for row, figure in zip(rows, results.figures, strict=True)
        ],
        "mean_corruption_error": {model: results.mean_corruption_error(model) for model in results.models},
        "classes": results.classes,
        "threats": {name: asdict(threat) for name, threat in results.threats.items()},
        "outcomes_sha256": storage.file_digest(folder / "outcomes.csv"),
    }
    storage.write_json(folder / "results.json", "results", results.info | content)


def _set_aside_others(folder: Path, key: str) -> None:
    """Other results are kept, and so is anything else that has one of their names."""
    present = [name for name in _FILES if (folder / name).exists()]
    earlier = read_info(folder)["key"] if "results.json" in present else uuid4().hex
    if present and earlier != key:
        shelf = folder / "superseded" / f"results-{earlier[:12]}"
        shelf.mkdir(parents=True, exist_ok=True)
        for name in present:
            storage.remove(shelf / name)
            (folder / name).rename(shelf / name)
        log.warning("The earlier results were made with other settings. They are kept in %s.", shelf)


def _write_outcomes(results: Results, path: Path) -> None:
    class_names = np.array([as_text(name) for name in (*results.classes, "")], object)
    files = results.images.file.map(as_text)
    with storage.atomically(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        for number, figure in enumerate(results.figures):
            labels = results.labels(figure.images)
            columns = {
                "figure": number,
                "model": as_text(figure.model),
                "condition": figure.condition,
                "severity": figure.severity,
                "image": figure.images,
                "file": files.loc[figure.images].to_numpy(),
                "group": results.groups(figure.images),
                "label": labels,
                "label_name": class_names[labels],
                "predicted": figure.predicted,
                "predicted_name": class_names[figure.predicted],
                "correct": figure.correct,
                "details": [json.dumps(details) for details in figure.details] if figure.details else "",
            }
            pd.DataFrame(columns).to_csv(file, header=number == 0, index=False, lineterminator="\n")


def read_info(folder: Path) -> dict[str, Any]:
    if not (folder / "results.json").is_file():
        raise InputError(
            f"There are no results in {folder}. Make them with: robustsign attack --suite all --run {folder}"
        )
    return storage.read_json(folder / "results.json", "results")


def read_threats(info: dict[str, Any]) -> dict[str, Description]:
    if "threats" in info:
        return TypeAdapter(dict[str, Description]).validate_python(info.pop("threats"))
    # Format 1 stored no descriptions, and knew only built-in threats.
    from robustsign.threats.catalogue import Catalogue
    from robustsign.threats.noise import Torchattack

    attack = AttackSettings(**info["settings"]["attack"] | {"extra_attacks": [], "sticker_image": None})
    catalogue = Catalogue(attack)
    names = [row["condition"] for row in info["figures"]]
    catalogue.threats |= {name: Torchattack(name) for name in names if name.startswith("torchattacks:")}
    return catalogue.descriptions(attack) | {EVERY_THREAT.name: EVERY_THREAT}


def load_results(folder: Path) -> Results:
    """Needs neither the models nor the data."""
    info, path = read_info(folder), folder / "outcomes.csv"
    if not path.is_file() or storage.file_digest(path) != info.pop("outcomes_sha256", None):
        raise storage.damaged(path)
    types = _OUTCOME_TYPES | {"file": "category", "details": "category"}
    outcomes = pd.read_csv(path, usecols=list(types), dtype=types, keep_default_na=False)
    threats = read_threats(info)
    figures = [
        AccuracyFigure(
            model=row["model"],
            threat=replace(threats[row["condition"]], kind=_KINDS[row["bound"]]),
            severity=row["severity"],
            images=own.image.to_numpy(),
            correct=own.correct.to_numpy(),
            predicted=own.predicted.to_numpy(),
            details=[json.loads(details) for details in own.details] if own.details.iloc[0] else None,
            findings=[Finding(**check) for check in row["checks"]],
        )
        for row, (_, own) in zip(info.pop("figures"), outcomes.groupby("figure"), strict=True)
    ]
    images = outcomes.drop_duplicates("image").set_index("image")[["file", "label", "group"]].astype({"file": str})
    return Results(figures, images, info.pop("classes"), info, threats, _read_pictures(folder))


def _read_pictures(folder: Path) -> dict[str, bytes]:
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for name in _PICTURE_FOLDERS
        for file in (folder / name).rglob("*.png")
    }


def pictures_digest(pictures: Mapping[str, bytes]) -> str:
    return storage.digest({path: crc32(picture) for path, picture in pictures.items()})


def take_over_evidence(results: Results, folder: Path) -> bool:
    """Whether `folder` holds the same results with all their evidence, which is then added to `results`."""
    earlier = read_info(folder) if (folder / "results.json").is_file() else {}
    if earlier.get("key") != results.info["key"]:
        return False
    pictures = _read_pictures(folder)
    if earlier.get("evidence_sha256") != pictures_digest(pictures):
        return False
    results.info |= {key: earlier[key] for key in (*EVIDENCE, "evidence_sha256")}
    results.pictures = pictures
    return True
