"""Runs shards on a Dask cluster. Models and pixels travel along, so no disk is shared."""

import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from robustsign.classifiers.formats import user_code
from robustsign.config.model import ModelSettings
from robustsign.core import dask
from robustsign.core.devices import choose_device
from robustsign.evaluation.shards import Executor, Finished, Shard, Worker
from robustsign.models.defences import with_patch_cleanser
from robustsign.models.model import Model
from robustsign.models.opening import Opener, stated_settings

_workers: dict[str, Worker] = {}  # in a cluster's process: that of the evaluation under way


@dataclass(frozen=True)
class PortableModel:
    """A model as the bytes of its files, or pickled where it is Python code."""

    settings: ModelSettings
    files: dict[str, bytes]
    entry: str = ""  # what to open among the files
    pickled: bytes = b""
    patch_cleanser: int = 0  # the sticker's side, where the model is wrapped

    @classmethod
    def of(cls, model: Model) -> "PortableModel":
        if model.inner:
            return replace(cls.of(model.inner), patch_cleanser=model.card["patch_cleanser"])
        settings = stated_settings(model.card).model_copy(update={"classes": list(map(str, range(model.outputs)))})
        if model.network is not None:
            return cls(settings, {}, pickled=user_code.pickled(model.network, model.files))
        folder = model.files[0].parent
        files = {os.path.relpath(path, folder): path.read_bytes() for path in model.files}
        return cls(settings, files, "" if Path(model.card["source"]).is_dir() else model.files[0].name)

    def open(self, device: str) -> Model:
        if self.patch_cleanser:
            return with_patch_cleanser(replace(self, patch_cleanser=0).open(device), self.patch_cleanser)
        opener = Opener(self.settings, choose_device(device), trust=True)  # the sender has already opened it
        if self.pickled:
            return opener.open(pickle.loads(self.pickled))
        with TemporaryDirectory() as folder:
            for name, content in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            return opener.open(Path(folder, self.entry))


@dataclass(frozen=True)
class SharedModels:
    """An evaluation's models, which each worker receives once."""

    key: str
    models: Sequence[PortableModel]
    device: str


def _run_shard(shard: Shard, shared: SharedModels) -> list[Finished]:
    if shared.key not in _workers:
        _workers.clear()
        _workers[shared.key] = Worker([model.open(shared.device) for model in shared.models])
    return list(_workers[shared.key]([shard]))


@contextmanager
def connected(address: str, models: Sequence[Model], device: str) -> Iterator[Executor]:
    with dask.connect(address) as cluster:
        shared = cluster.share(SharedModels(uuid4().hex, [PortableModel.of(model) for model in models], device))
        yield lambda shards: chain.from_iterable(cluster.run(_run_shard, zip(shards, repeat(shared))))
