"""Crafts a faint patch that a detector takes for a sign. It only tints what is there, so no person would."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import cast

import numpy as np
import torch
from torch import Tensor

from robustsign.attacks.approaches.trial import ApproachTrial
from robustsign.attacks.checks import Check
from robustsign.attacks.detectors.scene import SceneTrial
from robustsign.attacks.gradients.ascent import decaying, input_gradient
from robustsign.attacks.gradients.differences import gradient_is_true
from robustsign.attacks.gradients.repair import repaired_surrogates
from robustsign.attacks.phantoms.places import HAS_ROOM, free_in_all, random_place
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial

LEVELS = 64  # by which a pixel may change
PLACES = 6
_FRAMES = 3  # of a showing, on which the patch is made
_MOMENTUM = 0.7
_SURE = 0.2  # by which a score's logarithm must pass the threshold's, before the whole frames are asked

CHECKS = (
    HAS_ROOM,
    Check(
        "enough places",
        lambda correct, details: not correct and details.get("is_late"),
        "more places were still helping: {images} fell only at the last",
        tolerant=True,
    ),
)


def craft(approach: ApproachTrial, side: int, steps: int, name: str) -> None:
    frames = cast(Sequence[SceneTrial], approach.frames)
    is_free = free_in_all(frames)
    row = approach.label.new_zeros(1)
    (rng,) = frames[0].generators(row, name)
    places = [place for _ in range(PLACES) if (place := random_place(is_free, side, side, rng))]
    approach.note(had_no_room=not places)
    had_gradient = False
    for number, place in enumerate(places, 1):
        if not approach.stands:
            return
        spots = [frame.spot(*place, side) for frame in frames[:: ceil(len(frames) / _FRAMES)]]
        scorers = [repaired_surrogates(spot)[0][0] for spot in spots]
        details = {"position": list(place), "side": side, "is_late": number == PLACES}
        had_gradient |= _Search(approach, spots, scorers, place, name, details).run(steps, rng)
    if places and approach.stands:
        approach.note(no_gradient=not had_gradient)
        if had_gradient and not spots[0].random and not gradient_is_true(spots[0], scorers[:1], row):
            approach.note(wrong_gradient=True)


@dataclass(frozen=True)
class _Search:
    """The search at one place. A pattern is a change in grey levels, the same in every frame."""

    approach: ApproachTrial
    spots: Sequence[Trial]
    scorers: Sequence[Scorer]  # for each spot
    place: tuple[int, int]
    name: str
    details: dict[str, object]

    def run(self, steps: int, rng: np.random.Generator) -> bool:
        """Return whether there was a gradient to follow."""
        images = self.spots[0].batch.images
        # On a blank wall the classes tie, and their gradients may cancel.
        pattern = images.new_tensor(rng.integers(-2, 3, images.shape))
        velocity = torch.zeros_like(pattern)
        asked_at = -_SURE
        for size in decaying(LEVELS / 2, LEVELS / 16, steps):
            with torch.enable_grad():
                leads = self._leads(pattern.requires_grad_())
                gradient = input_gradient(leads.sum(), pattern)
            pattern = pattern.detach()
            if leads.max() < asked_at:
                asked_at = float(leads.detach().max()) - _SURE
                self._submit(pattern)
            if not self.approach.stands:
                return True
            velocity = _MOMENTUM * velocity + gradient / gradient.abs().mean().clamp(min=1e-37)
            pattern = (pattern - size * velocity.sign()).clamp(-LEVELS, LEVELS)
        self._submit(pattern)
        return bool(velocity.any())

    def _leads(self, pattern: Tensor) -> Tensor:
        """Return how far each spot is from being taken for a wanted sign."""
        pairs = zip(self.spots, self.scorers, strict=True)
        scores = torch.cat([scorer((spot.batch.images + pattern / 255).clamp(0, 1)) for spot, scorer in pairs])
        return self.approach.goal.margin(scores, self.approach.label.expand(len(scores)))

    def _submit(self, pattern: Tensor) -> None:
        top, left = self.place
        proposal = [frame.batch.images.clone() for frame in self.approach.frames]
        for frame in proposal:
            frame[..., top : top + pattern.shape[2], left : left + pattern.shape[3]] += pattern.round() / 255
        self.approach.submit([frame.clamp(0, 1) for frame in proposal], self.name, **self.details)
