"""ONNX files. onnxruntime runs the original, and a copy in torch gives gradients."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import torch
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from torch import Tensor

from robustsign.core.errors import ModelError, first_line
from robustsign.models.card import ONNX
from robustsign.models.formats.file_checks import check_model_files
from robustsign.models.formats.graph_copies import GraphCopy, GraphFile
from robustsign.models.formats.metadata import parsed
from robustsign.models.formats.onnx_quantisation import make_weights_unsigned
from robustsign.models.formats.onnx_shrinking import free_batch, shrink
from robustsign.models.formats.onnx_thresholds import drops_boxes, keep_every_box, threshold_in
from robustsign.models.formats.preprocessing import Integers
from robustsign.models.formats.supplied import Shrinker, Supplied

_CPU = torch.device("cpu")
EXPORT_KEY = "robustsign"  # the metadata in which our own exports describe themselves
EXPORTED_FACTS = ("classes", "class_ids", "crop", "trained_on", "trained_images", "cut_by_looks", "exposure")
# Detectors' further inputs that are filled with ones. RT-DETR multiplies its boxes by the first, and so gives them
# as shares of the frame. With the second, DETR looks at every pixel.
SIZES_INPUT = "orig_target_sizes"
_INPUTS_OF_ONES = (SIZES_INPUT, "pixel_mask")
_INPUT_TYPES = {"float": "float32", "float16": "float16", "double": "float64", "uint8": "uint8", "int8": "int8"}
_DRAWING = ("Random", "Bernoulli", "Multinomial", "Dropout")  # operators that may draw random numbers
_NARROW_TYPES = {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT8, TensorProto.UINT8}


def exported_facts(model: onnx.ModelProto) -> dict[str, Any]:
    """Return what a file that robustsign wrote says of itself, and nothing for any other file."""
    facts = parsed(next((entry.value for entry in model.metadata_props if entry.key == EXPORT_KEY), ""))
    return facts if isinstance(facts, dict) else {}


class OnnxModel(GraphFile):
    network: "_OnnxRuntime"

    def __init__(self, path: Path, device: torch.device = _CPU) -> None:
        try:
            self.model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise ModelError(f"{path} is truncated, or not an ONNX file. Ask for a new copy.") from error
        tensors = list(_within(self.model, TensorProto))
        outside = {ExternalDataInfo(tensor).location for tensor in tensors if uses_external_data(tensor)}
        files = [path, *(path.parent / name for name in sorted(outside))]
        check_model_files(files)
        self.reduced_precision = any(t.data_type in _NARROW_TYPES for t in tensors)
        # Each provider rounds narrow types in its own way, and a verdict must not depend on the device.
        runtime = _OnnxRuntime(path, path, _CPU if self.reduced_precision else device)
        super().__init__(path.stem, ONNX, runtime, files, runtime.shape)
        self.source = runtime.source
        if runtime.dtype.kind in "iu":
            self.integers = Integers(runtime.dtype, *self._quantiser("DequantizeLinear", self.source))
        runtime.quantisers = {name: self._quantiser("QuantizeLinear", name) for name in runtime.outputs}
        self.input_names = [runtime.source, *runtime.further_inputs]
        exported = exported_facts(self.model)
        self.facts |= {key: exported[key] for key in EXPORTED_FACTS if key in exported}
        self.stated = exported.get("preprocessing", {})
        self.take_metadata({entry.key: parsed(entry.value) for entry in self.model.metadata_props})

    @property
    def may_be_random(self) -> bool:
        nodes = _within(self.model, onnx.NodeProto)
        return any(node.domain or node.op_type.startswith(_DRAWING) for node in nodes)

    def threshold(self) -> float:
        return threshold_in(self.model.graph)

    def with_every_box(self) -> AbstractContextManager[Supplied]:
        if not drops_boxes(self.model.graph):
            return nullcontext(self)
        model = onnx.load(self.files[0], format="protobuf")
        keep_every_box(model.graph)
        return _opened(model)

    def shrinker(self, size: tuple[int, int], layout: str) -> Shrinker:
        # It is read now, as a cluster's worker has the file only while it opens the model.
        content = onnx.load(self.files[0], format="protobuf").SerializeToString()

        def shrunk_to(side: int, in_batches: bool) -> AbstractContextManager[Supplied]:
            model = onnx.load_from_string(content)
            shrink(model, size, side, layout)
            if in_batches:
                free_batch(model)
            return _opened(model)

        return shrunk_to

    def to_torch(self, output: str | None = None) -> GraphCopy:
        from robustsign.models.formats.onnx_conversion import convert

        assert self.input_shape
        output = output or self.model.graph.output[0].name
        real = f"{output}/real" if self.network.quantisers[output] else output
        model = self._with_weights()
        ones = self.network.ones([side or 1 for side in self.input_shape])
        model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in ones.items())
        return convert(model, self.source, self.input_shape, real)

    def inner_values(self, names: Sequence[str]) -> Callable[[Tensor], list[Tensor]]:
        from robustsign.models.formats.onnx_conversion import lowered_nodes

        runtime = self.network
        if self.reduced_precision or not set(names) <= set(runtime.outputs):
            model = self._with_weights()
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
            made = {name for node in model.graph.node for name in node.output}
            # The input of a quantised softmax exists only as integers.
            model.graph.node.extend(node for node in lowered_nodes(model) if node.output[0] in set(names) - made)
            make_weights_unsigned(model.graph)
            del model.graph.output[:]
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
            runtime = _OnnxRuntime(model.SerializeToString(), self.files[0], _CPU, as_written=True)
        return lambda inputs: list(map(runtime(inputs).__getitem__, names))

    def _with_weights(self) -> onnx.ModelProto:
        """Load the whole graph. Beside each quantised output it gets NAME/real, which is what the runtime gives."""
        model = onnx.load(self.files[0], format="protobuf")
        for node in list(model.graph.node):
            name = node.output[0]
            if self.network.quantisers.get(name):
                model.graph.node.append(helper.make_node("DequantizeLinear", [name, *node.input[1:]], [f"{name}/real"]))
        return model

    def _quantiser(self, kind: str, name: str) -> tuple[Any, ...]:
        """Return the scale and zero point of the node of this kind that reads or gives a tensor, or else nothing."""
        graph = self.model.graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        for node in graph.node:
            if node.op_type != kind or name not in (node.input[0], node.output[0]):
                continue
            with suppress(KeyError, ValueError):  # computed, or one for each channel
                folder = str(self.files[0].parent)
                return tuple(numpy_helper.to_array(constants[part], folder).item() for part in node.input[1:] if part)
        return ()


@contextmanager
def _opened(model: onnx.ModelProto) -> Iterator[OnnxModel]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "rewritten.onnx")
        onnx.save(model, path)
        yield OnnxModel(path)


class _OnnxRuntime:
    """Runs a graph with onnxruntime. It gives each output by name, as real numbers where a quantiser made it."""

    splits_batches = True  # for a graph that takes one image at a time

    def __init__(self, model: Path | bytes, path: Path, device: torch.device, as_written: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures come back as exceptions
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores in between
        if as_written:  # the int8 kernels that replace its operators overflow on some processors
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self.session = onnxruntime.InferenceSession(model, options, providers=_providers(device))
        except Exception as error:  # onnxruntime's exceptions share no other base
            unknown = re.search(r"No Op registered for (\w+)|(\w+)\(-?\d+\) is not a registered", str(error))
            cause = f"it knows no operator {unknown[1] or unknown[2]}" if unknown else first_line(error)
            raise ModelError(
                f"onnxruntime cannot run {path} ({cause}). Upgrade it, or ask for another export."
            ) from error
        self.further_inputs = {each.name: each for each in self.session.get_inputs() if each.name in _INPUTS_OF_ONES}
        inputs = [each for each in self.session.get_inputs() if each.name not in self.further_inputs]
        types = {f"tensor({name})": kind for name, kind in _INPUT_TYPES.items()}
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in types:
            found = ", ".join(f"{given.name} {given.type} {given.shape}" for given in inputs)
            raise ModelError(f"{path} must have one input, a batch of images with four dimensions. It has: {found}.")
        self.source = inputs[0].name
        self.dtype = np.dtype(types[inputs[0].type])
        self.shape = tuple(side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape)
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.quantisers: dict[str, tuple[Any, ...]] = {}

    def ones(self, images: Sequence[int]) -> dict[str, np.ndarray]:
        """Return the further inputs for a batch of images of this shape."""
        filled = {}
        for name, further in self.further_inputs.items():
            usual = (images[0], 2) if name == SIZES_INPUT else (images[0], *images[2:])
            shape = [side if isinstance(side, int) else free for side, free in zip(further.shape, usual, strict=False)]
            dtype = further.type.removeprefix("tensor(").removesuffix(")")
            filled[name] = np.ones(shape, _INPUT_TYPES.get(dtype, dtype))
        return filled

    def __call__(self, inputs: Tensor) -> dict[str, Tensor]:
        batch = np.ascontiguousarray(inputs.detach().cpu().numpy(), self.dtype)
        parts = batch[:, None] if self.shape[0] == 1 else [batch]
        results = [self.session.run(None, {self.source: part} | self.ones(part.shape)) for part in parts]
        outputs = {}
        for name, (array, *further) in zip(self.outputs, zip(*results, strict=True), strict=True):
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiu":
                continue
            if further:
                if array.shape[:1] != (1,) or any(other.shape != array.shape for other in further):
                    continue  # it has no row for each image
                array = np.concatenate([array, *further])
            if quantiser := self.quantisers.get(name):
                array = (array.astype(np.float32) - sum(quantiser[1:])) * quantiser[0]
            outputs[name] = torch.from_numpy(array).to(inputs.device, non_blocking=True)
        return outputs


def _providers(device: torch.device) -> list[Any]:
    """Choose onnxruntime's providers. CUDA's comes with the package onnxruntime-gpu.

    Its defaults, which are TF32 and kernels chosen anew by a race, are turned off.
    """
    if device.type != "cuda" or "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return ["CPUExecutionProvider"]
    options = {"device_id": device.index or 0, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    return [("CUDAExecutionProvider", options), "CPUExecutionProvider"]


def _within(message: Message, kind: type) -> Iterator[Any]:
    """Yield every part of this kind, however deep in subgraphs, functions or attributes."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, TensorProto):  # listing its fields would copy its data
        return
    for field, value in message.ListFields():
        if field.message_type:
            parts = [value] if isinstance(value, Message) else value
            for part in parts:
                yield from _within(part, kind)
