"""Square stickers: a search over positions, exhaustive or within a budget, and ROA (Wu, Tong and Vorobeychik, 2020)."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import product
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robustsign.attacks.checks import Check
from robustsign.attacks.gradients import ascent
from robustsign.attacks.gradients.ascent import Ascent, PixelBounds
from robustsign.attacks.gradients.differences import note_wrong_gradients
from robustsign.attacks.gradients.repair import repaired_surrogates
from robustsign.attacks.gradients.smoothing import Repair
from robustsign.attacks.pixels import to_levels
from robustsign.attacks.randomness import draw
from robustsign.attacks.stickers.boxes import paste
from robustsign.attacks.stickers.coarse_to_fine import lowest_apart
from robustsign.attacks.stickers.painting import best_sketches
from robustsign.attacks.stickers.scan import Scan
from robustsign.attacks.stickers.scanner import LATTICE, Scanner
from robustsign.attacks.target import Scorer, as_logits
from robustsign.attacks.trial import Trial

_LATTICE_TURNS = torch.tensor([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])  # Bayer's order
ROA_STEPS = [0.05 * 255] * 30
AIMED_STEPS = ascent.decaying(96, 3, 40)  # in grey levels
_MOMENTUM = 0.5
_PURE_COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "cyan": (0, 255, 255),
    "magenta": (255, 0, 255),
}
_MOST_TILES_A_SIDE = 7
DENSER = 4  # times the budget, for the near misses and a sample of the other survivors
_NEAR_MISS = 0.2  # of the clean margin
_CHECKED_ONE_IN = 8

BUDGETED_CHECKS = (
    Check(
        "enough positions",
        lambda _, details: details.get("fell_to_denser_search"),
        "too few positions were tried: on a sample, a denser search broke {images} more",
        tolerant=True,
        needs="fell_to_denser_search",
        one_in=_CHECKED_ONE_IN,
        counts_inherited=True,
    ),
    Check(
        "enough positions for near misses",
        lambda _, details: details.get("near_miss_fell"),
        "more positions were still helping: {images} fell only to the denser search",
        tolerant=True,
        needs="near_miss_fell",
        counts_inherited=True,
    ),
)


def plain_patch(colour: tuple[int, int, int], side: int) -> Tensor:
    return (torch.tensor(colour) / 255)[:, None, None].expand(3, side, side)


def placements(size: tuple[int, int], side: int, region: Tensor | None = None) -> Tensor:
    """Return every top-left corner, as P×2, at which the sticker lies wholly in the image and the region.

    They come in coarse lattices, each from the centre outwards: harm comes in patches, mostly on the
    sign, so this order finds it early. It depends on no model, so that heads can share features.
    """
    allowed = torch.ones(size) if region is None else region.cpu().float()
    blocked = functional.max_pool2d(functional.max_pool2d(-allowed[None], (side, 1), 1), (1, side), 1)[0]
    corners = (blocked < 0).nonzero()
    turn = _LATTICE_TURNS[corners[:, 0] % LATTICE, corners[:, 1] % LATTICE]
    distance = (2 * corners + side - torch.tensor(size)).square().sum(1)
    return corners[np.lexsort((distance.numpy(), turn.numpy()))]


def colour_patches(side: int) -> dict[str, Tensor]:
    return {name: plain_patch(colour, side) for name, colour in _PURE_COLOURS.items()}


def tiles(corners: Tensor, side: int) -> Tensor:
    """Return those of the corners at which stickers lie side by side, from edge to edge."""
    if not len(corners):
        return corners
    is_tile = torch.ones(len(corners), dtype=torch.bool)
    for along in corners.T:
        first = int(along.min())
        last = int(along.max())
        count = min(_MOST_TILES_A_SIDE, ceil((last - first) / side) + 1)
        is_tile &= torch.isin(along, torch.linspace(first, last, count).round().long())
    return corners[is_tile]


def exhaustive(
    trial: Trial,
    scanner: Scanner,
    patches: Mapping[str, Tensor],
    mapped: Collection[int] = (),
    most_positions: int | None = None,
) -> None:
    """Try every patch everywhere. Images whose id is in `mapped` are searched on after they break.

    An image with more positions than `most_positions` gets that many tries for each patch, and no map. If it is in
    `mapped`, it joins the sample on which a denser search checks that one.
    """
    scan, budgeted = _scan(trial, patches, most_positions)
    chosen = {row for row in scan.corners if trial.batch.ids[row] in mapped}
    scan.everywhere([row for row in scan.corners if row not in budgeted], scanner, to_the_end=chosen)
    if most_positions and budgeted:
        _search_within_budget(scan, budgeted, most_positions, chosen)
    for row, corners in scan.corners.items():
        margins = scan.margins[row].amin(0)
        if row in chosen and row not in budgeted:
            harmful = np.zeros(trial.target.size, bool)
            harmful[tuple(corners[~(margins > 0)].T.numpy())] = True
            trial.note([row], harm_map=np.packbits(harmful).tobytes().hex())
        if scan.stands(row) and len(corners):
            trial.note([row], closest=corners[margins.argmin()].tolist())


def harm_map(noted: str, size: tuple[int, int]) -> np.ndarray:
    """Unpack a noted map into H×W booleans: the top-left corners at which a sticker fooled the model."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(noted), np.uint8))
    return bits[: size[0] * size[1]].reshape(size).astype(bool)


def _scan(trial: Trial, patches: Mapping[str, Tensor], most_positions: int | None) -> tuple[Scan, list[int]]:
    """Prepare a scan of the survivors. Also return its rows with more positions than the budget covers."""
    corners = _corners(trial, next(iter(patches.values())).shape[1])
    budgeted = [row for row in corners if most_positions and len(corners[row]) > most_positions]
    trial.note(budgeted, exhaustive=False)
    return Scan(trial, patches, corners), budgeted


def _corners(trial: Trial, side: int) -> dict[int, Tensor]:
    """Return the placements on each survivor."""
    size = trial.target.size
    rows = trial.survivors().tolist()
    if trial.batch.regions is None:
        return dict.fromkeys(rows, placements(size, side))
    regions = trial.batch.regions.cpu()
    corners = {row: placements(size, side, regions[row]) for row in rows}
    for row in rows:
        trial.note([row], placements=len(corners[row]))
    return corners


@torch.no_grad()
def _search_within_budget(scan: Scan, rows: Sequence[int], positions: int, checked: Collection[int]) -> None:
    """Search coarse to fine, within the budget.

    Then a denser search takes the near misses, the rows `checked` and a sample of the rest.
    """
    trial = scan.trial
    surrogates, repairs = repaired_surrogates(scan.trial)
    searches = scan.coarse_to_fine_searches(rows, next(iter(surrogates), None))
    scorer = _unsaturated(trial, surrogates, repairs)
    scan.within_budget(searches, positions, scorer)
    survivors = [row for row in rows if scan.stands(row)]
    if not survivors:
        return
    every_row = torch.arange(len(trial.standing), device=scan.device)
    clean = trial.margin(as_logits(scorer(trial.batch.images)), every_row).tolist()
    near_misses = []
    denser = []
    for row, rng in zip(survivors, trial.generators(torch.tensor(survivors), "denser"), strict=True):
        margins = searches[row].margins[searches[row].tried]
        if margins.min() <= _NEAR_MISS * clean[row] or _is_flat(margins):
            near_misses.append(row)
        if row in near_misses or row in checked or rng.integers(_CHECKED_ONE_IN) == 0:
            denser.append(row)
    scan.within_budget({row: searches[row] for row in denser}, DENSER * positions, scorer)
    for row in denser:
        if row in near_misses:
            trial.note([row], near_miss_fell=not scan.stands(row))
        else:
            trial.note([row], fell_to_denser_search=not scan.stands(row))


def _unsaturated(trial: Trial, surrogates: Sequence[Scorer], repairs: Collection[str]) -> Scorer:
    """Return the judge, or a copy that answers alike, by scores from before a vote or a softmax flattens them."""
    if trial.target.graded:
        return trial.target.graded
    is_exact = trial.target.faithful and not trial.random and Repair.EARLY_SCORES not in repairs
    return surrogates[0] if is_exact and Repair.SQUASHING in repairs else trial.target.judge


def _is_flat(margins: Tensor) -> bool:
    """Return whether half or more tie for the lowest.

    Scores that are saturated, rounded or mere answers do not say which positions are the most harmful.
    """
    return bool(margins.min() == margins.median())


def optimised(
    trial: Trial,
    scanner: Scanner,
    side: int,
    positions: int,
    restarts: int,
    most_positions: int | None = None,
    colours_first: bool = False,
) -> None:
    """Slide a grey square over the image, then optimise its pixels at the most harmful positions.

    The position where an earlier search came closest is tried too. `most_positions` limits the grey square's.
    Pure colours come last or, where a gradient costs many times a pass, first. Their best position is then tried too.
    """
    by_colour = _try_pure_colours(trial, side, _corners(trial, side)) if colours_first else {}
    if colours_first and not len(trial.survivors()):
        return
    surrogates, repairs = repaired_surrogates(trial)
    has_one_copy = len(trial.target.surrogates) == 1
    disguised = trial.target.faithful and not {Repair.EARLY_SCORES, Repair.ROUNDING}.isdisjoint(repairs)
    scan, budgeted = _scan(trial, {"grey": plain_patch((128,) * 3, side)}, most_positions)
    scan.everywhere([row for row in scan.corners if row not in budgeted], scanner)
    if most_positions and budgeted:
        searches = scan.coarse_to_fine_searches(budgeted, surrogates[0])
        scan.within_budget(searches, most_positions, _unsaturated(trial, surrogates, repairs))
    tried = {row: (found[0] < torch.inf).nonzero()[:, 0] for row, found in scan.margins.items() if scan.stands(row)}
    margins = {row: scan.margins[row][0, numbers] for row, numbers in tried.items() if len(numbers)}
    unranked = {row: tried[row] for row, found in margins.items() if has_one_copy and (disguised or _is_flat(found))}
    by_copy = scan.rescored(unranked, surrogates[0]) if unranked else {}
    starts: list[tuple[int, list[int]]] = []
    for row in margins:
        corners = scan.corners[row][tried[row]]
        best = best_apart(corners, margins[row], positions, side)
        if row in by_copy:
            best += [corner for corner in best_apart(corners, by_copy[row], positions, side) if corner not in best]
        closest = trial.details(row).get("closest")
        for corner in (closest, by_colour.get(row)):
            if isinstance(corner, list) and corner not in best:
                best.append(corner)
        starts += [(row, corner) for corner in best]
    has_gradient = torch.zeros_like(trial.standing)
    for restart, surrogate in product(range(restarts), surrogates):
        starts = [(row, corner) for row, corner in starts if scan.stands(row)]
        if starts:
            bounds = _attempt_bounds(trial, starts, side, f"sticker {restart}" if restart else None)
            loss = (ascent.log_odds, ascent.negative_margin)[restart % 2]
            progress = Ascent("sticker_optimized", loss, ROA_STEPS).run(trial, surrogate, bounds)
            has_gradient[bounds.rows[progress.had_gradient]] = True
    if not colours_first:
        _try_pure_colours(trial, side, scan.corners)
    trial.note(trial.survivors(~has_gradient), no_gradient=True)
    note_wrong_gradients(trial, surrogates)


def aimed(trial: Trial, side: int, positions: int, restarts: int) -> None:
    """Sketch the wanted class at places all over the image, then finish the most promising sketches."""
    surrogates = repaired_surrogates(trial)[0]
    grey = plain_patch((128,) * 3, side)
    scan, _ = _scan(trial, {"grey": grey}, None)
    has_gradient = torch.zeros_like(trial.standing)
    for surrogate in surrogates:
        sketches = [
            (row, sketch)
            for row, corners in scan.corners.items()
            if scan.stands(row) and len(corners)
            for sketch in best_sketches(
                partial(_distances, trial, surrogate, row), corners, grey.to(scan.device), positions + 1
            )
        ]
        for restart in range(restarts):
            sketches = [(row, sketch) for row, sketch in sketches if scan.stands(row)]
            if not sketches:
                break
            bounds = _attempt_bounds(
                trial, [(row, sketch.corner) for row, sketch in sketches], side, f"sticker {restart}"
            )
            if not restart:
                patterns = torch.stack([sketch.pattern for _, sketch in sketches])
                bounds.start = to_levels(paste(trial.batch.images[bounds.rows], patterns, bounds.details["position"]))
            progress = Ascent("sticker_optimized", ascent.log_odds, AIMED_STEPS, _MOMENTUM).run(
                trial, surrogate, bounds
            )
            has_gradient[bounds.rows[progress.had_gradient]] = True
    _try_pure_colours(trial, side, scan.corners)
    trial.note(trial.survivors(~has_gradient), no_gradient=True)
    note_wrong_gradients(trial, surrogates)


def _try_pure_colours(trial: Trial, side: int, placed: Mapping[int, Tensor]) -> dict[int, list[int]]:
    """Try squares of pure colours, and return each row's most harmful corner.

    No gradient leads from grey to a trigger, such as a yellow square in one corner.
    """
    corners = {row: tiles(places, side) for row, places in placed.items() if len(places) and trial.stands(row)}
    scan = Scan(trial, colour_patches(side), corners)
    scan.in_full()
    return {row: places[scan.margins[row].amin(0).argmin()].tolist() for row, places in corners.items()}


def _distances(trial: Trial, scorer: Scorer, row: int, corners: Tensor, patterns: Tensor) -> Tensor:
    images = paste(trial.batch.images[row], patterns, corners.to(patterns.device))
    labels = trial.batch.labels[row].expand(len(images))
    return -ascent.log_odds(trial.goal, as_logits(scorer(images)), labels, labels)


def best_apart(corners: Tensor, margins: Tensor, count: int, side: int) -> list[list[int]]:
    """Return the most harmful corners, no two within half a sticker of each other."""
    return corners[lowest_apart(corners, margins, count, side // 2)].tolist()


def sticker_bounds(levels: Tensor, corners: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest value of each pixel, with a sticker at each image's corner."""
    rows, columns = (
        torch.arange(length, device=levels.device) - starts[:, None]
        for length, starts in zip(levels.shape[2:], corners.to(levels.device).T, strict=True)
    )
    inside = ((rows >= 0) & (rows < side))[:, None, :, None] & ((columns >= 0) & (columns < side))[:, None, None]
    return levels.masked_fill(inside, 0), levels.masked_fill(inside, 255)


def _attempt_bounds(
    trial: Trial, starts: Sequence[tuple[int, list[int]]], side: int, random_start: str | None
) -> PixelBounds:
    rows, corners = (torch.tensor(column, device=trial.standing.device) for column in zip(*starts, strict=True))
    clean = to_levels(trial.batch.images[rows])
    fill = torch.full_like(clean, 128)
    if random_start:
        fill = draw(trial.generators(rows, random_start), lambda rng: rng.uniform(0, 255, clean.shape[1:]), clean)
    low, high = sticker_bounds(clean, corners, side)
    return PixelBounds(rows, low, high, fill.clamp(low, high), {"position": corners})
