"""Scores many placements of a patch by recomputing only the part of each layer that it can reach.

The model is traced into ATen operations. Convolutions, pooling, frozen batch normalisation,
pointwise operations and sums of branches run on windows; the first other operation gets the whole
feature map, and the rest of the model runs as usual. The result is exact up to rounding.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from robustsign.attacks.stickers import changes
from robustsign.attacks.stickers.boxes import Boxes, Pair, Window, size_of
from robustsign.attacks.target import Scorer

aten = torch.ops.aten
_SLIDING = {aten.convolution.default, aten.max_pool2d_with_indices.default, aten.avg_pool2d.default}
_NORMS = {
    aten.native_batch_norm.default,
    aten.cudnn_batch_norm.default,
    aten._native_batch_norm_legit_no_training.default,
}
_UNTAGGED_POINTWISE = {
    *(aten._to_copy.default, aten.detach.default, aten.alias.default, aten.clone.default),
    *(aten.hardswish.default, aten.hardtanh.default, aten.leaky_relu.default, aten._prelu_kernel.default),
}
_ALONG_AN_AXIS = {aten.cat.default, aten.slice.Tensor, aten.flip.default, aten.sum.dim_IntList, aten.mean.dim}
_VIEWS = {aten.view.default, aten._unsafe_view.default}
_REMEMBERED_CHUNKS = 32

Named = dict[str, Any]  # an operation's arguments, in the order of its schema
Rule = Callable[[Any, Named, Sequence[Window], Tensor], Window]  # also given its windows and its clean result


class _StayingInTorch(TorchFunctionMode):
    """A traced tensor has no memory of its own, so an array made from it would crash the process when read."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Named | None = None) -> Any:
        if func in (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__) and torch._is_functional_tensor(args[0]):
            raise RuntimeError("the model leaves torch, so it cannot be traced")
        return func(*args, **(kwargs or {}))


class WindowedModel(fx.Interpreter):
    """A model traced for batches of the size of `example`."""

    def __init__(self, model: Scorer, example: Tensor) -> None:
        def guarded(images: Tensor) -> Tensor:
            with _StayingInTorch():
                return model(images)

        with torch.no_grad():
            traced = make_fx(torch.func.functionalize(guarded))(example)
        for node in traced.graph.nodes:
            if node.target in _VIEWS:  # recorded for a memory order that a rebuilt map may not have
                node.target = aten.reshape.default
        super().__init__(traced)
        self.extra_traceback = False
        self._image: Tensor | None = None
        self._clean: dict[fx.Node, Tensor] = {}
        self._boxes: dict[tuple[bytes, Pair], Boxes] = {}

    @torch.no_grad()
    def __call__(self, image: Tensor, patch: Tensor, corners: Tensor) -> Tensor:
        """Score the image with the patch at each of the corners, which lie on the CPU."""
        if image is not self._image:
            self._image = image
            self._clean = {}
        key = corners.numpy().tobytes(), size_of(patch)
        boxes = self._boxes.setdefault(key, Boxes(corners, size_of(patch)))
        if len(self._boxes) > _REMEMBERED_CHUNKS:
            del self._boxes[next(iter(self._boxes))]
        values = patch.expand(len(corners), -1, -1, -1).contiguous(memory_format=torch.channels_last)
        return _each_window(Window.whole, self.run(Window(image[None], values, boxes)))

    @property
    def saves_work(self) -> bool:
        """Whether a convolution ran on windows in the last call. A layer that reads the whole image ends them."""
        return any(node.target is aten.convolution.default for node in self._clean)

    def run_node(self, node: fx.Node) -> Any:
        inputs = [self.env[source] for source in node.all_input_nodes]
        windows = [value for value in inputs if isinstance(value, Window)]
        if node.op != "call_function" or not windows:
            return super().run_node(node)
        operation: Any = node.target
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        named = _named(operation, args, kwargs)
        # Pooling and normalisation return extras, such as the maxima's positions, that windows do not give.
        gives_tuple = len(operation._schema.returns) > 1
        needs_extras = gives_tuple and any(user.args[1] != 0 and user.users for user in node.users)
        if not needs_extras and (rule := _rule_for(operation, named, inputs, windows)):
            if node not in self._clean:
                self._clean[node] = _call(operation, _each_window(lambda window: window.clean, named))
            window = rule(operation, named, windows, self._clean[node])
            return (window, None, None, None) if gives_tuple else window
        return operation(*_each_window(Window.whole, args), **_each_window(Window.whole, kwargs))


def _each_window(function: Callable[[Window], Tensor], values: Any) -> Any:
    return map_aggregate(values, lambda value: function(value) if isinstance(value, Window) else value)


def _named(operation: Any, args: Sequence[Any], kwargs: Named) -> Named:
    schema = operation._schema.arguments
    return {
        one.name: args[i] if i < len(args) else kwargs.get(one.name, one.default_value) for i, one in enumerate(schema)
    }


def _call(operation: Any, named: Named) -> Tensor:
    result = operation(**named)
    return result[0] if isinstance(result, tuple) else result


def _rule_for(operation: Any, named: Named, inputs: Sequence[Any], windows: Sequence[Window]) -> Rule | None:
    if operation in _SLIDING:
        counts_padding = named.get("count_include_pad", True) or not any(named["padding"])
        plain = counts_padding and not named.get("transposed") and not named.get("ceil_mode")
        return _slide if plain and len(windows) == 1 and next(iter(named.values())) is windows[0] else None
    if operation is aten.constant_pad_nd.default:
        return _pad if len(named["pad"]) == 4 and min(named["pad"]) >= 0 else None
    if operation in _ALONG_AN_AXIS:
        per_pixel = named.get("dim", named.get("dims")) in (1, [1]) and named.get("keepdim", True)
    elif operation in _NORMS:
        per_pixel = not named.get("training")
    else:
        per_pixel = torch.Tag.pointwise in operation.tags or operation in _UNTAGGED_POINTWISE
    # A tensor with a batch of its own comes from a branch that has already left the windows.
    constants = all(value.shape[:-3].numel() == 1 and value.ndim <= 4 for value in inputs if isinstance(value, Tensor))
    return _pointwise if per_pixel and constants and len({size_of(window.clean) for window in windows}) == 1 else None


def _pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _slide(operation: Any, named: Named, windows: Sequence[Window], clean: Tensor) -> Window:
    """Run a convolution or a pooling on just the outputs that the window can reach."""
    name, window = next(iter(named.items()))
    kernel = size_of(named["weight"]) if "weight" in named else _pair(named["kernel_size"])
    dilation = _pair(named.get("dilation", 1))
    reach = (kernel[0] - 1) * dilation[0] + 1, (kernel[1] - 1) * dilation[1] + 1
    stride = _pair(named["stride"] or kernel)
    padding = _pair(named["padding"])
    outputs, needed = window.boxes.through_filter(reach, stride, padding, size_of(clean))
    if named.get("groups") == 1 and reach == kernel and changes.pays_off(window, named["weight"], stride, outputs):
        return Window(clean, changes.convolve_change(window, named["weight"], stride, padding, outputs, clean), outputs)
    if outputs.size == size_of(clean):  # the operation's own padding is skipped, where ours would be multiplied
        return Window(clean, _call(operation, named | {name: window.whole()}), outputs)
    inputs = window.cut(needed, -torch.inf if operation is aten.max_pool2d_with_indices.default else 0)
    return Window(clean, _call(operation, named | {name: inputs, "padding": [0, 0]}), outputs)


def _pad(operation: Any, named: Named, windows: Sequence[Window], clean: Tensor) -> Window:
    window = named["self"]
    left, _, top, _ = named["pad"]
    outputs, needed = window.boxes.through_filter((1, 1), (1, 1), (top, left), size_of(clean))
    return Window(clean, window.cut(needed, named["value"]), outputs)


def _pointwise(operation: Any, named: Named, windows: Sequence[Window], clean: Tensor) -> Window:
    """Run an operation that treats each pixel alone, on the smallest boxes that hold all its windows."""
    boxes = windows[0].boxes.joined([window.boxes for window in windows[1:]], size_of(clean))

    def cut(value: Any) -> Any:
        if isinstance(value, Window):
            return value.values if value.boxes is boxes else value.cut(boxes)
        if not isinstance(value, Tensor) or operation in _NORMS or value.shape[-2:].numel() == 1:
            return value
        picture = value.expand(1, value.shape[-3] if value.ndim > 2 else 1, *size_of(clean))  # such as a mean image
        return Window(picture, picture[:0], boxes.emptied()).cut(boxes)

    return Window(clean, _call(operation, map_aggregate(named, cut)), boxes)
