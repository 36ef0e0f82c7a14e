"""One sticker for many photos of a sign, under many viewing conditions (after Eykholt et al., 2018).

A sticker is 4×rows×columns: its red, green and blue, and 1 where it covers the sign. It spans the sign's box.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.batch import Batch
from robustsign.attacks.goals import Goal
from robustsign.attacks.gradients.ascent import decaying, input_gradient
from robustsign.attacks.lineup import Lineup, RowScorer
from robustsign.attacks.road.effects import Geometry
from robustsign.attacks.road.signs import regions_or_whole, sign_boxes, sign_coordinates, strong_light
from robustsign.attacks.target import as_logits

CELLS = 32  # of colour, along the sign's side
_LARGEST_TILE = 5  # cells. A larger one could hide a whole digit
_BLACK = 0.04  # the darkest that a printer reaches
_WHITE = 0.96  # the lightest
_SATURATION = 0.9  # the most vivid
_RANKING_PHOTOS = 6
_TILES_PER_PASS = 8
_PHOTOS_PER_STEP = 16
_SAFE_LEAD = 2  # of a wanted class, beyond which a photo needs no more effort
_WOBBLE = Geometry(shift=0.03, turn=4, scale=0.05)
_MISPLACEMENT = 0.015  # of the sign's side
_EXPOSURE = 0.25  # of the light


def spread(layers: Tensor, regions: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Return layers that span the sign's box, as each photo's pixels average them: N×layers×H×W, and 0 off the sign.

    `offsets`, N×2, move them by a share of the box.
    """
    corners, sizes = sign_boxes(regions)
    corners = corners if offsets is None else corners + offsets * sizes
    overlaps = []
    for axis, (cells, length) in enumerate(zip(layers.shape[-2:], regions.shape[1:], strict=True)):
        steps, pixels = (torch.arange(count, device=layers.device) for count in (cells + 1, length))
        edges = corners[:, axis, None, None] + sizes[:, axis, None, None] * steps / cells
        overlaps.append((edges - pixels[:, None]).clamp(0, 1).diff(dim=2)[:, None])
    return (overlaps[0] @ layers @ overlaps[1].mT).where(regions[:, None], 0)


def stickered(batch: Batch, sticker: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Return the photos with the sticker on their signs, dimmed where a sign is dark. K×1 stickers give K×N photos."""
    regions = regions_or_whole(batch.images, batch.regions)
    colours, mask = sticker.split(3, -3)
    paint, cover = spread(torch.cat([colours * mask, mask], -3), regions, offsets).split(3, -3)
    return batch.images * (1 - cover) + paint * strong_light(batch.images, regions)


@dataclass(frozen=True)
class UniversalStickerSearch:
    """Searches for one sticker that meets the goal on as many of the photos as it can."""

    photos: Batch  # of one class
    goal: Goal
    model: Lineup
    steps: int
    rng: np.random.Generator

    @torch.no_grad()
    def best(self, area: float, mask: Tensor | None = None) -> tuple[Tensor, bool]:
        """Return the best sticker, in `mask` or else on this share of the sign, and whether a gradient helped.

        Black and white tiles are tried one by one, and the most harmful are kept. Then their colours are optimised.
        """
        if mask is None:
            tiles, count = _tiles_on_sign(regions_or_whole(self.photos.images, self.photos.regions), area)
        else:
            tiles = _squares(_LARGEST_TILE, mask) & mask
            tiles = tiles[tiles.flatten(1).any(1)]
            count = None
        if not len(tiles):  # the sign is too thin for any, or its place differs too much between photos
            return self.photos.images.new_zeros(4, CELLS, CELLS), False
        plain = self._plain(tiles.float(), count)
        found = [(plain, False), *(self._optimised(plain[3], surrogate) for surrogate in self.model.surrogates)]
        stickers, had_gradient = zip(*found, strict=True)
        every = torch.arange(len(self.photos.images), device=plain.device)
        scores = [self.model.judge(stickered(self.photos, one), every) for one in stickers]
        costs = torch.stack([self._costs(of_one).mean() for of_one in scores])
        return (stickers[costs.argmin()] * 255).round() / 255, any(had_gradient)

    def _plain(self, tiles: Tensor, count: int | None) -> Tensor:
        """Return the `count` most harmful tiles that do not touch, or else all, each in black or white."""
        rows = self._some_rows(_RANKING_PHOTOS)
        few = self.photos.take(rows)
        stickers = torch.stack([_printed(shade * tile.expand(3, -1, -1), tile) for tile in tiles for shade in (0, 1)])
        scores = [
            self.model.judge(stickered(few, part[:, None]).flatten(0, 1), rows.repeat(len(part)))
            for part in stickers.split(_TILES_PER_PASS)
        ]
        costs, shades = self._costs(torch.cat(scores)).view(len(tiles), 2, -1).mean(2).min(1)
        ranking = costs.argsort(stable=True)
        kept = ranking if count is None else ranking[_apart(tiles[ranking])[:count]]
        return _printed((tiles[kept] * shades[kept, None, None]).sum(0).expand(3, -1, -1), tiles[kept].sum(0))

    def _optimised(self, mask: Tensor, surrogate: RowScorer) -> tuple[Tensor, bool]:
        def as_sticker(cells: Tensor) -> Tensor:
            return _printed(functional.interpolate(cells[None], mask.shape, mode="nearest-exact")[0], mask)

        cells = mask.new_full((3, CELLS, CELLS), 0.5)
        velocity = torch.zeros_like(cells)
        for size in decaying(0.3, 0.03, self.steps):
            with torch.enable_grad():
                cost = self._costs(surrogate(*self._views(as_sticker(cells.requires_grad_())))).sum()
                gradient = input_gradient(cost, cells)
            velocity = 0.8 * velocity + gradient / gradient.abs().mean().clamp(min=1e-30)
            cells = (cells.detach() - size * velocity.sign()).clamp(0, 1)
        return as_sticker(cells), bool(velocity.any())

    def _views(self, sticker: Tensor) -> tuple[Tensor, Tensor]:
        """Return some photos and their rows. The sticker is a little out of place, in another crop and exposure."""
        rows = self._some_rows(_PHOTOS_PER_STEP, repeating=True)
        photos = self.photos.take(rows)
        offsets, crops, gains = sticker.new_tensor(self.rng.uniform(-1, 1, (_PHOTOS_PER_STEP, 7))).split([2, 4, 1], 1)
        images = _WOBBLE(stickered(photos, sticker, _MISPLACEMENT * offsets), crops)
        return (images * (1 + _EXPOSURE * gains[..., None, None])).clamp(0, 1), rows

    def _some_rows(self, count: int, repeating: bool = False) -> Tensor:
        order = self.rng.permutation(len(self.photos.images))
        return self.photos.labels.new_tensor(np.resize(order, count) if repeating else order[:count])

    def _costs(self, scores: Tensor) -> Tensor:
        """Return how far each photo is from the goal."""
        leads = self.goal.margin(as_logits(scores), self.photos.labels[:1].expand(len(scores))).nan_to_num(0)
        return functional.softplus(leads + _SAFE_LEAD)


def _printed(colours: Tensor, mask: Tensor) -> Tensor:
    """Return the sticker that a printer makes of these colours."""
    dulled = colours.mean(0).lerp(colours, _SATURATION)
    return torch.cat([_BLACK + (_WHITE - _BLACK) * dulled, mask[None]])


def _apart(tiles: Tensor) -> list[int]:
    """Return each tile that touches none of those kept before it. In one heap they would hide the sign's symbol."""
    touches = (functional.max_pool2d(tiles, 3, 1, 1).flatten(1) @ tiles.flatten(1).T).tolist()
    kept: list[int] = []
    for tile, touched in enumerate(touches):
        if not any(touched[other] for other in kept):
            kept.append(tile)
    return kept


def _tiles_on_sign(regions: Tensor, area: float) -> tuple[Tensor, int]:
    """Return the squares that lie on the sign in nearly all photos, and how many fit into a share of its area."""
    faces = []
    for region, (top, left, height, width) in zip(regions, torch.cat(sign_boxes(regions), 1).tolist(), strict=True):
        box = region[None, top : top + height, left : left + width]
        faces.append(functional.adaptive_avg_pool2d(box.float(), CELLS))
    face = torch.cat(faces).mean(0)
    cells = int(area * face.sum())
    side = max(1, min(_LARGEST_TILE, isqrt(cells // 4)))
    if face.min() == 1:  # a box says nothing of the outline, and its corners are seldom on the sign
        down, right = sign_coordinates(face[None] > 0)
        face = (down.hypot(right)[0] < 0.9).float()
    tiles = _squares(side, face)
    return tiles[~(tiles & (face < 0.8)).flatten(1).any(1)], cells // side**2


def _squares(side: int, like: Tensor) -> Tensor:
    """Return masks of squares of `side` cells, which together cover a sign."""
    strips = (torch.arange(CELLS, device=like.device) + side - CELLS % side // 2) // side
    down, right = (strips[torch.arange(length, device=like.device) * CELLS // length] for length in like.shape)
    numbers = down[:, None] * (CELLS + 2) + right
    return numbers == numbers.unique()[:, None, None]
