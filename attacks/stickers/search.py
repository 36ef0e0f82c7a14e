"""Square stickers: an exhaustive search over positions, and ROA (Wu, Tong and Vorobeychik, 2020)."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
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
from robustsign.attacks.stickers.thinning import coarse_to_fine, lowest_apart, predicted_margins
from robustsign.attacks.target import Scorer, as_logits
from robustsign.attacks.validity import Check

_LATTICE_TURNS = torch.tensor([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])  # Bayer's order
_ROA_STEPS = [0.05 * 255] * 30
_CHECKED_ONE_IN, _DENSER = 8, 4  # of the survivors of a thinned search, and how many times its positions they get

THINNED_CHECKS = (
    Check(
        "enough positions",
        lambda _, details: details.get("fell_to_denser_search"),
        "too few positions were tried: on a sample, a denser search broke {images} more",
        tolerant=True,
        needs="fell_to_denser_search",
        one_in=_CHECKED_ONE_IN,
    ),
)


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


def exhaustive(
    trial: Trial,
    scanner: Scanner,
    patches: Mapping[str, Tensor],
    mapped: Collection[int] = (),
    most_positions: int | None = None,
) -> None:
    """Try every patch everywhere. Images whose id is in `mapped` are searched on after they break.

    Where there are more positions than `most_positions`, each patch is tried at only that many, and nothing is mapped.
    """
    guides = repaired_surrogates(trial)[0] if most_positions else []
    for row in trial.survivors().tolist():
        corners = _corners(trial, row, next(iter(patches.values())).shape[1], most_positions)
        thinned = bool(most_positions and len(corners) > most_positions)
        whole_map = trial.batch.ids[row] in mapped and not thinned
        if most_positions and thinned:
            margins = _thinned_scan(trial, guides, row, patches, corners, most_positions)
            if trial.standing[row] and trial.batch.ids[row] % _CHECKED_ONE_IN == 0:
                _thinned_scan(trial, guides, row, patches, corners, _DENSER * most_positions)
                trial.outcomes[row].details["fell_to_denser_search"] = not trial.standing[row]
        else:
            margins = _scan(trial, scanner, row, patches, corners, whole_map)
        details = trial.outcomes[row].details
        if whole_map:
            harmful = np.zeros(trial.target.size, bool)
            harmful[tuple(corners[~(margins > 0)].T.cpu().numpy())] = True
            details["harm_map"] = np.packbits(harmful).tobytes().hex()
        if trial.standing[row] and len(corners):
            details["closest"] = corners[margins.argmin()].tolist()


def harm_map(details: Mapping[str, str], size: tuple[int, int]) -> np.ndarray:
    """H×W booleans: the top-left corners at which a sticker fooled the model."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(details["harm_map"]), np.uint8))
    return bits[: size[0] * size[1]].reshape(size).astype(bool)


def _corners(trial: Trial, row: int, side: int, most_positions: int | None) -> Tensor:
    """Every placement on one image. Notes their number within a region, and whether a budget covers them."""
    regions, details = trial.batch.regions, trial.outcomes[row].details
    corners = placements(trial.target.size, side, None if regions is None else regions[row])
    if regions is not None:
        details["placements"] = len(corners)
    if most_positions:
        details["exhaustive"] = len(corners) <= most_positions
    return corners.to(trial.standing.device)


def _scan(
    trial: Trial, scanner: Scanner, row: int, patches: Mapping[str, Tensor], corners: Tensor, to_the_end: bool
) -> Tensor:
    """The lowest margin at each corner: infinite where the scan stopped early."""
    image, side = trial.batch.images[row], next(iter(patches.values())).shape[1]
    margins = image.new_full((len(corners),), torch.inf)
    length = chunk_length(trial.target.size, side)
    for start in range(0, len(corners), length):
        chunk = corners[start : start + length]
        for name, patch in patches.items():
            scores = scanner.scores(trial.target, trial.batch.ids[row], image, patch.to(image), chunk)
            margins[start : start + length].clamp_(max=_submit_suspects(trial, row, name, patch, chunk, scores))
            if not (trial.standing[row] or to_the_end):
                return margins
    return margins


def _thinned_scan(
    trial: Trial, guides: Sequence[Scorer], row: int, patches: Mapping[str, Tensor], corners: Tensor, budget: int
) -> Tensor:
    """The same, trying each patch at only `budget` corners. The first of the `guides` gives a gradient."""

    def score(name: str, patch: Tensor, chosen: Tensor) -> Tensor | None:
        if not trial.standing[row]:
            return None
        return _submit_suspects(trial, row, name, patch, chosen, _scores(trial, trial.target.judge, row, patch, chosen))

    margins = trial.batch.images.new_full((len(corners),), torch.inf)
    for name, patch in patches.items():
        if trial.standing[row]:
            predicted = predicted_margins(trial, guides[0], row, patch.to(margins), corners) if guides else None
            margins.clamp_(max=coarse_to_fine(corners, patch.shape[1], budget, predicted, partial(score, name, patch)))
    return margins


def _submit_suspects(trial: Trial, row: int, name: str, patch: Tensor, corners: Tensor, scores: Tensor) -> Tensor:
    """The margins of these scores. The judge confirms what looks like a success, and settles every near-tie."""
    image, scores = trial.batch.images[row], as_logits(scores)
    margin = trial.margin(scores, torch.full_like(corners[:, 0], row)).nan_to_num(-torch.inf)
    doubtful = margin <= TOLERANCE * scores.nan_to_num(0, 0, 0).abs().amax(1)
    suspects = corners[doubtful][margin[doubtful].argsort(stable=True)]
    for group in (suspects[:1], suspects[1:]):
        if len(group) and trial.standing[row]:
            proposals = paste(image, patch.to(image), group)
            trial.submit(torch.full_like(group[:, 0], row), proposals, "sticker", position=group, fill=name)
    return margin


def optimised(
    trial: Trial, scanner: Scanner, side: int, positions: int, restarts: int, most_positions: int | None = None
) -> None:
    """Slide a grey square over the image, then optimise its pixels at the most harmful positions.

    The position where an earlier search came closest is tried too. `most_positions` limits the grey square's.
    """
    surrogates, repairs = repaired_surrogates(trial)
    has_one_copy = len(trial.target.surrogates) == 1
    disguised = trial.target.faithful and not {Repair.EARLY_SCORES, Repair.ROUNDING}.isdisjoint(repairs)
    grey = plain_patch((128,) * 3, side).to(trial.batch.images)
    starts: list[tuple[int, list[int]]] = []
    for row in trial.survivors().tolist():
        corners = _corners(trial, row, side, most_positions)
        if most_positions and len(corners) > most_positions:
            margins = _thinned_scan(trial, surrogates, row, {"grey": grey}, corners, most_positions)
            corners, margins = corners[margins < torch.inf], margins[margins < torch.inf]
        else:
            margins = _scan(trial, scanner, row, {"grey": grey}, corners, False)
        details = trial.outcomes[row].details
        best = best_apart(corners, margins, positions, side)
        # Scores that are saturated, rounded or disguised do not say which positions are the most harmful.
        if has_one_copy and trial.standing[row] and len(corners) and (disguised or margins.min() == margins.median()):
            margins = trial.margin(
                _scores(trial, surrogates[0], row, grey, corners), torch.full_like(corners[:, 0], row)
            )
            best += [corner for corner in best_apart(corners, margins, positions, side) if corner not in best]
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
def _scores(trial: Trial, scorer: Scorer, row: int, patch: Tensor, corners: Tensor) -> Tensor:
    """By full passes, with the patch at each of the corners."""
    image, chunks = trial.batch.images[row], corners.split(chunk_length(trial.target.size, patch.shape[1]))
    return torch.cat([scorer(paste(image, patch.to(image), chunk)) for chunk in chunks])


def best_apart(corners: Tensor, margins: Tensor, count: int, side: int) -> list[list[int]]:
    """The most harmful corners, no two within half a sticker of each other."""
    return corners[lowest_apart(corners, margins, count, side // 2)].tolist()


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
