"""A served model as a supplied one: a black box, of the shapes and types that its metadata states."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.target import Scorer, Target
from robustsign.core.errors import ModelError, first_line
from robustsign.core.parallel import in_threads
from robustsign.models.card import SERVED, ServerFacts
from robustsign.models.formats.adapters import Adapted
from robustsign.models.formats.preprocessing import Integers
from robustsign.models.formats.supplied import Supplied
from robustsign.models.serving import tensors
from robustsign.models.serving.address import Address, token
from robustsign.models.serving.connection import IN_FLIGHT, Connection
from robustsign.models.serving.tensors import TYPES, TensorSpec

log = logging.getLogger(__name__)
_LONGEST_BATCH = 64
_MOST_BYTES = 2**22  # of the images of one request
_MAY_BE_TOO_LARGE = (400, 413, 500)  # servers differ in how they refuse a batch
_LOOPBACK = ("http://localhost", "http://127.", "http://[::1]")


class ServedModel(Supplied):
    network: "_Client"

    def __init__(self, address: Address, timeout: float) -> None:
        if token() and not address.origin.startswith(("https:", *_LOOPBACK)):
            log.warning("The token goes to %s unencrypted. Use https if the network is not your own.", address.origin)
        client = _Client(Connection(address, timeout))
        shape = client.input.shape if client.has_batch_axis else (1, *client.input.shape)
        super().__init__(address.name, SERVED, client, input_shape=shape, input_names=[client.input.name])
        if TYPES[client.input.datatype].kind != "f":
            self.integers = Integers(TYPES[client.input.datatype])

    def file_facts(self) -> dict[str, Any]:
        return super().file_facts() | {"server": self.network.facts}

    def identity(self, scorer: Scorer, probe: Tensor) -> list[str | None]:
        """The model behind an address can change, so a test also goes by its scores on real signs."""
        return [str(self.network.connection.address), self.network.facts["model_version"]]

    def target(self, adapted: Adapted, probe: Tensor) -> Target:
        classes = adapted(probe[:1]).shape[1]

        def judge(images: Tensor) -> Tensor:
            """Metadata may leave a shape open, and a reply of another one must still not be graded."""
            try:
                scores = adapted(images)
            except (ModelError, KeyError):
                scores = None
            if scores is None or scores.shape != (len(images), classes):
                raise self.network.connection.failure(f"did not give {classes} scores for each image")
            return scores

        return Target(judge, (probe.shape[2], probe.shape[3]))


class _Client:
    """Takes any number of preprocessed images, and gives each output by name."""

    splits_batches = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        address = connection.address
        model = connection.described_at(address.model)
        if model is None:
            raise ModelError(f"{address.origin} serves no model at {address.model}. Check its name and version.")
        server = connection.described_at(address.root) or {}
        extensions = server.get("extensions") or ()
        self.input, self._outputs = _signature(model, address)
        self.has_batch_axis = len(self.input.shape) == 4
        self._is_binary = "binary_tensor_data" in extensions
        # Only Triton states its limit. Any other server is asked for less and less until it accepts.
        config = connection.described_at(f"{address.model}/config") if "model_configuration" in extensions else None
        self._fixed_batch = self.input.shape[0] if self.has_batch_axis else 1
        self._longest = self._fixed_batch or _stated_limit(config)
        self._version: str | None = None  # that the first reply stated
        self.facts = ServerFacts(
            name=str(server.get("name") or ""),
            version=str(server.get("version") or ""),
            model_version=", ".join(map(str, model.get("versions") or ())),
        )

    def __call__(self, inputs: Tensor) -> dict[str, Tensor]:
        images = inputs.detach().cpu().numpy()
        length = self._fixed_batch or max(1, min(self._longest, _MOST_BYTES // images[0].nbytes))
        batches = [images[start : start + length] for start in range(0, len(images), length)]
        replies = [reply for some in in_threads(self._replies, batches, min(IN_FLIGHT, len(batches))) for reply in some]
        try:
            joined = {name: np.concatenate([reply[name] for reply in replies]) for name in replies[0]}
        except ValueError:  # a detector's outputs have a row for each box that it found
            raise ModelError(f"{self.connection.address} gives outputs of another shape for each request.") from None
        return {name: torch.from_numpy(array).to(inputs.device) for name, array in joined.items()}

    def _replies(self, images: np.ndarray) -> list[dict[str, np.ndarray]]:
        if len(images) > self._longest:
            starts = range(0, len(images), length := self._longest)
            return [reply for start in starts for reply in self._replies(images[start : start + length])]
        values = images if self.has_batch_axis else images[0]
        request = tensors.encoded(self.input, values, [output.name for output in self._outputs], self._is_binary)
        reply = self.connection.send(f"{self.connection.address.model}/infer", *request)
        if reply.status in _MAY_BE_TOO_LARGE and len(images) > 1 and not self._fixed_batch:
            self._longest = min(self._longest, len(images) // 2)
            return self._replies(images)
        if reply.status != 200:
            raise self.connection.refusal(reply)
        try:
            content, arrays = tensors.decoded(reply.body, reply.headers)
            wanted = {output.name: arrays[output.name] for output in self._outputs}
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            raise self.connection.failure(f"gave a reply that cannot be read ({first_line(error)})") from None
        self._check(content, wanted)
        return [{name: array if self.has_batch_axis else _as_batch(array) for name, array in wanted.items()}]

    def _check(self, content: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        for output in self._outputs:
            array = arrays[output.name]
            if not output.fits(array.shape):
                stated = [side or -1 for side in output.shape]
                raise self.connection.failure(f"gave {output.name} the shape {list(array.shape)}, and states {stated}")
            if np.isnan(array).any() or np.isposinf(array).any():
                raise self.connection.failure(f"gave NaN or infinity in {output.name}")
        version = str(content.get("model_version") or "")
        if self._version is None:
            self._version = version
            self.facts["model_version"] = version or self.facts["model_version"]
        elif version != self._version:
            raise self.connection.failure(f"changed from version {self._version} to {version}")


def _signature(model: dict[str, Any], address: Address) -> tuple[TensorSpec, list[TensorSpec]]:
    """Return the one input, and the outputs that hold numbers."""
    try:
        inputs, outputs = ([TensorSpec.of(one) for one in model[key]] for key in ("inputs", "outputs"))
    except (KeyError, TypeError, ValueError):
        inputs, outputs = [], []
    outputs = [output for output in outputs if output.datatype in TYPES]
    if len(inputs) != 1 or len(inputs[0].shape) not in (3, 4) or inputs[0].datatype not in TYPES or not outputs:
        found = ", ".join(f"{one.name} {one.datatype} {[side or -1 for side in one.shape]}" for one in inputs)
        raise ModelError(
            f"{address} must state one input, the pixels of images as numbers, and outputs of numbers. "
            f"Its metadata has {f'the inputs {found}' if found else 'no input'}."
        )
    return inputs[0], outputs


def _stated_limit(config: dict[str, Any] | None) -> int:
    limit = (config or {}).get("max_batch_size")
    return min(limit, _LONGEST_BATCH) if isinstance(limit, int) and limit > 0 else _LONGEST_BATCH


def _as_batch(array: np.ndarray) -> np.ndarray:
    """A model without a batch axis in its input may still have one in its output."""
    return array if array.ndim > 1 and len(array) == 1 else array[None]
