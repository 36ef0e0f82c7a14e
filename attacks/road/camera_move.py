"""A camera that turns, zooms and shifts, so that a sign stands elsewhere in its frame."""

from dataclasses import dataclass
from math import radians

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.road.effects import Geometry


@dataclass(frozen=True)
class CameraMove(Geometry):
    """It turns and zooms about one sign, and shifts only so far that the sign stays in view."""

    box: tuple[float, ...] = (0, 0, 1, 1)  # of that sign

    def __call__(
        self, images: Tensor, parameters: Tensor, regions: Tensor | None = None, surroundings: Tensor | None = None
    ) -> Tensor:
        height, width = images.shape[2:]
        linear, offsets = self._motion(parameters, (height, width))
        # From where a pixel ends back to where it began, both from -1 to 1.
        half = parameters.new_tensor([width / 2, height / 2])
        back = torch.linalg.inv(linear)
        start_of_middle = (back @ (half - offsets)[..., None])[..., 0]
        theta = torch.cat([back * half / half[:, None], (start_of_middle / half - 1)[..., None]], 2)
        grid = functional.affine_grid(theta, [len(parameters), 3, height, width], align_corners=False)
        frames = images.expand(len(parameters), -1, -1, -1)
        return functional.grid_sample(frames, grid, padding_mode="border", align_corners=False)

    def grid(self, size: tuple[int, int]) -> Tensor:
        """Return the extremes of all four together. A frame has too many shifts to try each."""
        return torch.cartesian_prod(*[torch.tensor([-1.0, 1.0, 0.0])] * 4)

    def moved(self, boxes: Tensor, parameters: Tensor, size: tuple[int, int]) -> Tensor:
        """Return where each row of parameters leaves the boxes: rows×boxes×4."""
        linear, offsets = self._motion(parameters, size)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 @ linear.mT + offsets[:, None]
        reach = _reach(boxes, linear)
        return torch.cat([centres - reach, centres + reach], 2)

    def _motion(self, parameters: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Return the matrices and the offsets that take a point (x, y) to its new place."""
        down, right, turn, scale = parameters.T
        angle = radians(self.turn) * turn
        cos = (1 + self.scale * scale) * angle.cos()
        sin = (1 + self.scale * scale) * angle.sin()
        linear = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
        box = parameters.new_tensor(self.box)
        sides = parameters.new_tensor(size[::-1])
        centre = (box[:2] + box[2:]) / 2
        reach = _reach(box[None], linear)[:, 0]
        wanted = centre + self.shift * sides * torch.stack([right, down], 1)
        # A sign that is cut by the edge already may stay where it is.
        new_centre = wanted.clamp(reach.minimum(centre), (sides - reach).maximum(centre))
        return linear, new_centre - linear @ centre


def _reach(boxes: Tensor, linear: Tensor) -> Tensor:
    """Return half the sides of the box around each box's ellipse. That of its corners would outgrow a round sign."""
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2
    return (halves.square() @ linear.square().mT).sqrt()
