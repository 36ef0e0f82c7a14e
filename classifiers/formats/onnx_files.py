"""ONNX models: onnxruntime runs the original file, and onnx2torch makes a copy with gradients."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from torch import Tensor, nn

from robustsign.classifiers.formats.errors import ModelError, check_model_size, first_line
from robustsign.classifiers.formats.onnx_rewriting import make_convertible

_INPUT_TYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
    "tensor(uint8)": "uint8",
}
_STEPS = {
    "Sign",
    "Round",
    "Floor",
    "Ceil",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Equal",
    "ArgMax",
    "QuantizeLinear",
}


class OnnxModel:
    def __init__(self, path: Path) -> None:
        self.path = path
        check_model_size(path, path.stat().st_size)
        try:
            self.model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise ModelError(f"{path} is truncated, or not an ONNX file. Ask for a new copy.") from error
        outside = {ExternalDataInfo(t).location for t in self.model.graph.initializer if uses_external_data(t)}
        self.files = [path, *(path.parent / name for name in sorted(outside))]
        if missing := [file for file in self.files if not file.is_file()]:
            raise ModelError(f"{path} keeps its weights in {missing[0]}, which is missing. Put it beside the model.")
        check_model_size(path, sum(file.stat().st_size for file in self.files))
        self.session = self._start()
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _INPUT_TYPES:
            found = ", ".join(f"{given.name} {given.type} {given.shape}" for given in inputs)
            raise ModelError(f"{path} must have one input, a batch of images with four dimensions. It has: {found}.")
        self.input, self.dtype = inputs[0], np.dtype(_INPUT_TYPES[inputs[0].type])
        self.input_shape = tuple(side if isinstance(side, int) and side > 0 else None for side in self.input.shape)
        outputs = self.session.get_outputs()
        self.output = next((out for out in outputs if len(out.shape) >= 2 and "int" not in out.type), outputs[0]).name
        self.metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        self.has_steps = any(node.op_type in _STEPS or _casts_to_integers(node) for node in self.model.graph.node)

    def _start(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures come back as exceptions
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between
        try:
            return onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions share no other base
            raise ModelError(f"onnxruntime cannot run {self.path} ({first_line(error)}).") from error

    def __call__(self, inputs: Tensor) -> Tensor:
        array = (inputs.round() if self.dtype == np.uint8 else inputs).detach().cpu().numpy()
        (scores,) = self.session.run([self.output], {self.input.name: np.ascontiguousarray(array, self.dtype)})
        return torch.from_numpy(scores).to(inputs.device)

    def final_softmax_input(self) -> str | None:
        makers = {output: node for node in self.model.graph.node for output in node.output}
        node = makers.get(self.output)
        while node is not None and node.op_type == "Identity":
            node = makers.get(node.input[0])
        return node.input[0] if node is not None and node.op_type == "Softmax" else None

    def to_torch(self) -> nn.Module:
        """A copy that ends before any final softmax. It raises anything, and must be checked."""
        from onnx2torch import convert

        model = onnx.load(self.path, format="protobuf")
        del model.graph.output[:]
        model.graph.output.append(onnx.ValueInfoProto(name=self.final_softmax_input() or self.output))
        make_convertible(model, self.input_shape[0])
        with warnings.catch_warnings(action="ignore"):
            return convert(model).eval().requires_grad_(False).float()


def _casts_to_integers(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i != onnx.TensorProto.FLOAT for a in node.attribute)
