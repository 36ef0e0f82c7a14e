"""Square stickers: an exhaustive search over positions, and ROA (Wu, Tong and Vorobeychik, 2020)."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks import ascent
from robustsign.attacks.ascent import Ascent, Box
from robustsign.attacks.differences import note_wrong_gradients
from robustsign.attacks.gradients.smoothing import Repair
from robustsign.attacks.harness import Trial
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import draw
from robustsign.attacks.repair import repaired_surrogates
from robustsign.attacks.stickers.boxes import paste
from robustsign.attacks.stickers.scanner import LATTICE, TOLERANCE, Scanner, chunk_length
from robustsign.attacks.target import Scorer, as_logits

_LATTICE_TURNS = torch.tensor([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])  # Bayer's order
_ROA_STEPS = [0.05 * 255] * 30


def plain_patch(colour: tuple[int, int, int], side: int) -> Tensor:
    return (torch.tensor(colour) / 255)[:, None, None].expand(3, side, side)


def placements(size: tuple[int, int], side: int, region: Tensor | None = None) -> Tensor:
    """Every top-left corner, as P×2, at which the sticker lies wholly in the image and the region.

    They come in coarse lattices, each from the centre outwards: harm comes in patches, mostly on the
    sign, so this order finds it early. It depends on no model, so that heads can share features.
    """
    allowed = torch.ones(size) if region is None else region.cpu().float()
    corners = (functional.max_pool2d(-allowed[None], side, 1)[0] < 0).nonzero()
    turn = _LATTICE_TURNS[corners[:, 0] % LATTICE, corners[:, 1] % LATTICE]
    distance = (2 * corners + side - torch.tensor(size)).square().sum(1)
    return corners[np.lexsort((distance.numpy(), turn.numpy()))]


def exhaustive(trial: Trial, scanner: Scanner, patches: Mapping[str, Tensor], mapped: Collection[int] = ()) -> None:
    """Try every patch everywhere. Images whose id is in `mapped` are searched on after they break."""
    for row in trial.survivors().tolist():
        whole_map = trial.batch.ids[row] in mapped
        corners, leads = _scan(trial, scanner, row, patches, whole_map)
        details = trial.outcomes[row].details
        if whole_map:
            harmful = np.zeros(trial.target.size, bool)
            harmful[tuple(corners[~(leads > 0)].T.cpu().numpy())] = True
            details["harm_map"] = np.packbits(harmful).tobytes().hex()
        if trial.standing[row] and len(corners):
            details["closest"] = corners[leads.argmin()].tolist()


def harm_map(details: Mapping[str, str], size: tuple[int, int]) -> np.ndarray:
    """H×W booleans: the top-left corners at which a sticker fooled the model."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(details["harm_map"]), np.uint8))
    return bits[: size[0] * size[1]].reshape(size).astype(bool)


def _scan(
    trial: Trial, scanner: Scanner, row: int, patches: Mapping[str, Tensor], to_the_end: bool
) -> tuple[Tensor, Tensor]:
    """All placements, and the goal's lowest margin at each (infinite where the scan stopped early)."""
    batch, target = trial.batch, trial.target
    image, side = batch.images[row], next(iter(patches.values())).shape[1]
    corners = placements(target.size, side, None if batch.regions is None else batch.regions[row]).to(image.device)
    if batch.regions is not None:
        trial.outcomes[row].details["placements"] = len(corners)
    leads = image.new_full((len(corners),), torch.inf)
    length = chunk_length(target.size, side)
    for start in range(0, len(corners), length):
        chunk = corners[start : start + length]
        for name, patch in patches.items():
            scores = as_logits(scanner.scores(target, batch.ids[row], image, patch.to(image), chunk))
            lead = trial.goal.margin(scores, batch.labels[row].expand(len(chunk))).nan_to_num(-torch.inf)
            leads[start : start + length].clamp_(max=lead)
            # The judge confirms what the scan took for a success, and settles every near-tie.
            doubtful = lead <= TOLERANCE * scores.nan_to_num(0, 0, 0).abs().amax(1)
            suspects = chunk[doubtful][lead[doubtful].argsort(stable=True)]
            for group in (suspects[:1], suspects[1:]):
                if len(group) and trial.standing[row]:
                    proposals = paste(image, patch.to(image), group)
                    trial.submit(torch.full_like(group[:, 0], row), proposals, "sticker", position=group, fill=name)
            if not (trial.standing[row] or to_the_end):
                return corners, leads
    return corners, leads


def optimised(trial: Trial, scanner: Scanner, side: int, positions: int, restarts: int) -> None:
    """Slide a grey square over the image, then optimise its pixels at the most harmful positions.

    The position where an earlier search came closest is tried too.
    """
    surrogates, repairs = repaired_surrogates(trial)
    has_one_copy = len(trial.target.surrogates) == 1
    disguised = trial.target.faithful and not {Repair.EARLY_SCORES, Repair.ROUNDING}.isdisjoint(repairs)
    grey = plain_patch((128,) * 3, side).to(trial.batch.images)
    starts: list[tuple[int, list[int]]] = []
    for row in trial.survivors().tolist():
        corners, leads = _scan(trial, scanner, row, {"grey": grey}, False)
        details = trial.outcomes[row].details
        best = best_apart(corners, leads, positions, side)
        # Scores that are saturated, rounded or disguised do not say which positions are the most harmful.
        if has_one_copy and trial.standing[row] and len(corners) and (disguised or leads.min() == leads.median()):
            leads = _margins(trial, surrogates[0], row, grey, corners)
            best += [corner for corner in best_apart(corners, leads, positions, side) if corner not in best]
        if details.get("closest") not in (None, *best):
            best.append(details["closest"])
        starts += [(row, corner) for corner in best]
    has_gradient = torch.zeros_like(trial.standing)
    for restart, surrogate in product(range(restarts), surrogates):
        if starts := [(row, corner) for row, corner in starts if trial.standing[row]]:
            box = _sticker_box(trial, starts, side, f"sticker {restart}" if restart else None)
            loss = (ascent.log_odds, ascent.negative_margin)[restart % 2]
            progress = Ascent("sticker_optimized", loss, _ROA_STEPS).run(trial, surrogate, box)
            has_gradient[box.rows[progress.had_gradient]] = True
    trial.note(trial.survivors(~has_gradient), no_gradient=True)
    note_wrong_gradients(trial, surrogates)


@torch.no_grad()
def _margins(trial: Trial, scorer: Scorer, row: int, patch: Tensor, corners: Tensor) -> Tensor:
    """With the patch at each of the corners."""
    chunks = corners.split(chunk_length(trial.target.size, patch.shape[1]))
    scores = torch.cat([scorer(paste(trial.batch.images[row], patch, chunk)) for chunk in chunks])
    return trial.margin(scores, torch.full_like(corners[:, 0], row))


def best_apart(corners: Tensor, leads: Tensor, count: int, side: int) -> list[list[int]]:
    """The most harmful corners, no two within half a sticker of each other."""
    ranked = corners[leads.argsort(stable=True)]
    best: list[list[int]] = []
    while len(ranked) and len(best) < count:
        best.append(ranked[0].tolist())
        ranked = ranked[(ranked - ranked[0]).abs().amax(1) > side // 2]
    return best


def sticker_bounds(levels: Tensor, corners: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each pixel, with a sticker at each image's corner."""
    inside = torch.zeros_like(levels, dtype=torch.bool)
    for mask, (top, left) in zip(inside, corners.tolist(), strict=True):
        mask[:, top : top + side, left : left + side] = True
    return levels.masked_fill(inside, 0), levels.masked_fill(inside, 255)


def _sticker_box(trial: Trial, starts: Sequence[tuple[int, list[int]]], side: int, random_start: str | None) -> Box:
    rows, corners = (torch.tensor(column, device=trial.standing.device) for column in zip(*starts, strict=True))
    clean = to_levels(trial.batch.images[rows])
    fill = torch.full_like(clean, 128)
    if random_start:
        fill = draw(trial.generators(rows, random_start), lambda rng: rng.uniform(0, 255, clean.shape[1:]), clean)
    low, high = sticker_bounds(clean, corners, side)
    return Box(rows, low, high, fill.clamp(low, high), {"position": corners})
