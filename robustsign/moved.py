"""Keeps the import paths of release 0.1 working for the modules that have moved."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


def _into(folder: str, names: str, before: str = "") -> dict[str, str]:
    return {before + name: f"{folder}.{name}" for name in names.split()}


MOVED = {
    **_into("core", "allocator devices errors parallel progress run storage text"),
    **_into("models", "defences export model"),
    **_into("training", "acceleration baselines encoders hardening scheduling"),
    **_into("study", "disentanglement"),
    **_into("results", "comparisons derived requirements results statistics verdicts", "evaluation."),
    **_into("attacks.noise", "external linf square", "attacks."),
    **_into("attacks.stickers", "boxes changes scanner windows", "attacks."),
    **_into("classifiers.networks", "cnn fsr heads kemlp layers spn spn_learning", "classifiers."),
    "classes": "data.classes",
    "classifiers.errors": "classifiers.formats.errors",
    "classifiers.patch_cleanser": "attacks.certificates.patch_cleanser",
    "configuration": "config.loading",
    "encoders.networks": "classifiers.networks.encoders",
    "evaluation.result_files": "results.files",
    "evaluation.selftest": "cli.selftest",
    "saved_models": "models.saved",
    "settings": "config.settings",
    "user_models": "models.opening",
}


class MovedModules:
    """An import hook that gives the same module object under its old name."""

    @classmethod
    def find_spec(cls, name: str, path: object, target: object = None) -> ModuleSpec | None:
        old = name.removeprefix("robustsign.")
        folder, _, module = old.partition(".")
        new = MOVED.get(old) or (module and folder in MOVED and f"{MOVED[folder]}.{module}")
        return ModuleSpec(name, cls, origin=f"robustsign.{new}") if new and old != name else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        sys.modules[module.__name__] = import_module(module.__spec__.origin)
