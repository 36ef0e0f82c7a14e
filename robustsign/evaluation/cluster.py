"""Runs shards and trials on a dask.distributed cluster. Models and pixels travel along, so no disk is shared."""

import logging
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from uuid import uuid4

from robustsign import __version__
from robustsign.classifiers.formats.errors import first_line
from robustsign.config.model import ModelSettings
from robustsign.core.devices import choose_device
from robustsign.core.errors import InputError, RunError
from robustsign.evaluation.shards import Executor, Finished, Shard, Worker
from robustsign.models.defences import cleansed
from robustsign.models.model import Model
from robustsign.models.opening import Opener, stated_settings

log = logging.getLogger(__name__)
T = TypeVar("T")
CONNECT_SECONDS = 10
_JOBS_PER_WORKER = 2  # in flight, which bounds the memory that their pixels take
# Tracing and seeding are global to a process, so its threads take turns.
_turn = threading.Lock()
_current: dict[str, Worker] = {}


@dataclass(frozen=True)
class Parcel:
    """A model as the bytes of its files, or pickled where it is Python code."""

    settings: ModelSettings
    files: dict[str, bytes]
    entry: str = ""  # what to open among the files
    pickled: bytes = b""
    patch_cleanser: int = 0  # the sticker's side, where the model is wrapped

    @classmethod
    def of(cls, model: Model) -> "Parcel":
        if model.inner:
            return replace(cls.of(model.inner), patch_cleanser=model.card["patch_cleanser"])
        settings = stated_settings(model.card).model_copy(update={"classes": list(map(str, range(model.outputs)))})
        if model.network is not None:
            return cls(settings, {}, pickled=_pickled(model))
        folder = model.files[0].parent
        files = {os.path.relpath(path, folder): path.read_bytes() for path in model.files}
        return cls(settings, files, "" if model.is_ours else model.files[0].name)

    def open(self, device: str) -> Model:
        if self.patch_cleanser:
            return cleansed(replace(self, patch_cleanser=0).open(device), self.patch_cleanser)
        opener = Opener(self.settings, choose_device(device), trust=True)  # the sender has already opened it
        if self.pickled:
            return opener.open(pickle.loads(self.pickled))
        with TemporaryDirectory() as folder:
            for name, content in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            return opener.open(Path(folder, self.entry))


def _pickled(model: Model) -> bytes:
    """The code of the user's file and of its neighbours goes along, as workers cannot import it."""
    import cloudpickle

    installed = (sys.prefix, sys.base_prefix)
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        beside = file and any(Path(file).is_relative_to(own.resolve().parent) for own in model.files)
        if (
            beside
            and not str(file).startswith(installed)
            and name == module.__name__
            and name.split(".")[0] != "robustsign"
        ):
            cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(model.network)
    except Exception as error:  # a user's object may refuse in any way
        raise InputError(
            f"{model.name} cannot be sent to the cluster ({first_line(error)}). Export it as ONNX."
        ) from error


@dataclass(frozen=True)
class Cargo:
    """An evaluation's models, which each worker receives once."""

    key: str
    parcels: Sequence[Parcel]
    device: str


def _run_shard(shard: Shard, cargo: Cargo) -> list[Finished]:
    if cargo.key not in _current:
        _current.clear()
        _current[cargo.key] = Worker([parcel.open(cargo.device) for parcel in cargo.parcels])
    return list(_current[cargo.key]([shard]))


def _in_turn(version: str, function: Callable[[Any, Any], T], job: bytes, shared: Any) -> T:
    """The job comes pickled: unpickling a converted model traces it, which must wait its turn too."""
    if version != __version__:
        raise RunError(f"A worker has robustsign {__version__}, not {version}. Install the same everywhere.")
    with _turn:
        return function(pickle.loads(job), shared)


def _unchanged(value: Any) -> Any:
    return value


@contextmanager
def _client(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError as error:
        raise InputError('--scheduler needs an extra: run pip install ".[cluster]" in the project.') from error
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}. Check the address, start one with `dask scheduler`, "
            "or leave out --scheduler to run here."
        ) from error
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if not client.nthreads():
            log.warning("The scheduler at %s has no workers yet. The work starts when one joins.", address)
        try:
            yield client
        except (distributed.KilledWorker, distributed.comm.CommClosedError, CancelledError) as error:
            raise RunError(
                f"The cluster failed ({first_line(error)}). "
                "Check its logs and memory, then repeat the command to resume."
            ) from error


def _shared(client: Any, value: Any) -> Any:
    """As a task and not as scattered data, so that it outlives the workers that hold it."""
    return client.submit(_unchanged, value, pure=False)


def _as_completed(client: Any, function: Callable[[Any, Any], T], work: Iterable[tuple[Any, Any]]) -> Iterator[T]:
    """Calls function(job, shared) for each pair of a job and a value of `_shared`."""
    import cloudpickle
    import distributed

    waiting, running = iter(work), distributed.as_completed(loop=client.loop)
    while True:
        room = _JOBS_PER_WORKER * max(1, len(client.nthreads())) - running.count()
        for job, shared in islice(waiting, max(0, room)):
            running.add(client.submit(_in_turn, __version__, function, cloudpickle.dumps(job), shared, pure=False))
        if running.is_empty():
            return
        yield next(running).result()


@contextmanager
def connected(address: str, models: Sequence[Model], device: str) -> Iterator[Executor]:
    with _client(address) as client:
        cargo = _shared(client, Cargo(uuid4().hex, [Parcel.of(model) for model in models], device))
        yield lambda shards: chain.from_iterable(_as_completed(client, _run_shard, zip(shards, repeat(cargo))))


def each(address: str, function: Callable[[Any, Any], T], work: Sequence[tuple[Any, Any]]) -> Iterator[T]:
    """Calls function(job, data) for each pair, in any order. Data that several jobs share is sent once."""
    with _client(address) as client:
        sent = {key: _shared(client, data) for key, data in {id(data): data for _, data in work}.items()}
        yield from _as_completed(client, function, ((job, sent[id(data)]) for job, data in work))
