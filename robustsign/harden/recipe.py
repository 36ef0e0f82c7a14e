"""Names a training by all that its weights depend on, and finds it among those that a run has stored."""

import hashlib
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from robustsign.config.attack import AttackSettings
from robustsign.core import migrations, storage
from robustsign.core.run import differences
from robustsign.models.formats.onnx_files import exported_facts
from robustsign.threats.description import Description

RECIPE_KEY = "hardening"  # among the facts of a file that `harden` wrote
# The files in a training's folder.
HARDENED = "model.onnx"
ORIGINAL = "original.onnx"


def graph_digest(model: onnx.ModelProto) -> str:
    """Return a digest of the operators and the weights, without the metadata."""
    return hashlib.sha256(model.graph.SerializeToString()).hexdigest()


def threat_recipe(about: Description, settings: AttackSettings) -> dict[str, Any]:
    return {
        "name": about.name,
        "severity": about.default_severity,
        "content": about.content,
        "settings": settings.model_dump(mode="json", include=set(about.settings)),
    }


def facts_in(path: Path) -> dict[str, Any]:
    """Return what a file says of itself. That is nothing if it is no ONNX file."""
    try:
        return exported_facts(onnx.load(path, format="protobuf", load_external_data=False))
    except DecodeError:
        return {}


def stored_training(trainings: Path, recipe: dict[str, Any]) -> Path | None:
    """Return the folder of a finished training with this recipe."""
    for file in sorted(trainings.glob(f"*/{HARDENED}")):
        folder = file.parent
        facts = facts_in(file)
        test_before = folder / "before" / "results.json"
        if RECIPE_KEY in facts and test_before.is_file() and (folder / ORIGINAL).is_file():
            original = graph_digest(onnx.load(folder / ORIGINAL, format="protobuf"))
            stored = migrations.hardening_recipe(facts, original, storage.read_json(test_before, "results"))
            if not differences(stored, recipe) or not differences(stored, migrations.hardening_of_format_2(recipe)):
                return folder
    return None
