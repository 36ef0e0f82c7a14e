"""Scores many placements of a patch by recomputing only the part of each layer that it can reach.

The model is traced into ATen operations. Convolutions, pooling, frozen batch normalisation,
pointwise operations and sums of branches run on windows; the first other operation gets the whole
feature map, and the rest of the model runs as usual. The result is exact up to rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.operator_schemas import normalize_function
from torch.utils._pytree import tree_leaves, tree_map_only

from robustsign.attacks.target import Scorer

aten = torch.ops.aten
_POOLS = {aten.max_pool2d_with_indices.default, aten.avg_pool2d.default}
_NORMS = {
    aten.native_batch_norm.default,
    aten.cudnn_batch_norm.default,
    aten._native_batch_norm_legit_no_training.default,
}
_UNTAGGED_POINTWISE = {
    *(aten._to_copy.default, aten.detach.default, aten.alias.default, aten.clone.default),
    *(aten.hardswish.default, aten.hardtanh.default, aten.leaky_relu.default, aten._prelu_kernel.default),
}


@dataclass(frozen=True)
class Window:
    """P variants of a feature map, each equal to the clean one outside a box of common size."""

    clean: Tensor  # 1×C×H×W
    values: Tensor  # P×C×h×w
    corners: Tensor  # P×2: each box's top and left

    def cut(self, corners: Tensor, size: Sequence[int], outside: float = 0) -> Tensor:
        """Each variant's box of `size` at `corners`, which may reach over the map's edge."""
        count, channels, height, width = self.values.shape
        if corners is self.corners and tuple(size) == (height, width):
            return self.values
        full_height, full_width = self.clean.shape[2:]
        rows = corners[:, :1] + torch.arange(size[0], device=corners.device)
        columns = corners[:, 1:] + torch.arange(size[1], device=corners.device)
        # One lookup in a table of pixels: the variants', then the clean ones, then the padding.
        first_clean = count * height * width
        padding = first_clean + full_height * full_width
        index = _pixel_numbers(rows, columns, (full_height, full_width), first_clean, padding)
        firsts = torch.arange(count, device=corners.device)[:, None] * (height * width)
        own = _pixel_numbers(
            rows - self.corners[:, :1], columns - self.corners[:, 1:], (height, width), firsts, padding
        )
        table = torch.cat([_pixels(self.values), _pixels(self.clean), self.clean.new_full((1, channels), outside)])
        picked = table.index_select(0, torch.minimum(index, own).flatten())
        return picked.view(count, *size, channels).permute(0, 3, 1, 2)

    def whole(self) -> Tensor:
        return self.cut(torch.zeros_like(self.corners), self.clean.shape[2:])


def _pixels(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1])


def _pixel_numbers(rows: Tensor, columns: Tensor, size: tuple[int, int], first: Tensor | int, missing: int) -> Tensor:
    """Row-major numbers from `first` on, and `missing` for pixels outside a map of `size`."""
    starts = (first + rows * size[1]).masked_fill_((rows < 0) | (rows >= size[0]), missing)
    offsets = columns.masked_fill((columns < 0) | (columns >= size[1]), missing)
    return (starts[:, :, None] + offsets[:, None, :]).clamp_(max=missing)


def paste(image: Tensor, patch: Tensor, corners: Tensor) -> Window:
    """A 3×H×W image with a 3×h×w patch at each of the corners."""
    return Window(image[None], patch.expand(len(corners), -1, -1, -1), corners)


class WindowedModel(fx.Interpreter):
    """A model traced for batches of the size of `example`."""

    def __init__(self, model: Scorer, example: Tensor) -> None:
        with torch.no_grad():
            traced = make_fx(torch.func.functionalize(lambda images: model(images)))(example)
        super().__init__(traced)
        self.extra_traceback = False
        self._image: Tensor | None = None
        self._clean: dict[fx.Node, Tensor] = {}

    @torch.no_grad()
    def __call__(self, image: Tensor, patch: Tensor, corners: Tensor) -> Tensor:
        if image is not self._image:
            self._image, self._clean = image, {}
        return _whole(self.run(paste(image, patch, corners)))

    def run_node(self, node: fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if node.op != "call_function" or not any(isinstance(leaf, Window) for leaf in tree_leaves((args, kwargs))):
            return super().run_node(node)
        operation: Any = node.target
        if not isinstance(operation, torch._ops.OpOverload):  # picks from the tuple that pooling returns
            return operation(*args)
        # Those operations return extras, such as the maxima's positions, that windows do not give.
        gives_tuple = len(operation._schema.returns) > 1
        if not gives_tuple or all(user.args[1:] == (0,) or not user.users for user in node.users):
            window = self._on_windows(node, operation, args, kwargs)
            if window is not None:
                return (window, None, None, None) if gives_tuple else window
        args, kwargs = _whole((args, kwargs))
        # Tracing recorded views for the memory order that it saw, which a rebuilt map may not have.
        return (aten.reshape if operation in (aten.view.default, aten._unsafe_view.default) else operation)(
            *args, **kwargs
        )

    def _on_windows(self, node: fx.Node, operation: Any, args: Any, kwargs: Any) -> Window | None:
        def clean() -> Tensor:
            if node not in self._clean:
                clean_args, clean_kwargs = tree_map_only(Window, lambda window: window.clean, (args, kwargs))
                self._clean[node] = _first(operation(*clean_args, **clean_kwargs))
            return self._clean[node]

        if operation is aten.convolution.default or operation in _POOLS:
            return _slide(operation, _named(operation, args, kwargs), clean)
        if operation is aten.constant_pad_nd.default and len(args[1]) == 4 and min(args[1]) >= 0:
            return Window(clean(), args[0].values, args[0].corners + args[0].corners.new_tensor(args[1][2::-2]))
        frozen_norm = operation in _NORMS and not _named(operation, args, kwargs).get("training")
        joins_channels = operation is aten.cat.default and args[1:] == (1,)
        if frozen_norm or joins_channels or torch.Tag.pointwise in operation.tags or operation in _UNTAGGED_POINTWISE:
            return _pointwise(operation, args, kwargs, clean, per_channel=frozen_norm)
        return None


def _whole(values: Any) -> Any:
    return tree_map_only(Window, Window.whole, values)


def _first(result: Any) -> Tensor:
    return result[0] if isinstance(result, tuple) else result


def _named(operation: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    normalised = normalize_function(operation, args, kwargs, normalize_to_only_use_kwargs=True)
    assert normalised is not None
    return dict(normalised.kwargs)


def _slide(operation: Any, named: dict[str, Any], clean: Callable[[], Tensor]) -> Window | None:
    """A convolution or a pooling, on the outputs that the window's box can reach."""
    window = named["input"]
    counts_padding = named.get("count_include_pad", True) or not any(named["padding"])
    if not isinstance(window, Window) or named.get("transposed") or named.get("ceil_mode") or not counts_padding:
        return None
    if any(isinstance(value, Window) for key, value in named.items() if key != "input"):
        return None

    def pair(value: Any) -> Tensor:
        return torch.tensor(value).expand(2)

    kernel = pair(named["weight"].shape[2:] if "weight" in named else named["kernel_size"])
    stride, padding = pair(named["stride"] or named["kernel_size"]), pair(named["padding"])
    reach = (kernel - 1) * pair(named.get("dilation", 1)) + 1
    whole_size = pair(clean().shape[2:])
    size = torch.minimum((pair(window.values.shape[2:]) + reach - 2) // stride + 1, whole_size)
    device = window.corners.device
    first_reached = (window.corners + (padding - reach).to(device)) // stride.to(device) + 1
    corners = torch.minimum(first_reached.clamp(min=0), (whole_size - size).to(device))
    outside = -torch.inf if operation is aten.max_pool2d_with_indices.default else 0
    needed = window.cut(
        corners * stride.to(device) - padding.to(device), ((size - 1) * stride + reach).tolist(), outside
    )
    others = {key: value for key, value in named.items() if key != "input"} | {"padding": [0, 0]}
    return Window(clean(), _first(operation(needed, **others)), corners)


def _pointwise(operation: Any, args: Any, kwargs: Any, clean: Callable[[], Tensor], per_channel: bool) -> Window | None:
    """An operation that treats each pixel alone, on the smallest box that holds all its windows."""
    leaves = tree_leaves((args, kwargs))
    windows = [leaf for leaf in leaves if isinstance(leaf, Window)]
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    map_size = windows[0].clean.shape[2:]
    if any(window.clean.shape[2:] != map_size for window in windows):
        return None
    if any(tensor.ndim > 4 or (tensor.ndim == 4 and len(tensor) > 1) for tensor in tensors):
        return None  # another branch has already left the windows
    corners, size = windows[0].corners, windows[0].values.shape[2:]
    if len(windows) > 1:
        corners = torch.stack([window.corners for window in windows]).amin(0)
        ends = torch.stack([w.corners + corners.new_tensor(w.values.shape[2:]) for w in windows]).amax(0)
        size = (ends - corners).amax(0).tolist()
        corners = torch.minimum(corners, corners.new_tensor(map_size) - corners.new_tensor(size))

    def cut(value: Window | Tensor) -> Tensor:
        if isinstance(value, Window):
            return value.cut(corners, size)
        if per_channel or value.shape[-2:].numel() == 1:
            return value
        constant = value.expand(1, value.shape[-3] if value.ndim > 2 else 1, *map_size)  # such as a mean image
        return Window(constant, constant.new_empty(len(corners), constant.shape[1], 0, 0), corners).cut(corners, size)

    cut_args, cut_kwargs = tree_map_only((Window, Tensor), cut, (args, kwargs))
    return Window(clean(), _first(operation(*cut_args, **cut_kwargs)), corners)
