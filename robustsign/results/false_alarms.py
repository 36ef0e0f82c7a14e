"""A detector's false alarms for each frame, with an interval that allows for their coming in bursts."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from robustsign.results.statistics import TAIL, clopper_pearson, effective_size

_STRETCH = 2  # seconds of a video
_BURST = 2  # false alarms in each frame of the group that is added to the evidence


@dataclass(frozen=True)
class Phantoms:
    """The imagined signs of a whole video that the decision rule accepted. Times are in seconds."""

    start: float
    seconds: float
    times: list[float]  # at which each was first seen

    @property
    def per_minute(self) -> float:
        return 60 * len(self.times) / self.seconds

    @property
    def stretches(self) -> int:
        return max(1, round(self.seconds / _STRETCH))

    @property
    def stretches_per_minute(self) -> float:
        return 60 * self.stretches / self.seconds

    def by_stretch(self) -> "FrameCounts":
        """Return their counts in equal stretches of time, which take the place of frames."""
        counts, _ = np.histogram(self.times, self.stretches, (self.start, self.start + self.seconds))
        numbers = list(range(self.stretches))
        return FrameCounts(counts.tolist(), numbers, np.nan, numbers)

    def in_words(self) -> str:
        low, high = np.multiply(self.by_stretch().interval(), self.stretches_per_minute)
        return f"{self.per_minute:.3g} per minute ({low:.3g}–{high:.3g}), {len(self.times):,} in {self.seconds:,.1f} s"


@dataclass(frozen=True)
class FrameCounts:
    """What a measured figure of a detector says of whole frames."""

    false_alarms: list[int]  # in each frame
    groups: list[int]  # of the frames: those that show one physical sign share a number
    ap50: float
    numbers: list[int] = field(default_factory=list)  # that identify the frames; none before format 3
    imagined: list[int] | None = None  # in each frame: the false alarms on no labelled sign. Older results lack it
    phantoms: Phantoms | None = None  # where the frames are a whole video

    def only_imagined(self) -> "FrameCounts | None":
        """Return the counts without misreadings and second boxes on a sign."""
        return None if self.imagined is None else replace(self, false_alarms=self.imagined)

    @property
    def per_frame(self) -> float:
        return float(np.mean(self.false_alarms))

    def interval(self, repeats: float = 1, tail: float = TAIL) -> tuple[float, float]:
        """Return the interval of the mean number in a frame.

        It is Garwood's for a Poisson count, after dividing by the dispersion between groups.
        A few false alarms cannot show whether they come in bursts, so one burst is assumed beside them.
        `repeats` frames may show one scene unknown to the groups, and are taken to be alike.
        """
        counts = np.array(self.false_alarms)
        _, index, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        burst = _BURST * (sizes**2).sum() / len(counts)
        spread = (np.bincount(index, counts - counts.mean()) ** 2).sum() * len(sizes) / max(1, len(sizes) - 1)
        dispersion = repeats * max(1, (spread + burst**2) / (counts.sum() + burst))
        events = counts.sum() / dispersion
        frames = len(counts) / dispersion
        low = special.gammaincinv(events, tail) if events else 0
        return float(low / frames), float(special.gammaincinv(events + 1, 1 - tail) / frames)

    def most_counted_up_to(self, cap: int, repeats: float = 1, tail: float = TAIL) -> float:
        """Return an upper bound on the mean when no frame counts more than `cap`. It holds whatever the bursts."""
        shares = np.minimum(self.false_alarms, cap) / cap
        return cap * clopper_pearson(shares.mean(), effective_size(shares, np.array(self.groups), repeats), tail)[1]
