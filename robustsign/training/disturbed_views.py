"""The disturbed views that both hardened models train on. docs/hardening.md sets each beside the test corruptions."""

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.target import Scorer
from robustsign.config.training import RobustTrainingSettings
from robustsign.core.text import listing
from robustsign.models.exposure import NOISE, OTHER_LIGHT, RECROPS, STICKERS
from robustsign.training.perturbations import recropped, with_linf_noise, with_masks, with_sticker
from robustsign.training.photo_views import contrast_of, rephotographed

_WARM_UP = 0.15  # the share of the steps in which the noise grows to its budget
_CERTIFIED_SIDE = 5


def supervision(settings: RobustTrainingSettings) -> str:
    shares = {"masked": settings.mask_share, "adversarial": settings.noise_share + settings.sticker_share}
    return listing(["class labels, on augmented", *(kind for kind, share in shares.items() if share)]) + " views"


def trained_views(settings: RobustTrainingSettings) -> dict[str, str]:
    """Return the views that `disturbed` makes, as an `Exposure` lists them."""
    views = RECROPS | (OTHER_LIGHT if settings.rephotograph else {"bands of shade": "shadow"})
    if settings.refilter_share and not settings.rephotograph:
        views["random filters"] = ""
    if settings.noise_share:
        views |= NOISE
    if settings.sticker_share:
        views |= STICKERS
    if settings.mask_share:
        views["grey masks"] = "sticker"
    return views


def disturbed(model: Scorer, images: Tensor, labels: Tensor, settings: RobustTrainingSettings, done: float) -> Tensor:
    """Disturbed views of a batch. Each image gets adversarial noise, a sticker, two masks or nothing."""
    views = rephotographed(images) if settings.rephotograph else _half_varied(images, settings.refilter_share)
    shares = torch.tensor([settings.noise_share, settings.sticker_share, settings.mask_share])
    order = torch.randperm(len(images), device=images.device)
    noisy, stickered, masked, _ = order.tensor_split((shares.cumsum(0) * len(images)).round().long())
    if len(noisy):
        epsilon = _budget(views[noisy], settings) * min(1, done / _WARM_UP)
        views[noisy] = with_linf_noise(model, views[noisy], labels[noisy], settings.attack_steps, epsilon)
    if len(stickered):
        side = settings.sticker_side
        steps = settings.attack_steps
        views[stickered] = with_sticker(model, views[stickered], labels[stickered], steps, 1, side)
    if len(masked):
        per_side = settings.masks_per_side
        candidates = settings.mask_candidates
        views[masked] = with_masks(model, views[masked], labels[masked], _CERTIFIED_SIDE, per_side, candidates)
    return views.contiguous(memory_format=torch.channels_last)


def _budget(images: Tensor, settings: RobustTrainingSettings) -> Tensor | float:
    """The whole budget can wipe out a dull photo's sign, and a model that trains on that learns to guess."""
    whole = settings.noise_levels / 255
    return (
        (settings.noise_per_contrast * contrast_of(images)).clamp(max=whole) if settings.noise_per_contrast else whole
    )


def _half_varied(images: Tensor, refilter_share: float) -> Tensor:
    """Recrop, refilter and shadow the second half. The first keeps its colour and pose, for a decoder to draw."""
    half = len(images) // 2
    varied = recropped(images[half:])
    varied = _by_chance(_refiltered(varied), varied, refilter_share)
    return torch.cat([images[:half], _by_chance(_shadowed(varied), varied, 0.3)])


def _by_chance(changed: Tensor, images: Tensor, chance: float) -> Tensor:
    return changed.where(torch.rand_like(images[:, :1, :1, :1]) < chance, images)


def _refiltered(images: Tensor) -> Tensor:
    """RandConv (Xu et al., 2021): a random filter changes colours and textures, and keeps shapes."""
    count, _, height, width = images.shape
    kernels = torch.randn(count, 3, 3, 3, 3, device=images.device) * torch.rand_like(images[:, :1, :1, :1, None]) / 3
    kernels[..., 1, 1] = torch.randn_like(kernels[..., 1, 1])
    stacked = functional.pad(images, (1,) * 4, "replicate").reshape(1, -1, height + 2, width + 2)
    filtered = functional.conv2d(stacked, kernels.flatten(0, 1), groups=count).view(images.shape)
    mixed = _matched_to(
        images, _matched_to(images, filtered).lerp(images, torch.rand_like(images[:, :1, :1, :1]) * 0.7)
    )
    return mixed.clamp(0, 1)


def _matched_to(original: Tensor, images: Tensor) -> Tensor:
    """Return `images`, shifted and scaled to the mean colour and the spread of `original`."""
    centred, centred_original = (each - each.mean((2, 3), True) for each in (images, original))
    spread, wanted = (each.square().mean((1, 2, 3), True).sqrt() for each in (centred, centred_original))
    return original - centred_original + centred * wanted / (spread + 1e-6)


def _shadowed(images: Tensor) -> Tensor:
    """Cast a band of shade with straight edges, as from a pole or a building."""
    angle, offset, breadth, depth = torch.rand(4, len(images), 1, 1, 1, device=images.device)
    line = torch.linspace(-1, 1, images.shape[-1], device=images.device)
    across = line * (torch.pi * angle).cos() + line[:, None] * (torch.pi * angle).sin() + 2 * offset - 1
    return torch.where(across.abs() < breadth, images * (1 - 0.6 * depth), images)
