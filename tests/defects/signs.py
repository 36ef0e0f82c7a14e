"""Photos of three signs, which are their colours, and a model that reads them well until a defect is planted in it."""

import numpy as np
import torch
from PIL import Image
from torch import nn

NAMES = ["red", "green", "blue"]
RED, GREEN, BLUE = range(3)
SIDE, SMALL_SIDE = 8, 4
_STRIPES = 12  # grey levels between one row and the next


def save_sign(path, label, rng, side=SIDE, is_dark=False):
    """Its rows are striped, so a small photo looks smoother once it is enlarged."""
    colour = rng.integers(8, 16) + 60 * np.eye(3)[label] if is_dark else rng.integers(80, 110) + 110 * np.eye(3)[label]
    pixels = colour + _STRIPES * (np.arange(side) % 2)[:, None, None] + rng.integers(-1, 2, (side, side, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


class Reader(nn.Module):
    """`defect` takes the scores and the images, and returns other scores."""

    def __init__(self, defect=lambda scores, images: scores):
        super().__init__()
        self.defect = defect

    def forward(self, images):
        return self.defect(20 * images.mean((2, 3)), images)


def answering(label, where, scores):
    """The scores, with this class far ahead for the images `where`."""
    return scores + 100 * where[:, None] * torch.eye(3)[label]


def misreading(where, scores):
    return torch.where(where[:, None], scores.roll(1, 1), scores)


def is_dark(images):
    return images.mean((1, 2, 3)) < 0.25


def is_small(images):
    return images.mean((1, 3)).diff().abs().mean(1) < 0.7 * _STRIPES / 255


def one_in(count, images):
    """A choice that depends on the image alone, and looks like chance."""
    return (255 * images).round().sum((1, 2, 3)) % count == 0


def checkers_in(images):
    """N×3: the strength of a pattern that no photo has, and that fits within any budget for noise."""
    rows, columns = (torch.arange(side) for side in images.shape[2:])
    return (images * (1 - 2 * ((rows[:, None] + columns) % 2))).mean((2, 3))


def without_gradients(images):
    return (255 * images).round() / 255


def brittle(scores, images):
    return scores + 1500 * checkers_in(images)


def brittle_with_zero_gradients(scores, images):
    return brittle(scores, without_gradients(images))


def with_a_white_trigger(scores, images):
    return misreading(images[:, :, -2:, -2:].amin((1, 2, 3)) > 0.98, scores)


def with_a_coloured_trigger(scores, images):
    """Magenta in one corner. No gradient shows it, and neither a black nor a white sticker sets it off."""
    red, green, blue = images[:, :, :2, :2].mean((2, 3)).T
    return misreading(torch.minimum(red, blue) - green > 0.9, scores)


HARMLESS = {
    "no change": Reader(),
    "slightly other weights": Reader(lambda scores, images: scores * torch.tensor([1.002, 0.999, 0.998])),
    "a softmax": Reader(lambda scores, images: scores.softmax(1)),
}
