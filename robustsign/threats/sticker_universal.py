"""`sticker_universal`: one sticker per class is searched for on some photos, and judged on others."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from math import ceil
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from robustsign.attacks.batch import Batch, joined
from robustsign.attacks.checks import Check
from robustsign.attacks.gradients.differences import note_wrong_gradients
from robustsign.attacks.gradients.repair import repaired_surrogates
from robustsign.attacks.lineup import Lineup, resampled
from robustsign.attacks.outcome import Details, Outcome
from robustsign.attacks.pixels import to_bytes, to_floats
from robustsign.attacks.road import universal
from robustsign.attacks.road.signs import regions_or_whole, sign_boxes
from robustsign.attacks.sign import Sign, sharing_a_target, trial_of
from robustsign.attacks.trial import Trial
from robustsign.core import storage
from robustsign.core.devices import seed_torch
from robustsign.core.errors import InputError
from robustsign.data.dataset import Dataset
from robustsign.data.photos.decoding import open_photo
from robustsign.data.samples.sampling import stratified_order
from robustsign.data.sheets import png
from robustsign.threats.abilities import Print
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.road import SUITES, legible, most_of, stays_on_sign
from robustsign.threats.threat import Attack, Inputs, Sample, Tools

_ENOUGH_PHOTOS = 8  # for one search
_MOST_PHOTOS = 48
_LARGEST_MASK = 128  # px
_PRINT_SIDE = 768
_PLACED_SIDE = 160


@dataclass(frozen=True)
class UniversalSticker(Attack):
    steps: int = 40
    mask: tuple[bytes, ...] = ()  # the user's, as rows of 0 and 1

    about = Description(
        "One sticker for a class",
        "One printable sticker per class, on up to {n}% of the sign, which was made on other photos than these.",
        "percent of the sign's box",
        suite="road",
        same_at_any_size=True,
        settings=("effort",),
        set_by=("sticker_area", "sticker_mask"),
    )
    revision = 2
    suites = SUITES
    position = 55
    sample = Sample("Stickers for whole classes", "view_images", "class")
    table = "stickers_universal"
    inputs = Inputs(regions="where known")
    on_frames = "sign"
    can_aim = True
    checks = (
        Check(
            "other photos to search on",
            lambda correct, details: correct and details.get("is_alone"),
            "no sticker was tried on {images}, as the data shows no other sign of their class to make one on",
            tolerant=True,
            most_survivors_suffice=True,
        ),
    )

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        """A pixel that the sticker's edge covers in part changes in part, and counts for at least that much."""
        regions = regions_or_whole(change, regions)
        covered = (change.abs().amax(1) - 1).clamp(min=0).sum((1, 2)) / 255
        allowed = universal.spread(self._mask(change.device)[None].float(), regions)[:, 0] > 0 if self.mask else regions
        return stays_on_sign(change, allowed) & (100 * covered <= self.severity * sign_boxes(regions)[1].prod(1))

    def described(self, request: Request) -> Description:
        return replace(super().described(request), content=storage.digest(repr(self.mask)) if self.mask else "")

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        settings = request.settings
        sticker = replace(self, steps=ceil(self.steps * request.settings.effort))
        if not settings.sticker_mask:
            area = settings.sticker_area if severity is None else severity
            return replace(sticker, severity=legible(self.name, area, "sticker_area"))
        mask = _read_mask(Path(settings.sticker_mask))
        area = ceil(100 * int(mask.sum()) / mask.size)
        if severity not in (None, area):
            raise InputError(
                f"--sticker-mask gives {self.name} the severity {area}, so it cannot be run at {severity}."
            )
        return replace(sticker, severity=area, mask=tuple(row.tobytes() for row in mask))

    def search(self, trial: Trial, tools: Tools) -> None:
        dataset = tools.dataset
        assert dataset
        if not len(trial.survivors()):
            return
        batch = trial.batch
        label = int(dataset.labels[batch.ids[0]])
        seed_torch(batch.seed, label)
        every, folds = photos_and_folds(dataset, label, batch.seed)
        for seen, scored in folds:
            rows = trial.survivors(torch.from_numpy(np.isin(batch.ids, scored)).to(batch.images.device))
            if not len(seen):
                trial.note(rows, is_alone=True)
            elif len(rows):
                found = self._made_on(seen, tools)
                to_print = found if len(folds) == 1 else self._made_on(every, tools)
                trial.note(rows, no_gradient=not found.had_gradient, is_cross_validated=len(folds) > 1)
                trial.note(rows, **to_print.details)
                trial.submit(rows, universal.stickered(batch.take(rows), found.sticker), self.name)
        note_wrong_gradients(trial, repaired_surrogates(trial)[0])

    def prints(
        self, dataset: Dataset, images: Sequence[int], outcomes: Mapping[str, Sequence[Outcome]]
    ) -> Iterator[Print]:
        """Yield each class's sticker, in its place on a sheet that is as large as the sign's box."""
        by_class: dict[int, dict[int, Outcome]] = {}
        for image, outcome in zip(images, outcomes[self.name], strict=True):
            if "sticker" in outcome.details:
                by_class.setdefault(int(dataset.labels[image]), {})[image] = outcome
        for label, tried in sorted(by_class.items()):
            details = next(iter(tried.values())).details
            sticker = Image.open(BytesIO(b64decode(details["sticker"])))
            row = {
                "area_percent": round(100 * float(np.asarray(sticker)[..., 3].mean()) / 255, 1),
                "photos": len(tried),  # that were read correctly without it
                "fooled": sum(not outcome.correct for outcome in tried.values()),
                "cross_validated": details["is_cross_validated"],
                "search_photos": details["search_photos"],
                "search_fooled": details["search_fooled"],
            }
            to_print = np.asarray(sticker.resize((_PRINT_SIDE,) * 2, Image.Resampling.NEAREST))
            yield Print(label, row, {"print": png(to_print), "placed": png(_placed(sticker, dataset, list(tried)))})

    def _mask(self, device: torch.device) -> Tensor:
        return torch.tensor([list(row) for row in self.mask], dtype=torch.bool, device=device)

    def _made_on(self, ids: np.ndarray, tools: Tools) -> "_Found":
        """Return the sticker for these photos. The signs of a frame come one by one, so it is kept for the next."""
        assert tools.signs_of
        key = self, id(tools.model), ids.tobytes()
        if key not in tools.memo:
            tools.memo[key] = self._search_on(tools.signs_of(ids[:_MOST_PHOTOS].tolist()))
        return tools.memo[key]

    def _search_on(self, signs: Sequence[Sign]) -> "_Found":
        trials = [trial_of(alike, self, self.goal) for alike in sharing_a_target(signs)]
        photos = trials[0].batch
        if signs[0].is_in_frame:
            size = universal.CELLS, universal.CELLS
            photos = joined([replace(one.batch, images=resampled(one.batch.images, size)) for one in trials])
            model = Lineup.in_frames(trials, photos.images)
        else:
            model = Lineup.of_crops(trials[0], trials[0].target.traceable or trials[0].target.judge)
        rng = np.random.default_rng([photos.seed, *photos.ids])
        search = universal.UniversalStickerSearch(photos, self.goal, model, self.steps, rng)
        mask = self._mask(photos.images.device) if self.mask else None
        sticker, had_gradient = search.best(self.severity / 100, mask)
        tried = sum(len(trial.survivors()) for trial in trials)
        for trial in trials:
            rows = trial.survivors()
            trial.submit(rows, universal.stickered(trial.batch, sticker)[rows], self.name)
        fooled = tried - sum(len(trial.survivors()) for trial in trials)
        picture = b64encode(png(to_bytes((sticker * sticker[3])[None])[0])).decode()
        return _Found(sticker, had_gradient, {"sticker": picture, "search_photos": tried, "search_fooled": fooled})


class _Found(NamedTuple):
    sticker: Tensor
    had_gradient: bool
    details: Details  # that its print needs


def photos_and_folds(dataset: Dataset, label: int, seed: int) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Return all of a class's photos, and pairs of those to search on and those to score. No sign or copy is in both.

    Where there are too few outside the test split, each half of the test photos also serves the other's search.
    """
    every = stratified_order(dataset, np.flatnonzero(dataset.labels == label), seed)
    groups = dataset.groups_or_singles()[every]
    is_test = dataset.splits[every] == "test"
    tested = pd.unique(groups[is_test])
    spare = ~np.isin(groups, tested)
    is_enough = len(tested) == 1 or spare.sum() >= min(_ENOUGH_PHOTOS, is_test.sum() / 2)
    sides = [np.isin(groups, part) for part in ([tested] if is_enough else [tested[::2], tested[1::2]])]
    contents = every if dataset.fingerprints is None else dataset.fingerprints[every]
    return every, [(every[~np.isin(contents, contents[is_scored])], every[is_scored]) for is_scored in sides]


def _placed(sticker: Image.Image, dataset: Dataset, images: Sequence[int]) -> np.ndarray:
    """Return the sticker on the clearest of the first few photos."""
    size = _PLACED_SIDE, _PLACED_SIDE
    clearest = [images[dataset.pixels(images[:8], size).std((1, 2, 3)).argmax()]]
    regions = torch.from_numpy(dataset.regions(clearest, size, required=False))
    photo = Batch(to_floats(dataset.pixels(clearest, size)), torch.zeros(1), clearest, regions=regions)
    return to_bytes(universal.stickered(photo, to_floats(np.array(sticker)[None])[0]))[0]


def _read_mask(path: Path) -> np.ndarray:
    image = open_photo(path).convert("L")
    image.thumbnail((_LARGEST_MASK,) * 2, Image.Resampling.BOX, None)
    levels = np.asarray(image)
    most = most_of("sticker_area")
    mask = levels > levels.max() / 2
    if not 0 < mask.mean() <= most / 100:
        raise InputError(
            f"--sticker-mask {path} marks {mask.mean():.0%} of the sign, and must mark some but at most {most}%, "
            "so that the sign stays legible. Draw the sticker's place in white on black."
        )
    return mask


register(UniversalSticker("sticker_universal"))
