"""What a layout of a detector's outputs must provide. Each module in `layouts/` has one."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from robustsign.attacks.detectors.boxes import Candidates
from robustsign.attacks.detectors.detector import Padding, Size
from robustsign.core.errors import ModelError
from robustsign.core.text import listing
from robustsign.models.formats.metadata import export_arguments
from robustsign.models.formats.outputs import named_outputs
from robustsign.models.formats.supplied import Supplied

LETTERBOX: Mapping[str, Any] = {"fit": "letterbox", "resize": "linear"}


@dataclass(frozen=True, eq=False)
class ProbedDetector:
    """All that a layout may go by: a model, what is stated about it, and its outputs for one probe image."""

    supplied: Supplied
    size: Size  # of its input
    run_on_probe: Callable[[], Any]  # which remembers its result
    stated: Mapping[str, Any] = field(default_factory=dict)  # the settings that a flag or its file gives
    class_names: Sequence[str] | None = None  # from --classes, or from its file
    classes_in_data: int | None = None

    @property
    def result(self) -> Any:
        return self.run_on_probe()

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: output for name, output in named_outputs(self.result) if isinstance(output, Tensor)}

    @property
    def shapes(self) -> str:
        """Return the shapes of the outputs, for a message."""
        return ", ".join("×".join(map(str, output.shape)) for output in self.tensors.values())

    @property
    def only_table(self) -> str | None:
        """Return the name of the output with three dimensions, if all that the network finds is in that one."""
        # A module may nest what its loss needs behind its table, and YOLOv5's exports may give their raw grids too.
        # Any other output, such as masks, would go unread.
        outputs = {name: output for name, output in self.tensors.items() if output.ndim != 5}
        outer = [name for name in outputs if "." not in name] or list(outputs)
        return outer[0] if len(outer) == 1 and outputs[outer[0]].ndim == 3 else None

    @property
    def is_size_open(self) -> bool:
        """Whether neither a flag nor the model says what size of frame it takes."""
        return self.supplied.has_free_size and "image_size" not in self.stated

    @property
    def yolo_padding(self) -> Padding:
        """Ultralytics pads a frame for a network of free size only as far as its coarsest grid needs."""
        metadata = self.supplied.metadata
        is_dynamic = self.supplied.has_free_size and export_arguments(metadata).get("dynamic")
        stride = metadata.get("stride")
        return Padding(multiple=stride) if is_dynamic and isinstance(stride, int) and stride > 0 else Padding()

    def class_count(self) -> int:
        """Return the number of classes, for a layout whose outputs do not show it."""
        classes = len(self.class_names) if self.class_names else self.classes_in_data
        if not classes:
            raise ModelError(f"{self.supplied.name} does not say how many classes it has. List them with --classes.")
        return classes


@dataclass(frozen=True)
class DetectorLayout(ABC):
    """How one family of detectors arranges its boxes and scores. An instance reads one network.

    A layout sets `name`, and writes `read` and `__call__`. The rest has defaults.
    """

    name: ClassVar[str]  # for --detector-layout
    position: ClassVar[int] = 100  # in lists of the layouts. The first to object to a model gives the error
    needs_nms: ClassVar[bool] = True
    runs_on_windows: ClassVar[bool] = False  # whether a box depends on little but its part of the frame

    outputs: tuple[str, ...]  # the names of those that it reads
    classes: int
    takes_any_size: bool = field(default=False, kw_only=True)  # whether the network scales and pads frames itself
    padding: Padding = field(default=Padding(), kw_only=True)  # of a letterbox
    threshold: float = field(default=0, kw_only=True)  # under which the network is known to drop boxes

    @classmethod
    @abstractmethod
    def read(cls, probed: ProbedDetector) -> Self | None:
        """Return this layout as the network has it, or None if its outputs have other shapes.

        Raise a ModelError if the shapes fit but something leaves a doubt. It is shown if no other layout fits.
        """

    @abstractmethod
    def __call__(self, result: Any, size: Size) -> list[Candidates]:
        """Return each frame's boxes from all the network's outputs, in the pixels of its input of this size."""

    @classmethod
    def knows(cls, network: Any) -> bool:
        """Return whether the network's type alone shows that it is a detector with this layout."""
        return False

    @classmethod
    def is_declared(cls, probed: ProbedDetector) -> bool:
        """Return whether the model says that it has this layout. No other is tried then."""
        return cls.knows(probed.supplied.network)

    def is_likely(self, probed: ProbedDetector) -> bool:
        """Return whether the outputs, which can be read this way, also look like this family's. A guess needs that."""
        return True

    def usual_settings(self, probed: ProbedDetector) -> Mapping[str, Any]:
        """Return the family's preprocessing, under the names of the flags. Flags and the file win over it."""
        return LETTERBOX

    def class_names(self, stated: Sequence[str] | None) -> Sequence[str] | None:
        """Return a name for each of its `classes`, given those that the user or the file states."""
        return stated

    def for_window(self, network: Any, side: int) -> Any:
        """Return a module that takes a square of this side without scaling it. Raise if there is none."""
        return network

    def own_scaling(self, network: Any) -> tuple[int, int] | None:
        """Return the shorter side that the network itself scales a frame to, and the most for the longer."""
        return None

    def for_gradients(self, network: nn.Module) -> nn.Module:
        """Return the torch module that attacks should follow in place of this one."""
        return network


def known_layouts() -> list[type[DetectorLayout]]:
    layouts = import_module(f"{__package__}.layouts")
    names = [module.name for module in pkgutil.iter_modules(layouts.__path__) if not module.name.startswith("_")]
    found = [import_module(f"{layouts.__name__}.{name}").LAYOUT for name in names]
    return sorted(found, key=lambda layout: layout.position)


def layout_error(problem: str) -> ModelError:
    """Return an error that states the problem, and then lists the layouts that are read."""
    return ModelError(
        f"{problem} The layouts that are read are {listing([layout.name for layout in known_layouts()])}. "
        "For another, pass --model file.py:function with a module that gives one of these."
    )
