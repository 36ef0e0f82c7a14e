"""PyTorch models from Python code, `.pt2` archives and TorchScript."""

import importlib
import importlib.util
import sys
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from robustsign.classifiers.formats.errors import ModelError, check_model_size, first_line

_HAND_OVER = (
    "Write a function that builds the model and loads this file into it, and pass --model file.py:function. "
    "Or export the model as ONNX."
)


@dataclass(frozen=True)
class TorchModel:
    network: Callable[..., Any]
    format: str
    file: Path | None = None
    input_shape: tuple[int | None, ...] | None = None  # None for a dimension that is free


def names_a_function(source: str) -> bool:
    return not Path(source).exists() and source.rpartition(":")[2].isidentifier() and ":" in source


def load_function(source: str) -> TorchModel:
    """`file.py:function` or `package.module:function`. Naming code to run is trusting it."""
    where, _, name = source.rpartition(":")
    file = Path(where) if where.endswith(".py") else None
    if file and not file.is_file():
        raise ModelError(f"There is no file {file}.")
    sys.path.insert(0, str(file.resolve().parent if file else Path.cwd()))  # for the modules beside it
    try:
        spec = importlib.util.spec_from_file_location(f"user_model_{file.stem}", file) if file else None
        if spec and spec.loader:
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(where)
        network = getattr(module, name)()
    except (Exception, SystemExit) as error:  # a user's code may raise anything
        raise ModelError(
            f"Loading {source} failed ({first_line(error)}). "
            "It must be a function that takes no arguments and returns the model."
        ) from error
    if not callable(network):
        raise ModelError(
            f"{source} returned a {type(network).__name__}. It must return an nn.Module, or a function on arrays."
        )
    return TorchModel(network, "Python", Path(module.__file__) if module.__file__ else None)


def load_file(path: Path, trust: bool, device: torch.device) -> TorchModel:
    check_model_size(path, path.stat().st_size)
    if path.suffix.lower() == ".py":
        raise ModelError(f"Name the function that returns the model: --model {path}:function.")
    members = set()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = {Path(name).name for name in archive.namelist()}
    is_script = "constants.pkl" in members and "archive_format" not in members
    if not is_script and not members & {"archive_format", "serialized_exported_program.json"}:
        if "data.pkl" in members or path.suffix.lower() in (
            ".pt",
            ".pth",
            ".pkl",
            ".pickle",
            ".ckpt",
            ".bin",
            ".safetensors",
        ):
            raise ModelError(f"{path} is a state dict or a bare pickle, which robustsign does not load. {_HAND_OVER}")
        raise ModelError(f"{path} is not a whole ONNX, .pt2 or TorchScript file. Export the model as ONNX.")
    if not trust:
        kind = "TorchScript" if is_script else "a .pt2 archive"
        raise ModelError(
            f"{path} is {kind}, which can run code when loaded. Pass --trust if you trust its source, or ask for ONNX."
        )
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            if is_script:
                return TorchModel(torch.jit.load(file, device), "TorchScript", path)
            program = torch.export.load(file)
            return TorchModel(program.module(), "pt2", path, _input_shape(program))
    except Exception as error:  # torch's loaders raise all kinds
        raise ModelError(f"{path} could not be loaded ({first_line(error)}). Export it again.") from error


def _input_shape(program: torch.export.ExportedProgram) -> tuple[int | None, ...]:
    name = program.graph_signature.user_inputs[0]
    example = next(node.meta["val"] for node in program.graph.nodes if node.name == name)
    return tuple(side if isinstance(side, int) else None for side in example.shape)
