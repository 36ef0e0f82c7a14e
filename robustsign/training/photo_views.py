"""Other photos of the same signs: in other light, before another background, and framed otherwise."""

import torch
from torch import Tensor
from torch.nn import functional

_MIDDLE = 0.2  # of each side is left out at both ends, where the sign itself is measured
_BEYOND_THE_SIGN = 0.95  # from the centre, where a side is 2


def rephotographed(images: Tensor) -> Tensor:
    return _reframed(in_other_light(images)).clamp(0, 1).contiguous(memory_format=torch.channels_last)


def in_other_light(images: Tensor) -> Tensor:
    """Vary the photos, but leave each sign in its place."""
    return _before_other_background(_exposed_longer(_relit(images))).clamp(0, 1)


def contrast_of(images: Tensor) -> Tensor:
    """Return the deviation of each sign's values, as N×1×1×1."""
    return _middle(images).std((1, 2, 3), keepdim=True)


def _middle(images: Tensor) -> Tensor:
    top, left = (round(_MIDDLE * side) for side in images.shape[2:])
    return images[..., top : images.shape[2] - top, left : images.shape[3] - left]


def _drawn(images: Tensor, *shape: int) -> Tensor:
    """Return values between -1 and 1 for each image."""
    return 2 * torch.rand(len(images), *(shape or (1, 1, 1)), device=images.device) - 1


def _places(images: Tensor) -> tuple[Tensor, Tensor]:
    down, across = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
    return down[:, None], across


def _relit(images: Tensor) -> Tensor:
    """Change the camera's tone curve, white balance and saturation, and let the light fall from one side."""
    toned = images ** (0.35 * _drawn(images)).exp() * (0.08 * _drawn(images, 3, 1, 1)).exp()
    grey = toned.mean(1, keepdim=True)
    down, across = _places(images)
    light = 1 + 0.25 * (_drawn(images) * down + _drawn(images) * across)
    return (grey + (toned - grey) * (0.35 * _drawn(images)).exp()) * light


def _exposed_longer(images: Tensor) -> Tensor:
    """Amplify most dark photos, at most until the sign reaches white."""
    room = 1 / _middle(images).amax((1, 2, 3), keepdim=True).clamp(1e-3, 1)
    return images * room ** ((_drawn(images) + 1) / 2 * (_drawn(images) < 0.2))


def _before_other_background(images: Tensor) -> Tensor:
    """Give half of them another photo's corners, as the frames of one sign can be told by what lies around it."""
    others = images.roll(1, 0).flip(3)
    others = others * images.mean((1, 2, 3), keepdim=True) / others.mean((1, 2, 3), keepdim=True).clamp(min=1e-3)
    outside = (8 * (torch.hypot(*_places(images)) - _BEYOND_THE_SIGN)).clamp(0, 1)
    return images.lerp(others, outside * (_drawn(images) < 0))


def _reframed(images: Tensor) -> Tensor:
    """Turn, slant, zoom and shift each a little. Bicubic sampling keeps the digits of a small sign sharp."""
    transforms = torch.eye(2, 3, device=images.device) + 0.09 * _drawn(images, 2, 3)
    transforms[..., :2] *= 1 + 0.08 * _drawn(images, 1, 1)
    grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)
