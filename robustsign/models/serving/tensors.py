"""Arrays in the bodies of requests and replies: as JSON, or by the binary extension."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

TYPES = {
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}
_JSON_LENGTH = "Inference-Header-Content-Length"  # of the JSON that comes before the arrays' bytes


class TensorSpec(NamedTuple):
    name: str
    datatype: str
    shape: tuple[int | None, ...]  # None for a side that is free

    @classmethod
    def of(cls, described: Mapping[str, Any]) -> "TensorSpec":
        shape = tuple(None if int(side) < 0 else int(side) for side in described["shape"])
        return cls(str(described["name"]), str(described["datatype"]), shape)

    def fits(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(stated in (None, side) for stated, side in pairs)


def encoded(spec: TensorSpec, values: np.ndarray, outputs: list[str], is_binary: bool) -> tuple[bytes, dict[str, str]]:
    """Return the body and the headers of a request."""
    values = np.ascontiguousarray(values, TYPES[spec.datatype])
    described = {"name": spec.name, "datatype": spec.datatype, "shape": values.shape}
    if not is_binary:
        request = {"inputs": [described | {"data": values.ravel().tolist()}], "outputs": [{"name": n} for n in outputs]}
        return json.dumps(request).encode(), {"Content-Type": "application/json"}
    inputs = [described | {"parameters": {"binary_data_size": values.nbytes}}]
    wanted = [{"name": name, "parameters": {"binary_data": True}} for name in outputs]
    start = json.dumps({"inputs": inputs, "outputs": wanted}).encode()
    return start + values.tobytes(), {"Content-Type": "application/octet-stream", _JSON_LENGTH: str(len(start))}


def decoded(body: bytes, headers: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a reply's JSON, and its arrays of numbers by name."""
    position = int(headers.get(_JSON_LENGTH, len(body)))
    reply = json.loads(body[:position])
    arrays = {}
    for output in reply["outputs"]:
        dtype = TYPES.get(output["datatype"])
        length = (output.get("parameters") or {}).get("binary_data_size")
        if dtype is not None:
            in_json = length is None
            values = np.array(output["data"], dtype) if in_json else np.frombuffer(body[position:][:length], dtype)
            arrays[output["name"]] = values.reshape(output["shape"])
        position += length or 0
    return reply, arrays
