"""What models train on besides clean images. None of it is one of the 15 test corruptions."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.certificates.patch_cleanser import MASK_GREY, MASKS_PER_SIDE, mask_spans
from robustsign.attacks.target import Scorer

_FRESH_PAIRS = 4  # of masks, from the worst of which the search starts
_MOVES = 8
_CHANCE_TO_MOVE = 0.25  # for each mask along each axis


def recropped(images: Tensor) -> Tensor:
    """Turn, zoom and shift each image a little, as between two crops of one sign by a detector."""
    turn, zoom, right, down = torch.rand(4, len(images), device=images.device) * 2 - 1
    cos = (1 + 0.15 * zoom) * (0.2 * turn).cos()
    sin = (1 + 0.15 * zoom) * (0.2 * turn).sin()
    transforms = torch.stack([cos, -sin, 0.15 * right, sin, cos, 0.15 * down], 1).view(-1, 2, 3)
    grid = functional.affine_grid(transforms, list(images.shape), align_corners=False)
    moved = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return moved.contiguous(memory_format=torch.channels_last)


def with_linf_noise(
    model: Scorer, images: Tensor, labels: Tensor, steps: int, epsilon: Tensor | float = 8 / 255
) -> Tensor:
    """Add L∞ noise by PGD. Steps are a quarter of the budget, or larger where so few would not cross it."""
    low = (images - epsilon).clamp(min=0)
    high = (images + epsilon).clamp(max=1)
    start = low.lerp(high, torch.rand_like(images))
    return _climb(model, start, labels, low, high, steps, epsilon * max(0.25, 1.5 / steps))


def with_l2_noise(model: Scorer, images: Tensor, labels: Tensor, steps: int, epsilon: float) -> Tensor:
    """Add L2 noise by PGD, within a ball that the steps together more than cross."""
    change = torch.zeros_like(images)
    for _ in range(steps):
        gradient = _gradient(model, (images + change).clamp(0, 1), labels)
        direction = functional.normalize(gradient.flatten(1)).view(gradient.shape)
        change = (change + 1.5 * epsilon / steps * direction).renorm(2, 0, epsilon)
    return (images + change).clamp(0, 1)


def with_sticker(model: Scorer, images: Tensor, labels: Tensor, steps: int, candidates: int, side: int = 5) -> Tensor:
    """Add a sticker by ROA's fast search, which tries a grey square only where the gradient is strong."""
    sensitivity = functional.avg_pool2d(_gradient(model, images, labels).abs().sum(1), side, 1)
    # Drawn, not ranked: the very best positions all lie next to each other.
    chances = (sensitivity.flatten(1) / sensitivity.amax((1, 2))[:, None].clamp(min=1e-30)) ** 2 + 1e-6
    # As `multinomial` draws, but that would crash a GPU on the NaN of a training that has diverged.
    corners = (chances / torch.empty_like(chances).exponential_()).topk(candidates).indices[..., None, None, None]
    down = torch.arange(images.shape[2], device=images.device)[:, None] - corners // sensitivity.shape[2]
    across = torch.arange(images.shape[3], device=images.device) - corners % sensitivity.shape[2]
    masks = ((down >= 0) & (down < side)) & ((across >= 0) & (across < side))
    mask = _most_harmful(model, images, labels, masks, 0.5)
    low = images.masked_fill(mask, 0)
    high = images.masked_fill(mask, 1)
    return _climb(model, images.masked_fill(mask, 0.5), labels, low, high, steps, max(0.05, 0.75 / steps))


def with_masks(model: Scorer, images: Tensor, labels: Tensor, sticker: int, per_side: int, candidates: int) -> Tensor:
    """Apply the most harmful of a few random pairs of PatchCleanser's masks."""
    masks = _mask_pairs(images, _mask_places(images, candidates), sticker, per_side)
    return images.masked_fill(_most_harmful(model, images, labels, masks, MASK_GREY), MASK_GREY)


@torch.no_grad()
def with_searched_masks(model: Scorer, images: Tensor, labels: Tensor, sticker: int) -> Tensor:
    """Apply the pair of masks that a short hill climb finds, as a certificate must stand the very worst pair."""

    def masked(places: Tensor) -> Tensor:
        return images.masked_fill(_mask_pairs(images, places, sticker, MASKS_PER_SIDE)[:, 0], MASK_GREY)

    worst = _mask_places(images, 1)
    highest_loss = images.new_full((len(images),), -torch.inf)
    for turn in range(_FRESH_PAIRS + _MOVES):
        places = _mask_places(images, 1)
        if turn >= _FRESH_PAIRS:
            lots = torch.rand_like(places)
            moves = (lots < _CHANCE_TO_MOVE) | (lots == lots.amin((0, 3), keepdim=True))  # at least one
            places = places.where(moves, worst)
        loss = functional.cross_entropy(model(masked(places)), labels, reduction="none")
        worst = places.where((loss > highest_loss)[:, None, None], worst)
        highest_loss = loss.maximum(highest_loss)
    return masked(worst)


def _mask_places(images: Tensor, candidates: int) -> Tensor:
    """Draw places from 0 to 1, as 2 axes×N×candidates×2 masks. They favour the middle, where the sign is."""
    return torch.rand(2, 2, len(images), candidates, 2, device=images.device).mean(0)


def _mask_pairs(images: Tensor, places: Tensor, sticker: int, per_side: int) -> Tensor:
    """Return the pixels that the pairs of masks at these places cover, as N×candidates×1×H×W."""
    spans = [mask_spans(length, sticker, per_side).to(images.device, non_blocking=True) for length in images.shape[2:]]
    rows, columns = (along[(place * len(along)).long()] for along, place in zip(spans, places, strict=True))
    return (rows[..., None] & columns[..., None, :]).any(2, keepdim=True)


@torch.no_grad()
def worst_of(model: Scorer, labels: Tensor, draw: Callable[[], Tensor], candidates: int = 10) -> Tensor:
    """Return, for each image, the random view from `draw` that has the highest loss of several."""
    views = torch.stack([draw().contiguous(memory_format=torch.channels_last) for _ in range(candidates)])
    losses = torch.stack([functional.cross_entropy(model(view), labels, reduction="none") for view in views])
    return views[losses.argmax(0), torch.arange(len(labels), device=labels.device)]


@torch.no_grad()
def _most_harmful(model: Scorer, images: Tensor, labels: Tensor, masks: Tensor, fill: float) -> Tensor:
    """For each image, the one of its masks (N×candidates×1×H×W) that raises the loss most when it is filled."""
    count, candidates = masks.shape[:2]
    if candidates == 1:
        return masks[:, 0]
    covered = images.repeat_interleave(candidates, 0).masked_fill_(masks.flatten(0, 1), fill)
    losses = functional.cross_entropy(model(covered), labels.repeat_interleave(candidates), reduction="none")
    return masks[torch.arange(count, device=masks.device), losses.view(count, candidates).argmax(1)]


def _climb(
    model: Scorer, images: Tensor, labels: Tensor, low: Tensor, high: Tensor, steps: int, size: Tensor | float
) -> Tensor:
    for _ in range(steps):
        images = (images + size * _gradient(model, images, labels).sign()).clamp(low, high)
    return images.contiguous(memory_format=torch.channels_last)


@torch.enable_grad()
def _gradient(model: Scorer, images: Tensor, labels: Tensor) -> Tensor:
    images = images.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    return torch.autograd.grad(functional.cross_entropy(model(images), labels, reduction="sum"), images)[0]
