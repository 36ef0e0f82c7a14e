"""Changes that a few numbers describe. Each is a plain function of images and parameters, apart from any search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import floor, radians
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.road.signs import regions_or_whole, sign_coordinates

_EDGE = 1 / 8  # the width of a shadow's soft edge, where the sign's side is 2
_RGB_TO_XYZ = torch.tensor(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_RGB_TO_XYZ /= _RGB_TO_XYZ.sum(1, keepdim=True)  # so that white is 1, 1, 1


class Effect(ABC):
    """Its fields are its limits, which it reaches where a parameter is -1 or 1."""

    parameter_count: ClassVar[int]

    @abstractmethod
    def __call__(
        self, images: Tensor, parameters: Tensor, regions: Tensor | None = None, surroundings: Tensor | None = None
    ) -> Tensor:
        """N changed images, from N×3×H×W floats in 0..1 (or a single image) and N rows of parameters.

        `regions`, N×H×W booleans, are the signs. `surroundings` are the images with an even margin around them.
        """

    def random(self, count: int, device: torch.device | str = "cpu") -> Tensor:
        """Parameters from torch's generator, spread evenly within the limits."""
        return 2 * torch.rand(count, self.parameter_count, device=device) - 1

    def grid(self, size: tuple[int, int]) -> Tensor:
        """Parameters that a search must not miss, for images of this height and width."""
        return torch.empty(0, self.parameter_count)


@dataclass(frozen=True)
class Shadow(Effect):
    """A triangle of shade on the sign (Zhong et al., 2022). The parameters are its three corners."""

    darkening: float = 0.57  # the share of CIELAB lightness that it takes
    parameter_count = 6

    def __call__(
        self, images: Tensor, parameters: Tensor, regions: Tensor | None = None, surroundings: Tensor | None = None
    ) -> Tensor:
        cover = _triangle(parameters, regions_or_whole(images, regions))
        return images.lerp(_with_lightness(images, 1 - self.darkening).minimum(images), cover)


@dataclass(frozen=True)
class LightSpot(Effect):
    """A triangle of coloured light on the sign, or a beam if it is thin. Its corners, then its red, green and blue."""

    opacity: float = 0.5
    parameter_count = 9

    def __call__(
        self, images: Tensor, parameters: Tensor, regions: Tensor | None = None, surroundings: Tensor | None = None
    ) -> Tensor:
        cover = _triangle(parameters[:, :6], regions_or_whole(images, regions))
        colour = (parameters[:, 6:, None, None] + 1) / 2
        return images + self.opacity * colour * cover * (1 - images)  # light only adds, and never saturates


@dataclass(frozen=True)
class ColourCast(Effect):
    """Coloured daylight or a wrong white balance, which tints the whole image. A gain for each channel."""

    strength: float = 0.3
    parameter_count = 3

    def __call__(
        self, images: Tensor, parameters: Tensor, regions: Tensor | None = None, surroundings: Tensor | None = None
    ) -> Tensor:
        return (images * (1 + self.strength * parameters[:, :, None, None])).clamp(0, 1)

    def grid(self, size: tuple[int, int]) -> Tensor:
        return torch.cartesian_prod(*[torch.tensor([-1.0, 1.0, 0.0])] * 3)


@dataclass(frozen=True)
class Geometry(Effect):
    """Another crop of the same photo. The crop moves down and right, turns, and magnifies.

    Where it leaves the surroundings, or the image if there are none, the last pixel is repeated.
    """

    shift: float = 3 / 32  # of the side
    turn: float = 15  # degrees
    scale: float = 0.15
    parameter_count = 4

    def __call__(
        self, images: Tensor, parameters: Tensor, regions: Tensor | None = None, surroundings: Tensor | None = None
    ) -> Tensor:
        photos, (height, width) = images if surroundings is None else surroundings, images.shape[2:]
        down, right, turn, scale = parameters.T
        angle, zoom = radians(self.turn) * turn, 1 + self.scale * scale
        cos, sin = angle.cos() / zoom, angle.sin() / zoom
        # From the crop's -1..1 to pixels, so that a turn keeps right angles, and on to the photo's -1..1.
        to_right = torch.stack([cos * width, -sin * height, 2 * self.shift * right * width], 1) / photos.shape[3]
        to_down = torch.stack([sin * width, cos * height, 2 * self.shift * down * height], 1) / photos.shape[2]
        shape = [len(parameters), 3, height, width]
        grid = functional.affine_grid(torch.stack([to_right, to_down], 1), shape, align_corners=False)
        photos = photos.expand(len(parameters), -1, -1, -1)
        return functional.grid_sample(photos, grid, padding_mode="border", align_corners=False)

    def grid(self, size: tuple[int, int]) -> Tensor:
        """The extremes of all four together, then every shift by whole pixels."""
        steps = []
        for side in size:
            reach = floor(self.shift * side + 1e-6)
            steps.append((torch.arange(-reach, reach + 1) / max(self.shift * side, 1)).clamp(-1, 1))
        extremes = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0, 0.0])] * 4)
        return torch.cat([extremes, functional.pad(torch.cartesian_prod(*steps), (0, 2))])


def _triangle(parameters: Tensor, regions: Tensor) -> Tensor:
    """How much of each pixel it covers, N×1×H×W. Its corners lie up to half a side outside the sign."""
    down, right = (axis[:, None] for axis in sign_coordinates(regions))
    corners = 2 * parameters.reshape(-1, 3, 2)
    sides = corners.roll(-1, 1) - corners
    normals = functional.normalize(torch.stack([-sides[..., 1], sides[..., 0]], 2), dim=2)
    inwards = normals * (normals[:, :1] * sides[:, 1:2]).sum(2, keepdim=True).sign()
    offsets = (inwards * corners).sum(2)[..., None, None]
    depths = (inwards[..., 0, None, None] * down - offsets) + inwards[..., 1, None, None] * right  # inside each side
    cover = (1 - (0.5 - depths / _EDGE).clamp(0, 1).sum(1, keepdim=True)).clamp(min=0)  # less what each side cuts off
    has_area = inwards.flatten(1).any(1)[:, None, None, None]
    return cover.where(regions[:, None] & has_area, 0)


def _with_lightness(images: Tensor, factor: float) -> Tensor:
    """sRGB images with CIELAB's L multiplied, and its a and b as they were."""
    to_xyz, knee = _RGB_TO_XYZ.to(images), 6 / 29
    linear = torch.where(images > 0.04045, ((images + 0.055) / 1.055) ** 2.4, images / 12.92)
    xyz = torch.einsum("ij,njhw->nihw", to_xyz, linear)
    roots = torch.where(xyz > knee**3, xyz.clamp(min=knee**3) ** (1 / 3), xyz / (3 * knee**2) + 4 / 29)
    roots = roots + (factor - 1) * (roots[:, 1:2] - 4 / 29)  # a and b are differences of the three, and stay
    xyz = torch.where(roots > knee, roots**3, 3 * knee**2 * (roots - 4 / 29))
    linear = torch.einsum("ij,njhw->nihw", _RGB_TO_XYZ.inverse().to(images), xyz).clamp(0, 1)
    return torch.where(linear > 0.0031308, 1.055 * linear.clamp(min=0.0031308) ** (1 / 2.4) - 0.055, 12.92 * linear)
