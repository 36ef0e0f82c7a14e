"""Rewrites of an ONNX graph that keep its scores and let onnx2torch convert it."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_CONVERTIBLE_OPSET = 17  # onnx2torch knows few later versions of any operator


def make_convertible(model: onnx.ModelProto, fixed_batch: int | None) -> None:
    _free_batch_size(model, fixed_batch)
    _lower_opset(model)
    _expand_quantisation(model)


def _constants(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    from_nodes = {
        n.output[0]: n.attribute[0].t
        for n in model.graph.node
        if n.op_type == "Constant" and n.attribute[0].name == "value"
    }
    return {tensor.name: tensor for tensor in model.graph.initializer} | from_nodes


def _free_batch_size(model: onnx.ModelProto, batch: int | None) -> None:
    """Exporters write a fixed batch size into each reshape. A 0 there keeps the incoming size."""
    constants = _constants(model)
    for index, node in enumerate(model.graph.node):
        if node.op_type == "Reshape" and node.input[1] in constants and node.input[0] not in constants:
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            del node.attribute[:]  # allowzero, which onnx2torch refuses
            if len(shape) and shape[0] == batch:
                shape[0] = 0
                node.input[1] = f"free_shape_{index}"
                model.graph.initializer.append(numpy_helper.from_array(shape, node.input[1]))


def _lower_opset(model: onnx.ModelProto) -> None:
    """Relabel a newer graph. Of the usual operators, only reductions have changed more than their types."""
    opset = next(entry for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset.version <= _CONVERTIBLE_OPSET:
        return
    opset.version, constants = _CONVERTIBLE_OPSET, _constants(model)
    for node in model.graph.node:
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and len(node.input) == 2:
            axes = numpy_helper.to_array(constants[node.input.pop()]).tolist()
            node.attribute.append(helper.make_attribute("axes", axes))


def _expand_quantisation(model: onnx.ModelProto) -> None:
    """Quantised weights become floats, and quantised activations rounded and clipped floats."""
    constants = {name: numpy_helper.to_array(tensor) for name, tensor in _constants(model).items()}
    nodes = []

    def constant(name: str, value: np.ndarray | float) -> str:
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    for node in model.graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            nodes.append(node)
            continue
        (source, scale, *offset), result = node.input, node.output[0]
        zero = constants[offset[0]] if offset else np.zeros((), np.uint8)
        if node.op_type == "QuantizeLinear":
            limits = np.iinfo(zero.dtype)
            ends = [constant(f"{result}/{end}", end - int(zero)) for end in (limits.min, limits.max)]
            nodes.append(helper.make_node("Div", [source, scale], [f"{result}/scaled"]))
            nodes.append(helper.make_node("Round", [f"{result}/scaled"], [f"{result}/rounded"]))
            nodes.append(helper.make_node("Clip", [f"{result}/rounded", *ends], [result]))
        elif source in constants:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            shape = [-1 if index == axis else 1 for index in range(constants[source].ndim)]
            constant(result, (constants[source].astype(float) - zero.reshape(shape)) * constants[scale].reshape(shape))
        else:
            nodes.append(helper.make_node("Mul", [source, scale], [result]))
    del model.graph.node[:], model.graph.value_info[:]  # the types are inferred again
    model.graph.node.extend(nodes)
