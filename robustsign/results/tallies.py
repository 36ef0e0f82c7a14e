"""What a requirement counts over whole frames, in the unit of its limit."""

from dataclasses import dataclass
from math import ceil, floor

from robustsign.results.false_alarms import FrameCounts


@dataclass(frozen=True)
class Tally:
    counts: FrameCounts
    fault: str  # one of those that are counted
    per: str = "frame"
    part: str = "frame"  # in each of which they are counted
    parts_per_unit: float = 1
    extent: str = ""  # of all the parts, where their number does not say it

    @property
    def rate(self) -> float:
        return self.counts.per_frame * self.parts_per_unit

    @property
    def total_in_words(self) -> str:
        counts = self.counts.false_alarms
        return f"{sum(counts):,} in {self.extent or f'{len(counts):,} frames'}"

    def interval(self, repeats: float, tail: float) -> tuple[float, float]:
        low, high = self.counts.interval(repeats, tail)
        return low * self.parts_per_unit, high * self.parts_per_unit

    def capped_bound(self, limit: float, repeats: float, tail: float) -> tuple[float, str]:
        """Return the bound that a pass can rest on, and what it is about in words.

        No sample bounds a mean whose terms have no bound, as a burst can always be rarer and larger.
        """
        cap = floor(limit / self.parts_per_unit) + 1
        high = self.counts.most_counted_up_to(cap, repeats, tail)
        most = ceil(1000 * high) / 1000
        about = f"the share of {self.part}s with any {self.fault}, which is at most {most:.1%}"
        if cap > 1:
            about = f"the first {cap} {self.fault}s of each {self.part}, which come to at most {most:g} per {self.part}"
        return high * self.parts_per_unit, about


def tally_of(count: str | None, frames: FrameCounts | None, is_video: bool) -> Tally | str:
    """Return the tally that a requirement's `count` names, or else why the results have none."""
    if not frames:
        return "The data has no boxes, so false alarms cannot be told from signs."
    if count == "false_alarms":
        return Tally(frames, "false alarm")
    if count == "imagined":
        if imagined := frames.only_imagined():
            return Tally(imagined, "imagined sign")
        return "These results do not tell imagined signs from misread ones. Make them again."
    if phantoms := frames.phantoms:
        extent = f"{phantoms.seconds:,.1f} s"
        return Tally(phantoms.by_stretch(), "phantom", "minute", "2 s period", phantoms.stretches_per_minute, extent)
    if is_video:
        return "Phantoms are counted only where every frame of the video is labelled and was tested."
    return "Phantoms are counted per minute, so they need a video as --data."
