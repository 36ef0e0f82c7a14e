"""Applies a corruption by name, with our own code or with the imagecorruptions library."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.corruptions import blur, digital, noise, weather
from robustsign.attacks.corruptions.tables import TABLES
from robustsign.attacks.pixels import round_to_8_bits, to_bytes, to_floats
from robustsign.attacks.randomness import Generators, generators

CORRUPTIONS: dict[str, Callable[..., Tensor]] = {
    "gaussian_noise": noise.gaussian_noise,
    "shot_noise": noise.shot_noise,
    "impulse_noise": noise.impulse_noise,
    "defocus_blur": blur.defocus_blur,
    "glass_blur": blur.glass_blur,
    "motion_blur": blur.motion_blur,
    "zoom_blur": blur.zoom_blur,
    "snow": weather.snow,
    "frost": weather.frost,
    "fog": weather.fog,
    "brightness": digital.brightness,
    "contrast": digital.contrast,
    "elastic_transform": digital.elastic_transform,
    "pixelate": digital.pixelate,
    "jpeg_compression": digital.jpeg_compression,
}
_DETERMINISTIC = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}


@torch.no_grad()
def corrupt(
    images: Tensor,
    name: str,
    severity: int,
    *,
    image_ids: Sequence[int],
    table: str = "cifar",
    seed: int = 0,
    engine: str = "torch",
) -> Tensor:
    """Corrupt N×3×H×W images in 0..1, and round them to 8 bits."""
    # Seeding a generator per image would be a good part of the time of those that draw nothing.
    rngs = generators(seed, f"{name} {severity}", () if name in _DETERMINISTIC and engine == "torch" else image_ids)
    if engine == "reference":
        return _with_reference_library(images, rngs, name, severity)
    return round_to_8_bits(CORRUPTIONS[name](images.contiguous(), rngs, *TABLES[table][name][severity - 1]))


def _with_reference_library(images: Tensor, rngs: Generators, name: str, severity: int) -> Tensor:
    import imagecorruptions  # only here, because it loads OpenCV

    corrupted = []
    for image, rng in zip(to_bytes(images), rngs, strict=True):
        seed = int(rng.integers(2**31))
        np.random.seed(seed)
        own_seed = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
        corrupted.append(imagecorruptions.corrupt(image, severity, name, **own_seed))
    return to_floats(np.stack(corrupted), images.device)
