"""A CUDA device for machines without one. Values stay on the CPU, and a mark on their storage says "on the GPU".

It refuses what CUDA refuses to mix, and counts the calls at which the CPU would wait for the GPU. It knows nothing of
a real card's speed, memory or rounding, and does not reach into other processes or torch.compile.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

NAME = "a pretend GPU"
SYNC_WARNING = "called a synchronizing CUDA operation"
_CUDA, _TORCH = torch.device("cuda", 0), str(Path(torch.__file__).parent)
_PLACES = {"device": _CUDA, "is_cuda": True, "is_cpu": False}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # whose indices may lie on the CPU
_PRODUCTS = {"mm", "bmm", "addmm", "mv", "dot", "convolution"}  # which CUDA has for floats only
# The CPU needs the result of these, or its size.
_WAITING = set(
    """_local_scalar_dense item is_nonzero equal allclose nonzero masked_select _unique2 unique_dim unique_consecutive
    bincount repeat_interleave _linalg_check_errors""".split()  # noqa: SIM905
)
# CUDA adds up their floats in no fixed order: see torch.use_deterministic_algorithms.
_UNREPEATABLE = set(
    """index_add scatter_add _adaptive_avg_pool2d_backward grid_sampler_2d_backward upsample_bilinear2d_backward
    upsample_bicubic2d_backward _upsample_bilinear2d_aa_backward reflection_pad2d_backward
    replication_pad2d_backward""".split()  # noqa: SIM905
)


@dataclass
class PretendCuda:
    """What happened on the device. The keys of both counters are FILE:LINE of the call."""

    syncs: Counter[str] = field(default_factory=Counter)  # reads of a value, and copies in either direction
    unrepeatable: Counter[str] = field(default_factory=Counter)
    warns: bool = False  # of each sync, as after torch.cuda.set_sync_debug_mode("warn")
    call: str = ""  # the torch function under way, if it works on the device

    def note_sync(self) -> None:
        self.syncs[_caller()] += 1
        if self.warns:
            warnings.warn(SYNC_WARNING, stacklevel=1)


@contextmanager
def pretend_cuda() -> Iterator[PretendCuda]:
    """Within the block, this thread has a device "cuda"."""
    device, grouped, export = PretendCuda(), torch._C._group_tensors_by_device_and_dtype, torch.onnx.export

    def regrouped(*arguments: Any) -> dict[Any, Any]:  # optimisers move their scalars to each group's device
        groups: Any = grouped(*arguments).items()
        return {(_CUDA if _is_marked(group[0][0][0]) else place, dtype): group for (place, dtype), group in groups}

    def export_unwatched(*arguments: Any, **options: Any) -> Any:  # its tracer cannot see through a dispatch mode
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            return export(*arguments, **options)

    stand_ins: dict[str, Callable[..., Any]] = {
        "torch._C._group_tensors_by_device_and_dtype": regrouped,
        "torch.onnx.export": export_unwatched,
        "torch.cuda.is_available": lambda: True,
        "torch.cuda.is_current_stream_capturing": lambda: False,
        "torch.accelerator.current_accelerator": lambda *_, **__: None,  # which would start the driver
        "torch.cuda.is_bf16_supported": lambda *_: True,
        "torch.cuda.get_device_name": lambda *_: NAME,
        "torch.cuda.synchronize": lambda *_: device.note_sync(),
        "torch.cuda.set_sync_debug_mode": lambda mode: setattr(device, "warns", mode == "warn"),
        "torch.cuda.reset_peak_memory_stats": lambda *_: None,
        "torch.cuda.max_memory_allocated": lambda *_: 0,
        "torch.cuda.get_rng_state": lambda *_: torch.get_rng_state(),
        "torch.cuda.set_rng_state": lambda state, *_: torch.set_rng_state(state),
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(_Calls(device))
        stack.enter_context(_Kernels(device))
        yield device


def some_cuda() -> AbstractContextManager[PretendCuda | None]:
    """The machine's GPU if it has one, and else a pretend one."""
    return nullcontext() if torch.cuda.is_available() else pretend_cuda()


class _Calls(TorchFunctionMode):
    """Answers where a tensor is, and carries out each call that names a device."""

    def __init__(self, device: PretendCuda) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            return _PLACES[attribute] if attribute in _PLACES and _is_marked(args[0]) else func(*args)
        if name in ("to", "cuda", "cpu", "type_as") and isinstance(args[0], Tensor):
            return self._convert(name, args[0], args[1:], kwargs)
        if name == "pin_memory":
            return args[0]
        named = kwargs.get("device") if name != "_parse_to" else None
        on_device = any(map(_is_marked, _tensors([*args, *kwargs.values()]))) if named is None else _is_cuda(named)
        if named is not None and on_device:
            kwargs["device"] = "cpu"
        if on_device:
            self._check(name, kwargs)
        outer, self.device.call = self.device.call, name if on_device else ""
        try:
            result = func(*args, **kwargs)
        finally:
            self.device.call = outer
        if name in _FROM_DATA:
            return self._moved(result, on_device)
        return _marked(result, on_device) if named is not None or name == "__deepcopy__" else result

    def _check(self, name: str, kwargs: dict[str, Any]) -> None:
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if name in ("tolist", "numpy"):
            self.device.note_sync()

    def _convert(self, name: str, tensor: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        if name in ("cuda", "cpu"):
            return self._moved(tensor, name == "cuda", kwargs.get("non_blocking", False))
        like = kwargs.pop("device", None)
        if args and not isinstance(args[0], torch.dtype):
            like, *args = args
        if isinstance(like, Tensor):
            converted, on_device = tensor.to(like.dtype, *args, **kwargs), _is_marked(like)
        else:
            on_device = _is_marked(tensor) if like is None else _is_cuda(like)
            converted = tensor.to("cpu" if on_device or like is None else like, *args, **kwargs)
        return self._moved(converted, on_device, kwargs.get("non_blocking", False) or any(a is True for a in args))

    def _moved(self, tensor: Tensor, on_device: bool, non_blocking: bool = False) -> Tensor:
        if _is_marked(tensor) == on_device:
            return tensor
        if tensor.numel() and not (non_blocking and on_device):
            self.device.note_sync()
        moved = _marked(tensor.clone(), on_device)
        if moved.requires_grad:
            moved.register_hook(lambda gradient: self._moved(gradient, not on_device))
        return moved


class _Kernels(TorchDispatchMode):
    """Sees every operator, those of the backward pass too: checks its inputs, and marks its results."""

    def __init__(self, device: PretendCuda) -> None:
        super().__init__()
        self.device = device

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            name, kwargs = func.overloadpacket.__name__, kwargs or {}
            inputs = _tensors([*args, *kwargs.values()])
            if not (any(map(_is_marked, inputs)) if inputs else self.device.call):
                return func(*args, **kwargs)
            if self._waits(name, args, inputs):
                self.device.note_sync()
            if name == "copy_":
                return func(*args, **kwargs)
            self._check(name, args, inputs)
            return _marked(func(*args, **kwargs), True)

    def _waits(self, name: str, args: Sequence[Any], inputs: list[Tensor]) -> bool:
        if name == "copy_":
            return not all(map(_is_marked, inputs)) and not (args[2:] and args[2])
        if name in _INDEXING:
            masks = [index for index in _tensors(args[1]) if index.dtype == torch.bool]
            is_masked_fill = name != "index" and len(args[1]) == len(masks) == 1 and not _is_marked(args[2])
            return not is_masked_fill and (bool(masks) or not all(map(_is_marked, inputs)))
        return name in _WAITING and self.device.call != "one_hot"  # which checks its classes on the CPU alone

    def _check(self, name: str, args: Sequence[Any], inputs: list[Tensor]) -> None:
        placed = [args[0], *_tensors(args[2:3])] if name in _INDEXING else inputs
        written = args[:1] if name.endswith("_") and not name.endswith("__") else []
        # A single number may stay on the CPU.
        if not all(map(_is_marked, [tensor for tensor in placed if tensor.ndim] + _tensors(written))):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device, but found cuda:0 and cpu")
        if name in _PRODUCTS and not inputs[0].is_floating_point():
            raise NotImplementedError(f'"{name}_cuda" not implemented for {inputs[0].dtype}')
        has_one_term = name.startswith("scatter_add") and args[2].shape[args[1]] == 1
        if name.removesuffix("_") in _UNREPEATABLE and inputs[0].is_floating_point() and not has_one_term:
            self.device.unrepeatable[f"{_caller()} {name}"] += 1


def _is_cuda(device: Any) -> bool:
    return isinstance(device, int) or str(device).startswith("cuda")


def _storage(tensor: Tensor) -> Any:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # as under vmap
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return torch._C.TensorBase.untyped_storage(tensor)


def _is_marked(tensor: Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return getattr(_storage(tensor), "is_on_pretend_cuda", False)


def _marked(result: Any, on_device: bool) -> Any:
    for tensor in _tensors([result]):
        _storage(tensor).is_on_pretend_cuda = on_device
    return result


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _caller() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((_TORCH, __file__)):
        frame = frame.f_back
    return f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}"
