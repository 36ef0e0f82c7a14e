"""The trial of a sign in a frame. A pass over the whole frame is costly, so searches run on a window of it."""

from collections.abc import Callable, Iterable, Mapping
from math import log
from typing import Any, NamedTuple

from torch import Tensor

from robustsign.attacks.batch import Batch
from robustsign.attacks.budgets import Budget
from robustsign.attacks.checks import Check
from robustsign.attacks.goals import Goal
from robustsign.attacks.target import Target, margin
from robustsign.attacks.trial import Trial, details_of

REVISION = 1  # raise it when windows change what attacks on frames find. It is added to each one's own
STRICTER = 1.5  # times the threshold in a window, so that near misses there are tried on the whole frame
_ALIKE = 0.2  # by which a window's margin may differ from the frame's on the clean sign
_MOST_CONFIRMED = 3  # of the proposals that are submitted together

WINDOW_CHECK = Check(
    "the window answers as the frame",
    lambda correct, details: correct and details.get("only_window_fooled"),
    "the attack fooled the window that it searched on, but not the whole frame, on {images}",
    needs="window",
    tolerant=True,
)


class CutOut(NamedTuple):
    side: int
    target: Target
    strict_target: Target  # with the stricter threshold


class TrialInFrame(Trial):
    """A window only chooses which proposals are judged. The whole frame judges them."""

    def __init__(
        self,
        target: Target,
        batch: Batch,
        budget: Budget,
        goal: Goal,
        clean_scores: tuple[Tensor, Tensor],
        windows: Callable[[], Iterable[CutOut]],
        is_box: bool,
    ) -> None:
        self._windows = windows
        self._is_box = is_box
        self._window: CutOut | None = None
        self._lowest_refused = 0.0  # the margin in the window, of the proposals that did not fool the frame
        self._misleading: list[Tensor] = []  # proposals that fooled a window, and not the frame
        super().__init__(target, batch, budget, goal, clean_scores)

    @property
    def target(self) -> Target:
        return self._window.strict_target if self._window else self._target

    def run(self, search: Callable[[Trial], None], follows_weaker_attack: bool = False) -> None:
        """Search on a window. Where it misled, search again on a larger one, and in the end on the whole frame."""
        if not len(self.survivors()):
            return
        has_window = self.enter_window()
        search(self)
        # Pixels far from a sign sway it too. Where a weaker attack has tried those, this one need not.
        needs_frame = has_window and not (self._is_box or follows_weaker_attack)
        while self.stands(0) and (self._outcomes[0].details.pop("only_window_fooled", False) or needs_frame):
            if not (self._is_box and self.enter_window()):
                self._window = None
            needs_frame = False
            search(self)

    def enter_window(self) -> bool:
        """Take the smallest further window that scores the clean sign as the frame does, and is not misled."""
        if self.random:
            return False
        clean = self._clean
        rows = clean.labels.new_zeros(1)
        expected = margin(self._clean_scores, clean.labels)
        for window in self._windows():
            if self._window and window.side <= self._window.side:
                continue
            is_alike = (margin(window.target.judge(clean.images), clean.labels) - expected).abs() <= _ALIKE
            if is_alike and all(self.margin(window.target.judge(one), rows) > 0 for one in self._misleading):
                self._window = window
                self._lowest_refused = 0
                self.note([0], window=(window.side, window.side))
                return True
        return False

    def _keep_successes(self, rows: Tensor, proposals: Tensor, attack: str, details: Mapping[str, Any]) -> None:
        if not self._window:
            super()._keep_successes(rows, proposals, attack, details)
            return
        margins = self.margin(self.target.judge(proposals), rows)
        for chosen in margins.argsort()[:_MOST_CONFIRMED, None]:
            lead = float(margins[chosen])
            is_candidate = lead < -log(STRICTER) or lead <= self._lowest_refused
            if self.stands(0) and is_candidate:
                super()._keep_successes(rows[chosen], proposals[chosen], attack, details_of(chosen, details))
                self._lowest_refused = min(lead, self._lowest_refused)
                if self.stands(0) and self.margin(self._window.target.judge(proposals[chosen]), rows[chosen]) < -_ALIKE:
                    self._misleading = [proposals[chosen]]
                    self.note([0], only_window_fooled=True)
