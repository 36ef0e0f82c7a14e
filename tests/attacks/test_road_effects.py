"""The road's effects against other libraries and plain arithmetic."""

import numpy as np
import pytest
import torch
from matplotlib.path import Path
from scipy import ndimage
from skimage import color

from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.road.effects import ColourCast, Geometry, LightSpot, Shadow
from tests.helpers import random_pixels


@pytest.mark.filterwarnings("ignore:Conversion from CIE-LAB")
@pytest.mark.parametrize(("fading", "chroma"), [(-1, 1), (1, 0.43)])
def test_a_shadow_scales_the_lightness_of_scikit_image(fading, chroma):
    pixels = random_pixels(3, 32)
    shaded = to_bytes(Shadow()(to_floats(pixels), torch.tensor([[-1.0, -1, -1, 1, 1, 0, fading]] * 3)))
    expected = 255 * color.lab2rgb(color.rgb2lab(pixels) * [0.43, chroma, chroma])
    assert np.abs(shaded - np.minimum(expected, pixels))[:, 4:20, 8:24].max() < 1


@pytest.mark.parametrize("seed", range(5))
def test_a_shadow_is_its_triangle_cut_to_the_sign_at_any_size(seed):
    torch.manual_seed(seed)
    parameters, regions = Shadow().random(1), torch.zeros(1, 90, 200, dtype=torch.bool)
    regions[:, 10:80, 50:190] = True
    shaded = Shadow()(torch.ones(1, 3, 90, 200), parameters, regions)[0, 0].numpy()
    corners = parameters[0, :6].view(3, 2).numpy() * [70, 140] + [45, 120]
    inside = Path(corners).contains_points(np.argwhere(np.ones((90, 200))) + 0.5).reshape(90, 200) & regions[0].numpy()
    assert (shaded[~regions[0]] == 1).all()
    assert (shaded[ndimage.binary_erosion(inside, np.ones((11, 11)))] < 0.41).all()
    assert (shaded[~ndimage.binary_dilation(inside, iterations=12)] > 0.9).all()


def test_geometry_shifts_by_whole_pixels_and_turns_as_scipy_does():
    photo = ndimage.gaussian_filter(random_pixels(1, 100)[:, :64], (0, 1, 1, 0))
    image, around = to_floats(photo[:, 16:48, 18:82]), to_floats(photo)
    shifts = Geometry().grid((32, 64))[81:]
    expected = [photo[0, top : top + 32, left : left + 64] for top in range(13, 20) for left in range(12, 25)]
    assert np.array_equal(to_bytes(Geometry()(image, shifts, surroundings=around)), expected)
    turned = to_bytes(Geometry()(image, torch.tensor([[0.0, 0, 1, 0]]), surroundings=around))
    by_scipy = ndimage.rotate(photo.astype(float), 15, (1, 2), reshape=False, order=1)
    assert np.abs(turned - by_scipy[:, 16:48, 18:82]).max() < 0.6


@pytest.mark.parametrize("effect", [Shadow(), LightSpot(), ColourCast(), Geometry()], ids=str)
def test_one_image_stands_for_many_and_values_stay_in_range(effect):
    torch.manual_seed(0)
    image, parameters = to_floats(random_pixels(1)), effect.random(20)
    parameters[:5] = parameters[:5].sign()  # among them triangles without an area
    changed = effect(image, parameters)
    assert torch.allclose(changed, effect(image.repeat(20, 1, 1, 1), parameters), atol=1e-5)
    assert changed.min() >= 0 and changed.max() <= 1 + 1e-6 and (changed != image).any()
