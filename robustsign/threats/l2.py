"""`l2_worst`: adversarial noise that may gather where it does most harm."""

from dataclasses import dataclass, replace
from math import ceil, floor, prod, sqrt
from typing import Self

from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.grid import frame_grid, pixels_per_cell
from robustsign.attacks.noise import l2, linf
from robustsign.attacks.sign import Sign
from robustsign.attacks.target import Scorer
from robustsign.attacks.trial import Trial
from robustsign.core.errors import InputError
from robustsign.threats.description import Description
from robustsign.threats.registry import register
from robustsign.threats.request import Request
from robustsign.threats.threat import QUERIES_BESIDE, Attack, Tools
from robustsign.training.perturbations import with_l2_noise

_USUAL_LEVELS = 127  # at 32 px, where it is a length of 0.5 with pixels in 0..1


@dataclass(frozen=True)
class WorstL2(Attack):
    steps: int = 20
    queries: int = 4500  # for an image without a gradient to trust

    about = Description(
        "Crafted noise, bounded in total",
        "An attacker shifts the pixels at will, by up to {n} levels in all (the root of the sum of squares).",
        "grey levels in all",
        settings=("effort", "queries"),
        set_by=("l2_eps",),
    )
    revision = 2
    position = 24
    can_aim = True
    on_frames = "frame"
    checks = (*l2.CHECKS, *(check for check in linf.CASCADE_CHECKS if check.name != "enough steps"))

    def allows(self, change: Tensor, regions: Tensor | None) -> Tensor:
        return change.long().square().sum((1, 2, 3)) <= self.severity**2

    def set_up(self, request: Request, severity: int | None = None) -> Self:
        eps = request.settings.l2_eps
        steps = ceil(self.steps * request.settings.effort)
        growth = 1 if request.on_frames else sqrt(prod(pixels_per_cell(request.size)))
        levels = round(_USUAL_LEVELS * growth) if eps is None else floor(eps * 255 + 1e-6)
        if eps and not levels:
            raise InputError(
                f"--l2-eps {eps:g} is less than one grey level, so nothing could change. Use 0.004 or more."
            )
        return replace(
            self, severity=levels if severity is None else severity, steps=steps, queries=request.settings.queries
        )

    def for_sign(self, sign: Sign) -> Self:
        """On frames the budget is stated for the cells of the frame's grid."""
        size = sign.target.size
        return replace(self, severity=round(self.severity * sqrt(prod(size) / prod(frame_grid(size, size)))))

    def training_views(self, model: Scorer, batch: Batch) -> Tensor:
        return with_l2_noise(model, batch.images, batch.labels, steps=2, epsilon=self.severity / 255)

    def search(self, trial: Trial, tools: Tools) -> None:
        l2.worst_case(trial, self.severity, self.steps)
        # The largest even noise within the budget. Its cascade needs no gradient, and shows up a misleading one.
        if levels := floor(self.severity / sqrt(3 * prod(trial.target.size))):
            linf.worst_case(trial, min(levels, 255), linf.Effort(steps=self.steps, blind_queries=self.queries))

    def most_queries(self, size: tuple[int, int]) -> int:
        return self.queries + QUERIES_BESIDE


register(WorstL2("l2_worst"))
