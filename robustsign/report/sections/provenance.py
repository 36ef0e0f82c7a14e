"""What was tested and how, so that it can be identified and repeated."""

from collections.abc import Iterator, Mapping
from typing import Any

from robustsign.config.model import ModelSettings
from robustsign.models.card import OURS, PYTHON, FileFacts
from robustsign.report.report import Report
from robustsign.threats.description import settings_in_use

TITLE = "Provenance"


def content(report: Report) -> dict[str, object]:
    sizes: dict[str, set[int]] = {}
    for figure in report.results.figures:
        if figure.condition != "clean" or figure.is_headline:
            sizes.setdefault(figure.condition, set()).add(len(figure.images))
    results, info = report.results, report.results.info
    known = {setting for threat in results.threats.values() for setting in threat.all_settings} - {"decision"}
    idle = known - settings_in_use(results.threats, sizes)
    idle |= _without_effect(report)
    # --limit, the data's size and the requirements all override the sample sizes, so the true ones are shown instead.
    settings = {
        key: _in_words(value)
        for key, value in info["settings"]["attack"].items()
        if value not in (None, []) and not key.endswith("_images") and key not in (*idle, "require")
    }
    commands = [info.get("command", "robustsign.evaluate(...), from Python"), *info.get("later_commands", [])]
    commands += [report.changes.command] if report.changes and report.changes.command else []
    return {
        "sizes": sizes,
        "settings": settings,
        "commands": list(dict.fromkeys(commands)),
        # Results before format 3 know the file's name alone.
        "requirements_file": info.get("requirements_file") or _named_only(info["settings"]["attack"].get("require")),
        "preprocessing": {name: _telling(facts.get("preprocessing", {})) for name, facts in info["models"].items()},
        "hashes": {name: list(_hashes(facts)) for name, facts in info["models"].items()},
    }


def _without_effect(report: Report) -> set[str]:
    """Return the settings that belong to no threat, and did not act on this run."""
    results = report.results
    attack = results.info["settings"]["attack"]
    has_suite = any(figure.condition != "clean" and not figure.added_for for figure in results.figures)
    has_range = any(figure.threat.suite == "range" for figure in results.figures)
    acted = {
        "suite": attack["suite"] == "audit" or (has_suite and not attack["only"]),
        "curves": attack["suite"] == "audit",
        "range_share": has_range,
        "phantom_seconds": results.is_of_video,
        "sticker_region": not results.of_detectors,
        "queries": not all(facts["gradients"] for facts in results.info["models"].values()),
    }
    return {setting for setting, has_acted in acted.items() if not has_acted}


def _telling(preprocessing: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that every model has, and any other that is not at its default."""
    defaults = ModelSettings().model_dump()
    changed = {key for key, value in preprocessing.items() if value != defaults.get(key)} - {"resize", "image_size"}
    basic = ("input_range", "mean", "std", "bgr", "grey", "layout")
    return {key: preprocessing[key] for key in (*basic, *sorted(changed)) if key in preprocessing}


def _named_only(name: str | None) -> FileFacts | None:
    return FileFacts(name=name, sha256="") if name else None


def _hashes(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each hash of a model with just what it covers."""
    files = [(file["name"], file["sha256"]) for file in facts.get("files", [])]
    if facts.get("format") == PYTHON:
        code = files or ([(facts["source"], facts["sha256"])] if facts["sha256"] else [])
        yield from ((f"{name}, that file alone", sha256) for name, sha256 in code)
        yield "The model is Python code. No hash covers all that it loads or calls, such as a service.", ""
    elif server := facts.get("server"):
        program = " ".join(filter(None, (server["name"], server["version"]))) or "a server that does not name itself"
        yield f"Served by {program}; the model's version: {server['model_version'] or 'not stated'}.", ""
        yield "No hash covers a model behind an address.", ""
    elif facts.get("format") == OURS:
        yield "weights.safetensors", facts["sha256"]
    else:
        yield from files or [(facts["source"], facts["sha256"])]
    if classifier := facts.get("classifier"):
        yield from ((f"Classifier: {words}", sha256) for words, sha256 in _hashes(classifier))


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={_in_words(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, list):
        return " ".join(map(str, value))
    return f"{value:.5g}" if isinstance(value, float) else str(value)
