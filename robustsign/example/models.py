"""A briefly trained classifier, and a detector that goes by colour alone."""

from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from robustsign.classifiers.cnn import plain_cnn
from robustsign.config.training import BaselineSettings
from robustsign.core.devices import seed_torch
from robustsign.data.loading import open_dataset
from robustsign.data.samples.training_set import TrainingSet
from robustsign.example.photos import CLASSES, FRAME_SIZE
from robustsign.models.graphs import as_graph
from robustsign.training.baselines.objectives import Plain
from robustsign.training.loop import train

_STRIDE = 4
_BOX_SIDES = (20, 28)
DETECTOR_SIDE = max(FRAME_SIZE)


def trained_classifier(photos: Path) -> nn.Module:
    settings = BaselineSettings(steps=150, learning_rate=5e-3, normalise=False)
    seed_torch(0, "example")
    network = plain_cnn(len(CLASSES), settings.width)
    train(
        "the example", Plain(network, TrainingSet(open_dataset(photos), 32, torch.device("cpu")), settings), settings, 0
    )
    return network


class SwappedColours(nn.Module):
    """A mistake that exports really have: red and blue in each other's place."""

    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1)


class ColourDetector(nn.Module):
    """Takes a red patch for a stop sign and a yellow one for road works. Its output is laid out as YOLOv8's."""

    boxes: Tensor
    colours: Tensor

    def __init__(self) -> None:
        super().__init__()
        places = _STRIDE * (torch.arange(DETECTOR_SIDE // _STRIDE) + 0.5)
        y, x = torch.cartesian_prod(places, places).T
        self.register_buffer(
            "boxes", torch.cat([torch.stack([x, y, 0 * x + side, 0 * x + side]) for side in _BOX_SIDES], 1)
        )
        self.register_buffer("colours", torch.tensor([[1.0, -1.3, 0.3], [0, 1.3, -1.3]])[..., None, None])

    def forward(self, frames: Tensor) -> Tensor:
        tints = functional.conv2d(frames, self.colours)
        # A large box must gain by its size, or it would never beat a small one within it.
        means = [functional.avg_pool2d(tints, side, _STRIDE, (side - _STRIDE) // 2) * side / 20 for side in _BOX_SIDES]
        best_nearby = functional.max_pool2d(torch.cat(means, 1).amax(1, keepdim=True), 11, 1, 5)
        leads = [30 * (mean - 0.2) - 2000 * (best_nearby - mean) for mean in means]
        scores = torch.cat([lead.flatten(2) for lead in leads], 2).sigmoid()
        return torch.cat([self.boxes + 0 * scores[:, :1], scores], 1)


def write_onnx(network: nn.Module, side: int, names: Sequence[str], path: Path) -> None:
    graph = onnx.load_from_string(as_graph(network.eval(), torch.rand(2, 3, side, side), path.name))
    onnx.helper.set_model_props(graph, {"names": repr(dict(enumerate(names)))})
    onnx.save(graph, path)
