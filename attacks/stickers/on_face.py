"""A sticker on a sign's face, which must work from many views. The search runs on a differentiable projection."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.gradients.ascent import decaying, input_gradient
from robustsign.attacks.lineup import Lineup, RowScorer
from robustsign.attacks.stickers.search import best_apart, placements
from robustsign.attacks.target import as_logits, margin

CELLS = 8  # a side: about what a camera resolves of a sticker
_FIRST_VIEWS = 3
_SHORTLIST = 32
_POSITIONS = 3
_VIEWS_PER_STEP = 12
_BATCH = 128
_SAFE_LEAD = 3  # of a wrong class, beyond which a view needs no more effort


@dataclass(frozen=True)
class Views:
    """V renderings of one sign at S×S, and what a camera and a resize make of each."""

    raw: Tensor  # V×3×S×S
    white: Tensor  # the same with a white face, so the light that falls on it
    visible: Tensor  # V×1×S×S: where the face is seen
    texels: Tensor  # V×S×S×2: the column and row of the texture at each pixel
    colours: Tensor  # V×3×3
    rows: Tensor  # V×H×S
    columns: Tensor  # V×W×S

    def __len__(self) -> int:
        return len(self.raw)

    def stickered(self, views: Tensor, stickers: Tensor, corners: Tensor) -> Tensor:
        """Render N views with their stickers, N×3×H×W.

        Stickers are N×3×side×side and their top left corners N×2, all in texels.
        """
        grid = 2 * (self.texels[views] - corners.flip(1)[:, None, None]) / stickers.shape[-1] - 1
        seen = functional.grid_sample(stickers, grid, "nearest", align_corners=False)
        inside = (grid.abs().amax(3) < 1)[:, None] & self.visible[views]
        return self.developed(views, torch.where(inside, seen * self.white[views], self.raw[views]))

    def developed(self, views: Tensor, raw: Tensor) -> Tensor:
        resized = self.rows[views, None] @ raw @ self.columns[views, None].mT
        images = (self.colours[views] @ resized.flatten(2)).view_as(resized).clamp(0, 1)
        return images.contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class FaceSticker:
    pixels: Tensor  # 3×side×side
    corner: list[int]  # top, left
    had_gradient: bool


def face_placements(outline: Tensor, side: int) -> Tensor:
    """Return the corners at which a sticker lies wholly on the face, a cell apart."""
    if side > min(outline.shape):
        return torch.empty(0, 2, dtype=torch.long)
    corners = placements((outline.shape[0], outline.shape[1]), side, outline)
    return corners[((corners - corners[:1]) % max(1, side // CELLS) == 0).all(1)]


@dataclass(frozen=True)
class FaceStickerSearch:
    """Searches for the place and pattern of a sticker that makes the sign misread in as many views as it can."""

    views: Views
    model: Lineup  # whose rows are the views
    label: int
    side: int

    def best(self, corners: Tensor, steps: int) -> FaceSticker:
        """Try black and white everywhere on a few views, the best on all views, then optimise their cells."""
        corners = corners.to(self.views.raw.device).repeat(2, 1)
        cells = (torch.arange(len(corners)) >= len(corners) // 2).to(self.views.raw)
        cells = cells[:, None, None, None].expand(-1, 3, CELLS, CELLS)
        shortlist = self._leads(cells, corners, _FIRST_VIEWS).argsort(stable=True)[:_SHORTLIST]
        cells = cells[shortlist]
        corners = corners[shortlist]
        leads = self._leads(cells, corners, len(self.views))
        found = [(cells[leads.argmin()], corners[leads.argmin()], False)]
        for corner, surrogate in product(best_apart(corners, leads, _POSITIONS, self.side), self.model.surrogates):
            found.append(self._optimised(corners.new_tensor(corner), surrogate, steps))
        patterns, places, had_gradient = zip(*found, strict=True)
        cells = torch.stack(patterns)
        corners = torch.stack(places)
        winner = self._leads(cells, corners, len(self.views)).argmin()
        pixels = (self._enlarged(cells[winner, None])[0] * 255).round() / 255
        return FaceSticker(pixels, corners[winner].tolist(), any(had_gradient))

    def _enlarged(self, cells: Tensor) -> Tensor:
        return functional.interpolate(cells, self.side, mode="nearest-exact")

    def _lead(self, scores: Tensor) -> Tensor:
        labels = torch.full((len(scores),), self.label, device=scores.device)
        return margin(scores, labels).nan_to_num(-_SAFE_LEAD).clamp(min=-_SAFE_LEAD)

    @torch.no_grad()
    def _leads(self, cells: Tensor, corners: Tensor, view_count: int) -> Tensor:
        """Return the true class's mean lead over the first views, for each candidate.

        Its root makes near misses count.
        """
        views = torch.arange(min(view_count, len(self.views)), device=cells.device)
        leads = []
        for part in torch.cartesian_prod(torch.arange(len(cells)).to(views), views).split(_BATCH):
            candidate, view = part.T
            images = self.views.stickered(view, self._enlarged(cells[candidate]), corners[candidate])
            leads.append(self._lead(as_logits(self.model.judge(images, view))))
        return (torch.cat(leads) + _SAFE_LEAD).sqrt().view(len(cells), -1).mean(1)

    def _optimised(self, corner: Tensor, surrogate: RowScorer, steps: int) -> tuple[Tensor, Tensor, bool]:
        cells = self.views.raw.new_full((1, 3, CELLS, CELLS), 0.5)
        velocity = torch.zeros_like(cells)
        count = min(_VIEWS_PER_STEP, len(self.views))
        for step, size in enumerate(decaying(0.3, 0.03, steps)):
            views = (step * count + torch.arange(count, device=cells.device)) % len(self.views)
            with torch.enable_grad():
                stickers = self._enlarged(cells.requires_grad_()).expand(count, -1, -1, -1)
                leads = self._lead(surrogate(self.views.stickered(views, stickers, corner.expand(count, 2)), views))
                gradient = input_gradient((leads + _SAFE_LEAD + 1).sqrt().sum(), cells)
            velocity = 0.7 * velocity + gradient / gradient.abs().mean().clamp(min=1e-30)
            cells = (cells.detach() - size * velocity.sign()).clamp(0, 1)
        return cells[0], corner, bool(velocity.any())
