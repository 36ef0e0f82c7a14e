"""The run folder: one process at a time, and no work overwritten or reused under other settings."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robustsign.core import storage
from robustsign.core.errors import InputError, RunError, some

log = logging.getLogger(__name__)
# The oldest stored encoders predate these settings, and were trained as these values say.
_OLDEST_ENCODERS: dict[str, Any] = {
    "likelihood": "gaussian",
    "pair_changes": "one",
    "beta": None,
    "capacity": 25,
    "components": 10,
    "capacity_weight": 1000,
    "tc_weight": 10,
    "discriminator_width": 256,
    "sparsity": 0.1,
    "decision": 0.1,
}


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.dataset, self.models, self.encoders = folder / "dataset", folder / "models", folder / "encoders"
        self.superseded = folder / "superseded"

    @contextmanager
    def locked(self) -> Iterator["Run"]:
        """The operating system drops the lock when its process dies, so none is ever stale."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file. Give --run a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise RunError(
                f"Another robustsign process is using {self.folder}. Wait for it to finish, or choose another --run."
            ) from None
        try:
            yield self
        finally:
            lock.release()

    def model_names(self) -> list[str]:
        return sorted(path.name for path in self.models.glob("[!.]*") if path.is_dir())

    def checkpoint(self, name: str, recipe: Mapping[str, Any]) -> Path:
        return self.folder / "checkpoints" / f"{name}-{storage.digest(recipe)[:12]}.safetensors"

    def remove_checkpoints(self, recipe: Mapping[str, Any]) -> None:
        """All of this recipe's, also one that a stopped worker left half written."""
        pattern = self.checkpoint("*", recipe)
        for path in list(pattern.parent.glob(pattern.name)):
            storage.remove(path)

    def training_data(self) -> dict[str, Any]:
        """The data settings of the last stage that rendered or trained, which later commands default to."""
        path = self.folder / "run.json"
        return storage.read_json(path, "run")["data"] if path.exists() else {}

    def remember_training_data(self, data: Mapping[str, Any]) -> None:
        self.training_data()  # raises where run.json is not ours
        storage.write_json(self.folder / "run.json", "run", {"data": data})

    def is_done(self, folder: Path, kind: str, recipe: Mapping[str, Any]) -> bool:
        """Whether `folder` holds this recipe's work. Another recipe's is set aside, to come back with it."""
        if folder.exists():
            found = storage.read_json(folder / f"{kind}.json", kind)["recipe"]
            if "encoder" in found:
                found["encoder"] = _OLDEST_ENCODERS | found["encoder"]
            if not (changed := some(_differences(found, json.loads(json.dumps(recipe))))):
                return True
            shelf = storage.move_aside(folder, self._shelf(folder, found))
            log.warning("%s was made with other settings (%s). It is kept in %s.", folder.name, changed, shelf)
        if (shelf := self._shelf(folder, recipe)).exists():
            shelf.rename(folder)
            log.info("Took %s back from %s.", folder.name, shelf)
        return folder.exists()

    def _shelf(self, folder: Path, recipe: Mapping[str, Any]) -> Path:
        return self.superseded / f"{folder.name}-{storage.digest(recipe)[:12]}"


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in {**old, **new}:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _differences(old[key], new[key])
        elif key not in old or key not in new or old[key] != new[key]:
            yield key
