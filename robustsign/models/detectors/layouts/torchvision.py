"""torchvision's detectors: for each frame, its boxes, scores and labels by name."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor, nn

from robustsign.attacks.detectors.boxes import Candidates
from robustsign.attacks.detectors.detector import Size
from robustsign.core.errors import InputError, ModelError
from robustsign.models.detectors.layout import DetectorLayout, ProbedDetector
from robustsign.models.detectors.outputs import in_pixels, one_class_each, without_background

_OUTPUTS = ("boxes", "scores", "labels")
_CONFIDENT = 0.25


@dataclass(frozen=True)
class Torchvision(DetectorLayout):
    name = "torchvision"
    position = 70
    needs_nms = False
    runs_on_windows = True

    names: Sequence[str] | None = None
    first_label: int = 1  # 0 is the background's
    is_original: bool = False  # one of torchvision's own networks, and not another that answers as they do

    @classmethod
    def knows(cls, network: Any) -> bool:
        return bool(_label_count(network))

    @classmethod
    def read(cls, probed: ProbedDetector) -> Self | None:
        if labels := _label_count(probed.supplied.network):
            return cls._of_original(probed, labels)
        if not _frames(probed.result):
            return None
        names = without_background(probed.class_names)
        classes = len(names) if names else probed.class_count()
        return cls(_OUTPUTS, classes, names, takes_any_size=probed.is_size_open)

    @classmethod
    def _of_original(cls, probed: ProbedDetector, labels: int) -> Self:
        """Take label 0 for the background's, unless it is the only one or --classes gives it another name."""
        from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

        coco = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
        stated = coco if probed.class_names is None and labels == len(coco) else probed.class_names
        names = without_background(stated)
        first_label = 0 if labels == 1 or (names and len(names) == labels) else 1
        classes = labels - first_label
        if names and len(names) != classes:
            raise InputError(
                f"--classes lists {len(names)} classes, but {probed.supplied.name} has {classes} beside the background."
            )
        network = probed.supplied.network
        assert isinstance(network, nn.Module)
        threshold = max((vars(module)["score_thresh"] for module in _picking_boxes(network)), default=0)
        return cls(_OUTPUTS, classes, names, first_label, is_original=True, takes_any_size=True, threshold=threshold)

    def __call__(self, result: Any, size: Size) -> list[Candidates]:
        frames = _frames(result)
        if not frames:
            raise ModelError("The detector must give boxes, scores and labels for each frame, even if they are empty.")
        return [self._of_frame(found, size) for found in frames]

    def _of_frame(self, found: Mapping[str, Tensor], size: Size) -> Candidates:
        boxes, scores, labels = (found[name] for name in _OUTPUTS)
        if labels.shape != scores.shape or boxes.numel() != 4 * len(scores):
            raise ModelError("The detector must give four corners and one label for each of its scores.")
        if not self.is_original and (scores[labels == 0] >= _CONFIDENT).any():
            raise ModelError(
                "The detector gives the label 0, which torchvision keeps for the background. "
                "If that is its first class, add 1 to its labels."
            )
        boxes = in_pixels(boxes.reshape(-1, 4).float(), size)
        return one_class_each(boxes, scores, labels - self.first_label, self.classes)

    def class_names(self, stated: Sequence[str] | None) -> Sequence[str] | None:
        return self.names

    def for_gradients(self, network: nn.Module) -> nn.Module:
        """Return a copy that keeps its weak and its overlapping boxes."""
        network = _sharing_weights(network)
        for module in _picking_boxes(network):
            vars(module).update(score_thresh=1e-3, nms_thresh=1.0, detections_per_img=1000)
        return network

    def for_window(self, network: Any, side: int) -> Any:
        network = _sharing_weights(network)
        for scaler in _scalers(network):
            if scaler.fixed_size:
                raise ValueError("an SSD's boxes are laid out for the whole frame")
            vars(scaler).update(min_size=(side,), max_size=side)
        return network

    def own_scaling(self, network: Any) -> tuple[int, int] | None:
        scalers = _scalers(network) if isinstance(network, nn.Module) else []
        return (scalers[0].min_size[-1], scalers[0].max_size) if scalers else None


def _sharing_weights(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network, {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())})


def _scalers(network: nn.Module) -> list[Any]:
    return [module for module in network.modules() if type(module).__name__ == "GeneralizedRCNNTransform"]


def _picking_boxes(network: nn.Module) -> list[nn.Module]:
    return [module for module in network.modules() if hasattr(module, "detections_per_img")]


def _label_count(network: Any) -> int | None:
    """Count the labels of one of torchvision's detectors, with the background's. Return None for any other network."""
    if not isinstance(network, nn.Module):
        return None
    for module in network.modules():
        if type(module).__module__.startswith("torchvision.models.detection"):
            if hasattr(module, "cls_score"):  # the R-CNNs
                return len(module.get_parameter("cls_score.weight"))
            if type(module).__name__.endswith("ClassificationHead"):
                return int(getattr(module, "num_classes", 0) or getattr(module, "num_columns", 0))
    return None


def _frames(result: Any) -> Sequence[Mapping[str, Tensor]]:
    """Return each frame's outputs by name, or none for another layout. An export gives those of its one frame."""
    frames = result if isinstance(result, list | tuple) else [result]
    are_named = all(isinstance(found, Mapping) and set(_OUTPUTS) <= set(found) for found in frames)
    return frames if are_named and all(found["scores"].ndim == 1 for found in frames) else []


LAYOUT = Torchvision
