"""Rewrites a YOLO graph for a smaller input, so that a search can run on a window of the frame."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from robustsign.attacks.detectors.detector import Size

_STRIDES = (8, 16, 32)


def shrink(model: onnx.ModelProto, size: Size, side: int, layout: str) -> None:
    """Change the graph in place, from inputs of `size` to squares of this side.

    A YOLO graph knows its size only by the shapes of its grids of cells, and by the cells' coordinates.
    """
    graph = model.graph
    grids = {(size[0] // stride, size[1] // stride): side // stride for stride in _STRIDES}
    stored = _stored(graph)
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    operands = {name for node in graph.node if node.op_type in ("Add", "Sub", "Mul", "Div") for name in node.input}
    for name in stored.keys() & (shapes | operands):
        values = numpy_helper.to_array(stored[name])
        values = _smaller_shape(values, grids) if name in shapes else _corner_of_grids(values, grids)
        stored[name].CopyFrom(numpy_helper.from_array(values, stored[name].name))
    source = next(value for value in graph.input if value.name not in stored)
    for axis in source.type.tensor_type.shape.dim[slice(2, 4) if layout == "nchw" else slice(1, 3)]:
        axis.dim_value = side
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")


def free_batch(model: onnx.ModelProto) -> None:
    """Change a graph for one image, in place, into one for any number. Whether that holds must be checked."""
    graph = model.graph
    stored = _stored(graph)
    for name in stored.keys() & {node.input[1] for node in graph.node if node.op_type == "Reshape"}:
        shape = numpy_helper.to_array(stored[name]).copy()
        shape[:1] = np.where(shape[:1] == 1, 0, shape[:1])  # 0 keeps the input's length
        stored[name].CopyFrom(numpy_helper.from_array(shape, stored[name].name))
    next(value for value in graph.input if value.name not in stored).type.tensor_type.shape.dim[0].dim_param = "batch"


def _stored(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    return stored | {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}


def _smaller_shape(shape: np.ndarray, grids: Mapping[Size, int]) -> np.ndarray:
    sides = shape.tolist()
    if grid := grids.get((sides[-2], sides[-1]) if len(sides) > 3 else (0, 0)):
        return np.array([*sides[:-2], grid, grid], shape.dtype)
    cells = {rows * columns: small**2 for (rows, columns), small in grids.items()}
    cells[sum(cells)] = sum(cells.values())
    cells |= {3 * before: 3 * after for before, after in cells.items()}  # with three anchors in each
    return np.array([cells.get(length, length) for length in sides], shape.dtype)


def _corner_of_grids(values: np.ndarray, grids: Mapping[Size, int]) -> np.ndarray:
    """Return the values for the top left cells, whether one grid has two axes, or all lie in a row along one."""
    for axis in range(values.ndim - 1):
        if small := grids.get((values.shape[axis], values.shape[axis + 1])):
            return values.take(range(small), axis).take(range(small), axis + 1)
    kept = np.concatenate([(np.indices(grid) < small).all(0).ravel() for grid, small in grids.items()])
    return values.compress(kept, values.shape.index(len(kept))) if len(kept) in values.shape else values
