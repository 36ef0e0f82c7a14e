"""An Albumentations transform as a threat: robustsign attack --threat examples/sun_flare.py:sun_flare"""

import os

import numpy as np

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or it looks for updates online when it is imported
import albumentations


def sun_flare(images):
    """The low sun shines into the lens."""
    flare = albumentations.RandomSunFlare(src_radius=images.shape[-1] // 2, p=1)
    # Albumentations keeps its own generator. robustsign seeds NumPy's for each image, so that runs repeat.
    flare.set_random_seed(np.random.randint(2**31))
    flared = [flare(image=image)["image"] for image in images.permute(0, 2, 3, 1).contiguous().numpy()]
    return np.stack(flared).transpose(0, 3, 1, 2)
