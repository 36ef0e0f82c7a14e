from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

import robustsign
from robustsign.attacks.certificates.patch_cleanser import MASK_GREY, PatchCleanser, mask_spans
from robustsign.attacks.pixels import to_floats
from robustsign.attacks.stickers.boxes import paste
from robustsign.attacks.stickers.search import placements
from tests.helpers import ColourModel, cli, colour_pixels, figures, random_pixels, replayed, save_onnx, small_cnn


class Brightest(torch.nn.Module):
    """Answers by the brightest value of each colour, so that a single pixel can overrule an image."""

    def forward(self, images):
        return images.amax((2, 3))


@pytest.mark.parametrize("per_side", range(2, 15))
def test_every_sticker_lies_wholly_under_a_mask(per_side):
    for length in range(1, 70):
        for side in range(1, length + 1):
            spans = mask_spans(length, side, per_side)
            assert len(spans) <= per_side and spans.unfold(1, side, 1).all(2).any(0).all(), (length, side)


@pytest.mark.parametrize(("size", "side"), [((64, 64), 5), ((32, 32), 5), ((15, 31), 4)])
def test_the_masks_cover_every_placement_in_two_dimensions(size, side):
    wrapper = PatchCleanser(ColourModel(), 3, size, side)
    assert wrapper.masks.unfold(1, side, 1).unfold(2, side, 1).flatten(3).all(3).any(0).all()
    assert (len(wrapper.masks), len(wrapper.pairs)) == (36, 666)


def by_the_paper(model, masks, image):
    def answers(image):
        return model(torch.where(masks[:, None], MASK_GREY, image)).argmax(1).tolist()

    first = answers(image)
    majority = min(first, key=lambda answer: (-first.count(answer), answer))
    holding = {
        a
        for a, mask in zip(first, masks, strict=True)
        if a != majority and set(answers(image.masked_fill(mask, MASK_GREY))) == {a}
    }
    return holding or {majority}


@torch.no_grad()
def test_answers_and_certificates_equal_the_papers_algorithm():
    model, images = small_cnn(), to_floats(random_pixels(24))
    wrapper, kinds = PatchCleanser(model, 3, (12, 12), 1), Counter()
    for image, answer in zip(images, wrapper(images).argmax(1).tolist(), strict=True):
        assert answer in by_the_paper(model, wrapper.masks, image)
        both = (wrapper.masks[:, None] | wrapper.masks).flatten(0, 1)[:, None]
        certain = bool((model(torch.where(both, MASK_GREY, image)).argmax(1) == answer).all())
        assert wrapper.certified(image[None], torch.tensor([answer])) == [certain]
        kinds[certain] += 1
    assert kinds[True] and kinds[False]


@torch.no_grad()
def test_no_sticker_within_the_size_breaks_a_certified_image_though_it_breaks_the_bare_model():
    torch.manual_seed(0)
    image, wrapper = to_floats(colour_pixels([0], (14, 14)))[0], PatchCleanser(Brightest(), 3, (14, 14), 3)
    assert wrapper.certified(torch.stack([image, image]), torch.tensor([0, 1])) == [True, False]
    green = torch.tensor([0.0, 1, 0])[:, None, None]
    for side, fill in product((1, 3), (green, None)):
        stickered = paste(
            image,
            torch.rand(3, side, side) if fill is None else green.expand(3, side, side),
            placements((14, 14), side),
        )
        assert not wrapper(stickered).argmax(1).any()
        assert fill is None or Brightest()(stickered).argmax(1).all()
    assert wrapper(paste(image, green.expand(3, 5, 5), placements((14, 14), 5))).argmax(1).all()


def test_a_model_that_gives_no_number_or_random_ones_is_never_proven():
    class Shaky(ColourModel):
        def forward(self, images):
            return super().forward(images) + 0.01 * torch.rand(len(images), 3)

    data = colour_pixels([0, 1, 2]), [0, 1, 2]
    assert robustsign.evaluate(Shaky(), data, "certify").to_frame().status.tolist() == ["ok", "unreliable"]
    silent = PatchCleanser(lambda images: images.mean((2, 3)) * torch.nan, 3, (16, 16), 5)
    assert silent.certified(to_floats(data[0])[:1], torch.tensor([0])) == [False]
    assert silent(to_floats(data[0])).isnan().all()


def test_the_certificate_belongs_to_the_wrapped_model_alone(tmp_path):
    labels = np.arange(42) % 3
    np.savez(tmp_path / "d.npz", images=colour_pixels(labels), labels=labels)
    model = save_onnx(
        Brightest(), tmp_path / "m.onnx", torch.zeros(1, 3, 16, 16), input_names=["x"], dynamic_axes={"x": {0: "n"}}
    )
    (tmp_path / "r.toml").write_text('[[requirement]]\ncondition = "sticker"\nat_least = 0.8')
    flags = "--data", tmp_path / "d.npz", "--run", tmp_path, "--sticker-size", 2, "--sticker-fill", "lime"
    printed = cli("attack", "--model", model, "--suite", "certify", "--require", tmp_path / "r.toml", *flags)
    assert "PROVEN: m+patchcleanser" in printed and "25 passes" in printed
    table = figures(tmp_path)
    assert set(table.model) == {"m+patchcleanser"} and table.bound.tolist() == ["measured", "lower"]
    assert table.correct.tolist() == [42, 42] and "never for the bare model" in (tmp_path / "report.html").read_text()
    cli("attack", "--model", model, "--model", f"{model}+patchcleanser", "--only", "sticker", "--limit", 3, *flags)
    assert figures(tmp_path).correct.sticker.tolist() == [1, 3]
    assert replayed(tmp_path) > 0
