"""Files that are written whole or not at all, and that say which format they are in."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustsign.core import migrations
from robustsign.core.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

# migrations.py reads the older formats.
FORMAT_VERSIONS = {
    "run": 1,
    "dataset": 1,
    "model": 3,
    "encoder": 3,
    "weights": 1,  # part of the file's digest, which identifies a model
    "checkpoint": 1,
    "outcomes": 2,  # the first lacks the table of frames and the column legible, which opening adds
    "table": 1,
    "trial": 3,
    "results": 3,
    "handout": 1,
    "bundle": 1,
}


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a place to write a file or a folder, which becomes `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    remove(partial)
    try:
        yield partial
        if partial.is_dir():
            remove(path)
        else:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def free_place(wanted: Path) -> Path:
    """Return `wanted`, or a numbered name beside it if that is taken."""
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in count(2))
    return next(place for place in chain([wanted], numbered) if not place.exists())


def move_aside(path: Path, wanted: Path) -> Path:
    wanted.parent.mkdir(parents=True, exist_ok=True)
    return path.rename(free_place(wanted))


def write_bytes(path: Path, content: bytes) -> None:
    with atomically(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    stamped = {"kind": kind, "format_version": FORMAT_VERSIONS[kind], **content}
    write_bytes(path, json.dumps(stamped, indent=1).encode())


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """Return the content of a file that `write_json` wrote, in today's format."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format_version"]
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise damaged(path) from error
    check_version(path, kind, version)
    content = {key: value for key, value in content.items() if key not in ("kind", "format_version")}
    try:
        return migrations.migrated(kind, content)
    except (KeyError, TypeError) as error:
        raise damaged(path) from error


def write_tensors(path: Path, kind: str, tensors: Mapping[str, "Tensor"], **metadata: Any) -> None:
    from safetensors.torch import save

    write_bytes(
        path, save(_plain(tensors), {"robustsign": json.dumps({"format_version": FORMAT_VERSIONS[kind], **metadata})})
    )


def read_tensors(path: Path, kind: str) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()["robustsign"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (FileNotFoundError, SafetensorError, KeyError, TypeError) as error:
        raise damaged(path, path if kind == "checkpoint" else None) from error
    check_version(path, kind, metadata["format_version"])
    return tensors, metadata


def check_version(path: Path, kind: str, version: object) -> None:
    if not isinstance(version, int):
        raise damaged(path)
    if version > FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{path} has format version {version}, and this robustsign reads up to {FORMAT_VERSIONS[kind]}. "
            "Upgrade robustsign to open it."
        )


def damaged(path: Path, to_move: Path | None = None) -> InputError:
    """Return the error for a damaged file. For a dataset or a model, it advises moving the whole folder."""
    whole = (
        path.parent if path.stem in ("dataset", "model", "encoder", "weights", "images", "masks", "labels") else path
    )
    return InputError(
        f"{path} is missing, truncated or damaged. Restore it from a copy, "
        f"or move {to_move or whole} out of the way and repeat the command that made it."
    )


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(*paths: Path) -> str:
    """Return the SHA-256 of these files. For one file, it is what sha256sum prints."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()


def tensor_digest(tensors: Mapping[str, "Tensor"]) -> str:
    from safetensors.torch import save

    return hashlib.sha256(save(_plain(tensors))).hexdigest()


def _plain(tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
