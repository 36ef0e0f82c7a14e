"""Runs the ONNX file that serve.sh names, within Triton's Python backend."""

import os
import sys
from typing import Any

sys.path.insert(0, os.environ["SERVED_PACKAGES"])  # Triton ignores PYTHONPATH, and with NumPy 2 its replies are empty

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

_LONGEST_BATCH = 64
_TYPES = {"tensor(float)": "TYPE_FP32", "tensor(float16)": "TYPE_FP16", "tensor(uint8)": "TYPE_UINT8"}


def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the other cores are the test's
    return onnxruntime.InferenceSession(os.environ["SERVED_FILE"], options)


def _described(value: Any) -> dict[str, Any]:
    sides = [side if isinstance(side, int) else -1 for side in value.shape[1:]]
    return {"name": value.name, "data_type": _TYPES[value.type], "dims": sides}


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        session = _session()
        config.set_max_batch_size(_LONGEST_BATCH)
        config.add_input(_described(session.get_inputs()[0]))
        for output in session.get_outputs():
            config.add_output(_described(output))
        return config

    def initialize(self, arguments: dict[str, str]) -> None:
        self.session = _session()

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request.inputs()[0]) for request in requests]

    def _answer(self, images: Any) -> Any:
        # One image at a time, as many files fix their batch at 1.
        answers = [self.session.run(None, {images.name(): image[None]}) for image in images.as_numpy()]
        outputs = zip(self.session.get_outputs(), zip(*answers, strict=True), strict=True)
        return triton.InferenceResponse([triton.Tensor(one.name, np.concatenate(parts)) for one, parts in outputs])
