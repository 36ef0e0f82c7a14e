"""Results on disk: results.csv for tools, and results.json with its tables to rebuild everything from."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, cast
from zlib import crc32

import pandas as pd
from pydantic import TypeAdapter

from robustsign.attacks.checks import Finding
from robustsign.core import migrations, storage
from robustsign.core.errors import InputError
from robustsign.core.privacy import without_home
from robustsign.data.class_table import ClassTable
from robustsign.data.samples.repeats import Repeats
from robustsign.results import csv_files
from robustsign.results.approaches import approaches_table, decision_of, results_table
from robustsign.results.csv_files import write_csv
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.evidence import Evidence
from robustsign.results.facts import RunFacts
from robustsign.results.false_alarms import FrameCounts
from robustsign.results.ownership import EVIDENCE_TABLES, JUNIT, RESULT_FILES, is_ours, refuse_to_replace
from robustsign.results.reading_distance import range_table
from robustsign.results.results import AccuracyFigure, Results, Scope
from robustsign.results.withdrawal import OUTDATED, UNFINISHED_JUNIT, hidden
from robustsign.threats.description import BOUNDS, Description

log = logging.getLogger(__name__)
_SCOPE = TypeAdapter(Scope)
_FRAME_COUNTS = TypeAdapter(FrameCounts)
_KINDS: dict[str, Any] = {bound: kind for kind, bound in BOUNDS.items()} | {"exact": "attack"}


def save_results(results: Results, folder: Path) -> None:
    """Write results into a folder. All is written aside first, so that a full disk leaves the folder as it was."""
    refuse_to_replace(folder, RESULT_FILES, bool(results.info["requirements"]))
    earlier = read_content(folder) if (folder / "results.json").is_file() else {}
    earlier_files = [JUNIT, *RESULT_FILES] if is_ours(folder / JUNIT) else RESULT_FILES
    is_same = earlier.get("key") == results.info["key"]
    staging = folder / ".partial-results"
    found = _read_pictures(folder, _picture_paths(earlier))
    unchanged = found.items() & results.pictures.items() if is_same else set()
    pictures = dict(results.pictures.items() - unchanged)
    stale = dict(found.items() - unchanged)
    # The pictures of the same results are simply replaced, unless somebody has edited one.
    are_replaced = is_same and earlier.get("evidence_sha256") in (None, pictures_digest(found))
    storage.remove(staging)
    try:
        write_tables(results, staging)
        for path, picture in pictures.items():
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).write_bytes(picture)
        for path in stale if are_replaced else ():
            (folder / path).unlink()
        _set_aside(
            folder, [*pictures, *stale, *(() if is_same else earlier_files)], earlier.get("key", ""), not is_same
        )
        for path in (*pictures, *RESULT_FILES):  # results.json last, so that it always speaks for the others
            if (staging / path).exists():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (staging / path).replace(folder / path)
    finally:
        storage.remove(staging)
    (folder / OUTDATED).unlink(missing_ok=True)


def write_tables(results: Results, folder: Path) -> None:
    csv_files.write_outcomes(results, folder / "outcomes.csv")
    write_csv(folder / "results.csv", results_table(results))
    if decision_of(results):
        write_csv(folder / "approaches.csv", approaches_table(results))
    if len(by_distance := range_table(results)):
        write_csv(folder / "range.csv", by_distance)
    for name in EVIDENCE_TABLES:
        if rows := getattr(results.evidence, name):
            write_csv(folder / f"{name}.csv", pd.DataFrame(rows))
    figures = [
        results.row(figure)
        | {"unit": figure.threat.unit, "checks": [asdict(finding) for finding in figure.findings]}
        | {"is_headline": figure.is_headline, "scope": asdict(figure.scope), "early_looks": figure.early_looks}
        | {"added_for": figure.added_for, "near_ties": figure.near_ties, "available": figure.available}
        | {"left_out_by_class": list(figure.left_out.items()), "real_images": figure.real_images}
        | ({"by_frame": asdict(figure.frames)} if figure.frames else {})
        for figure in results.figures
    ]
    content = {
        "figures": figures,
        "mean_corruption_error": {model: results.mean_corruption_error(model) for model in results.models},
        "classes": results.classes,
        "class_table": asdict(results.class_table),
        "threats": {name: asdict(threat) for name, threat in results.threats.items()},
        "repeats": results.repeats and asdict(results.repeats),
        "properties": csv_files.write_properties(results.properties, folder / "properties.csv"),
        "properties_sha256": storage.file_digest(folder / "properties.csv"),
        "outcomes_sha256": storage.file_digest(folder / "outcomes.csv"),
        "evidence_sha256": pictures_digest(results.pictures),
    }
    whole = {**results.info, **vars(results.evidence), **content}
    storage.write_json(folder / "results.json", "results", without_home(whole))


def _set_aside(folder: Path, paths: Iterable[str], key: str, announce: bool) -> None:
    """Moves the files that are in the way, whoever made them, and leaves all others where they are."""
    if (junit := folder / JUNIT).is_file() and announce and junit.read_bytes() == UNFINISHED_JUNIT:
        junit.unlink()
    sources = {path: hidden(folder / path) if hidden(folder / path).exists() else folder / path for path in paths}
    present = {path: source for path, source in sources.items() if source.exists()}
    shelf = storage.free_place(folder / "superseded" / f"results-{key[:12] or 'unknown'}")
    for path, source in present.items():
        storage.move_aside(source, shelf / path)
    if present:
        what = (
            "The earlier results, of other models, images or settings,"
            if key and announce
            else "Files that were in the way"
        )
        log.warning("%s are kept in %s.", what, shelf)


def update_results(folder: Path, changes: Mapping[str, Any]) -> None:
    """Changes some entries of results.json, which keeps its format."""
    content = json.loads((folder / "results.json").read_bytes()) | without_home(dict(changes))
    storage.write_bytes(folder / "results.json", json.dumps(content, indent=1).encode())


def read_content(folder: Path) -> dict[str, Any]:
    if not (folder / "results.json").is_file():
        raise InputError(
            f"There are no results in {folder}. Make them with: robustsign attack --suite all --run {folder}"
        )
    content = storage.read_json(folder / "results.json", "results")
    if "key" not in content:
        raise storage.damaged(folder / "results.json")
    return content


def load_results(folder: Path, checks_hashes: bool = True) -> Results:
    """Read the results in a folder. That needs neither the models nor the data."""
    content = read_content(folder)
    if "class_table" not in content:
        content = _of_format_1(content)
    content = migrations.results(content)
    for name in ("outcomes", "properties"):
        path = folder / f"{name}.csv"
        expected = content.get(f"{name}_sha256")
        if expected and checks_hashes and (not path.is_file() or storage.file_digest(path) != expected):
            raise storage.damaged(path)
    table = TypeAdapter(ClassTable).validate_python(content["class_table"])
    threats = TypeAdapter(dict[str, Description]).validate_python(content["threats"])
    ids: Sequence[int] = range(len(table.rows)) if content["numbered_by_row"] else [row.id for row in table.rows]
    outcomes = csv_files.read_outcomes(folder / "outcomes.csv", ids)
    figures = [
        _figure(row, threats[row["condition"]], of_figure)
        for row, (_, of_figure) in zip(content["figures"], outcomes.groupby("figure"), strict=True)
    ]
    has_properties = content["properties"] is not None
    return Results(
        figures=figures,
        images=outcomes.drop_duplicates("image").set_index("image")[["file", "label", "group"]].astype({"file": str}),
        class_table=table,
        threats=threats,
        info=cast(RunFacts, {key: content[key] for key in RunFacts.__annotations__ if key in content}),
        properties=csv_files.read_properties(folder / "properties.csv", content["properties"])
        if has_properties
        else pd.DataFrame(),
        repeats=Repeats(**content["repeats"]) if content["repeats"] else None,
        evidence=_evidence(content),
        pictures=_read_pictures(folder, _picture_paths(content)),
        outdated=(folder / OUTDATED).exists(),
    )


def _of_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Migrate results of format 1, which takes today's built-in threats and classes."""
    # Imported only here, as these load torch, which a report does not otherwise need.
    from robustsign.config.attack import AttackSettings
    from robustsign.data.classes import BUILT_IN
    from robustsign.threats.catalogue import Catalogue
    from robustsign.threats.noise import Torchattack

    attack = AttackSettings(
        **content["settings"]["attack"] | {"extra_attacks": [], "threat": [], "sticker_image": None}
    )
    catalogue = Catalogue(attack)
    conditions = [figure["condition"] for figure in content["figures"]]
    catalogue.threats |= {name: Torchattack(name) for name in conditions if name.startswith("torchattacks:")}
    threats = catalogue.descriptions(attack) | {EVERY_THREAT.name: EVERY_THREAT}
    return migrations.results_of_format_1(content, {name: asdict(one) for name, one in threats.items()}, BUILT_IN)


def _figure(row: Mapping[str, Any], threat: Description, outcomes: pd.DataFrame) -> AccuracyFigure:
    return AccuracyFigure(
        model=row["model"],
        threat=replace(threat, kind=_KINDS[row["bound"]]),
        severity=row["severity"],
        images=outcomes.image.to_numpy(),
        correct=outcomes.correct.to_numpy(),
        predicted=outcomes.predicted.to_numpy(),
        details=[json.loads(details) for details in outcomes.details] if outcomes.details.iloc[0] else None,
        findings=[Finding(**check) for check in row["checks"]],
        is_headline=row["is_headline"],
        scope=_SCOPE.validate_python(row["scope"]),
        early_looks=row["early_looks"],
        frames=_FRAME_COUNTS.validate_python(row["by_frame"]) if "by_frame" in row else None,
        added_for=tuple(row["added_for"]),
        near_ties=tuple(row["near_ties"]),
        available=row["available"],
        legible=(outcomes.legible == "True").to_numpy() if outcomes.legible.iloc[0] else None,
        left_out=dict(row["left_out_by_class"]),
        real_images=tuple(row["real_images"]),
    )


def stored_evidence(folder: Path, key: str) -> tuple[Evidence, dict[str, bytes]] | None:
    """The folder's evidence and pictures, if they were made for `key` and are whole."""
    content = read_content(folder) if (folder / "results.json").is_file() else {}
    if content.get("evidence_key") != key:
        return None
    pictures = _read_pictures(folder, _picture_paths(content))
    return (_evidence(content), pictures) if pictures_digest(pictures) == content["evidence_sha256"] else None


def _evidence(content: Mapping[str, Any]) -> Evidence:
    return Evidence(**{field.name: content[field.name] for field in fields(Evidence) if field.name in content})


def _picture_paths(content: Mapping[str, Any]) -> list[str]:
    """The pictures that the evidence names. Any other file in their folders is the user's."""

    def texts(value: Any) -> Iterator[str]:
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from [item] if isinstance(item, str) else texts(item)

    paths = (text for text in texts(vars(_evidence(content))) if text.startswith(("examples/", "pictures/")))
    return list(dict.fromkeys(path for path in paths if path.endswith(".png") and ".." not in Path(path).parts))


def _read_pictures(folder: Path, paths: Iterable[str]) -> dict[str, bytes]:
    return {path: (folder / path).read_bytes() for path in paths if (folder / path).is_file()}


def pictures_digest(pictures: Mapping[str, bytes]) -> str:
    return storage.digest({path: crc32(picture) for path, picture in pictures.items()})
