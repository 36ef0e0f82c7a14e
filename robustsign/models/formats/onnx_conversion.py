"""An ONNX graph as torch operations: onnx2pytorch's, node by node, and ours where it lacks one or loses gradients."""

import copy
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import count, pairwise, repeat
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import torch
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from robustsign.models.formats import onnx_quantisation
from robustsign.models.formats.graph_copies import GraphCopy, Step, needed_for, unconvertible
from robustsign.models.formats.onnx_layers import common_layer
from robustsign.models.formats.supplied import Shape

_FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}
_ON_CPU = ["CPUExecutionProvider"]
_SHAPED_BY_VALUES = {"NonZero", "NonMaxSuppression", "Compress", "Unique", "Loop", "If"}


def convert(model: ModelProto, source: str, shape: Shape, output: str) -> GraphCopy:
    """Return a copy of the graph in float32, with all that does not depend on the pixels worked out beforehand."""
    constants = {tensor.name: _to_torch(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    makers = {name: node for node in lowered_nodes(model) for name in node.output if name}
    order = needed_for(output, {name: _sources(node) for name, node in makers.items()})
    nodes = {makers[name].output[0]: makers[name] for name in order}.values()
    # Where the input has one shape, an example shows that of each tensor, until a shape depends on values.
    reads_fixed_shapes = None not in shape and any(node.op_type == "Shape" for node in nodes)
    example = {source: torch.ones([side or 1 for side in shape])} if reads_fixed_shapes else {}
    of_varying_shape: set[str] = set()
    steps = []
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for node in nodes:
            step = _step(node, model, constants, source, shape[0])
            is_constant = _sources(node) <= constants.keys() and not node.op_type.startswith("Random")
            if not is_constant and (node.op_type in _SHAPED_BY_VALUES or _sources(node) & of_varying_shape):
                of_varying_shape.update(node.output)
                steps.append(step)
            elif is_constant or (example and node.op_type == "Shape"):
                constants |= {name: _widened(value) for name, value in step.results(constants | example).items()}
            else:
                steps.append(step)
                example |= step.results(constants | example) if example else {}
    return GraphCopy(_with_silu(_pooling_first(steps), output), constants, source, output)


def _pooling_first(steps: list[Step]) -> list[Step]:
    """Swap each ReLU with the max pooling after it. That gives the same values and gradients from fewer numbers."""
    readers = Counter(name for step in steps for name in step.inputs)
    for index, (relu, pool) in enumerate(pairwise(list(steps))):
        is_pair = (relu.kind, pool.kind) == ("Relu", "MaxPool") and list(pool.inputs) == list(relu.outputs)
        if is_pair and readers[relu.outputs[0]] == len(pool.outputs) == 1:
            steps[index] = replace(relu, kind=pool.kind, run=pool.run)
            steps[index + 1] = replace(pool, kind=relu.kind, run=relu.run)
    return steps


def _with_silu(steps: list[Step], output: str) -> list[Step]:
    """Join x·sigmoid(x) into one step. That is faster, and its sigmoid is then not taken for a gate to repair."""
    readers = Counter(name for step in steps for name in step.inputs)
    sigmoids = {step.outputs[0]: step for step in steps if step.kind == "Sigmoid" and readers[step.outputs[0]] == 1}
    joined: list[Step] = []
    for step in steps:
        gate = next((sigmoids[name] for name in step.inputs if name in sigmoids and name != output), None)
        if step.kind == "Mul" and gate and set(step.inputs) == {*gate.inputs, *gate.outputs}:
            joined.remove(gate)
            step = Step("Swish", functional.silu, gate.inputs, step.outputs)
        joined.append(step)
    return joined


def lowered_nodes(model: ModelProto) -> list[NodeProto]:
    graph = (onnx.inliner.inline_local_functions(model) if model.functions else model).graph
    return [part for node in graph.node for part in onnx_quantisation.lowered(node)]


def _sources(node: NodeProto) -> set[str]:
    """Return the node's inputs, and what its subgraphs take from around it."""
    names = set(node.input) - {""}
    subgraphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    for graph in subgraphs:
        local = {value.name for value in (*graph.input, *graph.initializer)}
        local.update(*(inner.output for inner in graph.node))
        names |= set().union(*map(_sources, graph.node)) - local
    return names


def _step(node: NodeProto, model: ModelProto, constants: Mapping[str, Tensor], source: str, batch: int | None) -> Step:
    kind = node.op_type
    inputs = list(node.input)
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    run: Callable[..., Any]
    if kind in _OUR_OPERATORS:
        run = partial(_OUR_OPERATORS[kind], **attributes)
    elif kind == "Constant":
        ((form, value),) = attributes.items()
        run = partial(_to_torch, numpy_helper.to_array(value) if form == "value" else np.array(value))
    elif kind == "Cast" and attributes["to"] in _FLOATS:
        run = _as_float
    elif kind == "Reshape" and inputs[1] in constants and inputs[0] not in constants:
        run = partial(_reshape, constants[inputs[1]].tolist(), batch)
        inputs = [inputs[0], source]
    elif kind in _BY_INDICES and (indices := _constant_indices(inputs[1:], constants)):
        run = partial(_with_indices, _BY_INDICES[kind], indices, attributes)
        inputs = inputs[:1]
    elif kind in ("Resize", "Upsample"):
        run = _Resize(node, model)
    elif _suppresses(node):
        inputs = sorted(_sources(node))
        run = _Suppression(node, model, inputs)
    elif layer := common_layer(kind, attributes, len(node.output), _opset(model)):
        run = layer
    else:
        from onnx2pytorch import ConvertModel  # only here, as it loads torchvision and torch's compiler

        inputs = sorted(_sources(node) - constants.keys(), key=lambda name: [*inputs, name].index(name))
        inputs = inputs or list(node.input[:1])  # or onnx2pytorch takes a constant image for weights
        fixed = {name: constants[name].numpy() for name in _sources(node) - set(inputs)}
        try:
            run = ConvertModel(_alone(node, model, inputs, fixed))
        except Exception:  # the converter raises all kinds
            unconvertible(kind)
    return Step(kind, run, inputs, list(node.output))


def _opset(model: ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def _alone(node: NodeProto, model: ModelProto, inputs: Sequence[str], fixed: Mapping[str, np.ndarray]) -> ModelProto:
    """Return a model of one node. Its results are renamed, as they name torch modules, which may hold no dot."""
    node = copy.deepcopy(node)
    node.output[:] = [f"result {index}" for index in range(len(node.output))]
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in inputs],
        [onnx.ValueInfoProto(name=name) for name in node.output],
        [numpy_helper.from_array(value, name) for name, value in fixed.items()],
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4))


def _suppresses(node: NodeProto) -> bool:
    """Return whether the node is an NMS, or has one in a branch or a loop."""
    inner = (each for attribute in node.attribute if attribute.HasField("g") for each in attribute.g.node)
    return node.op_type == "NonMaxSuppression" or any(map(_suppresses, inner))


class _Suppression:
    """Leaves an NMS to onnxruntime, as its indices need no gradient. onnx2pytorch takes minutes for one."""

    def __init__(self, node: NodeProto, model: ModelProto, inputs: Sequence[str]) -> None:
        self.model = _alone(node, model, inputs, {})
        self.inputs = inputs
        self.session: onnxruntime.InferenceSession | None = None

    def __call__(self, *values: Tensor) -> Tensor | list[Tensor]:
        with torch._C.DisableTorchFunction():  # the repair of hidden gradients would take this for a cut
            arrays = {name: value.detach().cpu().numpy() for name, value in zip(self.inputs, values, strict=True)}
        if self.session is None:  # only now are the types of its inputs known
            for source in self.model.graph.input:
                source.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(arrays[source.name].dtype)
            options = onnxruntime.SessionOptions()
            options.log_severity_level = 4  # failures come back as exceptions
            options.intra_op_num_threads = 1
            self.session = onnxruntime.InferenceSession(self.model.SerializeToString(), options, _ON_CPU)
        results = [torch.from_numpy(array).to(values[0].device) for array in self.session.run(None, arrays)]
        if any(result.is_floating_point() for result in results):
            unconvertible(f"{self.model.graph.name} around an NMS")
        return results if len(results) > 1 else results[0]


class _Resize:
    """Every kind of resizing is one matrix for each axis, which onnxruntime reveals when it resizes impulses."""

    def __init__(self, node: NodeProto, model: ModelProto) -> None:
        self.node = node
        self.header = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        self.matrices: dict[tuple[int, ...], list[tuple[int, Tensor]]] = {}

    def __call__(self, values: Tensor, *options: Tensor | None) -> Tensor:
        key = tuple(values.shape[1:])
        if key not in self.matrices:
            self.matrices[key] = list(self._measure(tuple(values.shape), options))
        for axis, matrix in self.matrices[key]:
            values = (values.float().movedim(axis, -1) @ matrix.to(values.device)).movedim(-1, axis)
        return values

    def _measure(self, shape: tuple[int, ...], options: Sequence[Tensor | None]) -> Iterator[tuple[int, Tensor]]:
        source, *names = self.node.input
        fixed = {name: o.cpu().numpy() for name, o in zip(names, options, strict=True) if o is not None}
        model = _alone(self.node, self.header, [source], fixed).SerializeToString()
        session = onnxruntime.InferenceSession(model, providers=_ON_CPU)
        resized = session.run(None, {source: np.zeros(shape, np.float32)})[0].shape
        for axis in range(len(shape)):
            if resized[axis] == shape[axis]:
                continue
            rows = []
            for position in range(shape[axis]):
                impulse = np.zeros(shape, np.float32)
                np.moveaxis(impulse, axis, 0)[position] = 1
                response = np.moveaxis(session.run(None, {source: impulse})[0], axis, 0)
                rows.append(response.reshape(resized[axis], -1)[:, 0].copy())
            yield axis, torch.from_numpy(np.stack(rows))


def _reshape(shape: list[int], fixed_batch: int | None, values: Tensor, images: Tensor) -> Tensor:
    """Reshape for the batch at hand, in place of the fixed batch size that exporters write into each reshape."""
    sides = [side or values.shape[axis] for axis, side in enumerate(shape)]
    return values.reshape([len(images), *sides[1:]] if shape[:1] == [fixed_batch] else sides)


def _constant_indices(names: Sequence[str], constants: Mapping[str, Tensor]) -> list[list[int]]:
    """Return the values of these tensors as lists, or none unless all of them are constants."""
    lists = [constants[name].flatten().tolist() if name in constants else [] for name in names]
    return lists if all(lists) else []


def _with_indices(run: Callable[..., Any], indices: list[list[int]], attributes: dict[str, Any], values: Tensor) -> Any:
    return run(values, *indices, **attributes)


def _slice(
    values: Tensor, starts: list[int], ends: list[int], axes: Sequence[int] = (), steps: Sequence[int] = ()
) -> Tensor:
    for start, end, axis, step in zip(starts, ends, axes or count(), steps or repeat(1), strict=False):
        if step < 0:  # torch slices only forwards
            values = values.flip(axis)
            start = -start - 1
            end = -end - 1
            step = -step
        values = values[(*[slice(None)] * (axis % values.ndim), slice(start, end, step))]
    return values


def _unsqueeze(values: Tensor, axes: list[int]) -> Tensor:
    return reduce(torch.unsqueeze, sorted(axis % (values.ndim + len(axes)) for axis in axes), values)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, **flags: int) -> Tensor:
    a = a.T if flags.get("transA") else a
    b = b.T if flags.get("transB") else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)


def _batch_norm(
    values: Tensor, *parameters: Tensor, epsilon: float = 1e-5, training_mode: int = 0, **_: float
) -> Tensor | list[Tensor]:
    """Normalise a batch. In training mode, this is how exporters write the standardisation of weights."""
    scale, bias, mean, variance = parameters
    if training_mode:
        return [functional.batch_norm(values, None, None, scale, bias, True, eps=epsilon), mean, variance]
    return functional.batch_norm(values, mean, variance, scale, bias, eps=epsilon)


def _gather(values: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= values.ndim
    chosen = values.index_select(axis, indices.flatten().long() % values.shape[axis])
    return chosen.reshape(values.shape[:axis] + indices.shape + values.shape[axis + 1 :])


def _gather_nd(values: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        unconvertible("GatherND with batch_dims")
    return values[indices.long().unbind(-1)]


def _as_float(values: Tensor) -> Tensor:
    return values.float()


def _to_torch(array: np.ndarray) -> Tensor:
    if "float" in array.dtype.name:
        return torch.from_numpy(array.astype(np.float32))
    return torch.from_numpy(array.astype(np.int8) if "int4" in array.dtype.name else array.copy())


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


_OUR_OPERATORS: dict[str, Callable[..., Any]] = {
    "QuantizeLinear": onnx_quantisation.quantise,
    "DequantizeLinear": onnx_quantisation.dequantise,
    "DynamicQuantizeLinear": onnx_quantisation.quantise_dynamically,
    "Shape": lambda values, start=0, end=None: torch._shape_as_tensor(values)[start:end].to(values.device),
    "MatMul": torch.matmul,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if torch.result_type(a, b).is_floating_point else "trunc"),
    "Gemm": _gemm,
    "BatchNormalization": _batch_norm,
    "Gather": _gather,
    "GatherND": _gather_nd,
}
# onnx2pytorch reads these operators' indices from tensors, which the fast sticker search cannot trace.
_BY_INDICES: dict[str, Callable[..., Any]] = {
    "ReduceMean": lambda values, axes, keepdims=1, **_: values.mean(axes, bool(keepdims)),
    "ReduceSum": lambda values, axes, keepdims=1, **_: values.sum(axes, bool(keepdims)),
    "ReduceMax": lambda values, axes, keepdims=1, **_: values.amax(axes, bool(keepdims)),
    "Split": lambda values, sizes, axis=0: values.split(sizes, axis) if len(sizes) > 1 else values,
    "Squeeze": torch.squeeze,
    "Unsqueeze": _unsqueeze,
    "Slice": _slice,
}
