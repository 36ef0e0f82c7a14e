"""Checks of whether an attack's figure can be believed (Carlini et al., 2019)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from robustsign.attacks.outcome import Details


def beyond_tolerance(count: int, images: int) -> bool:
    """Return whether `count` is too many to overlook: over 2% of the images, and over two."""
    return count > max(2, 0.02 * images)


@dataclass(frozen=True)
class Check:
    """One reason to distrust a figure, found in the details that an attack noted for each image."""

    name: str
    counts: Callable[[bool, Details], Any]  # given an image's correctness and details
    complaint: str  # the reason shown if it fails, where {images} becomes their number
    tolerant: bool = False  # whether a few images may speak against the figure: see `beyond_tolerance`
    needs: str | None = None  # the detail that shows that it could be made; without that it is left out
    most_survivors_suffice: bool = False  # to fail a tolerant check, however few they are
    one_in: int = 1  # for a check made on a sample: the images that each checked one stands for
    counts_inherited: bool = False  # also images that a weaker attack broke, where this one shares its weakness

    def fails(self, count: int, correct: Sequence[bool]) -> bool:
        """Return whether the check fails if `count` images speak against the figure.

        With none left standing, nothing is overstated.
        """
        if not self.tolerant or (self.most_survivors_suffice and 2 * count > sum(correct)):
            return any(correct) and count > 0
        return any(correct) and beyond_tolerance(self.one_in * count, len(correct))


@dataclass(frozen=True)
class Finding:
    """The result of one check on one figure."""

    check: str
    passed: bool
    count: int  # of the images that speak against the figure
    reason: str = ""


# These apply to every attack and certificate.
GENERAL_CHECKS = (
    Check(
        "usable gradients",
        lambda correct, details: correct and details.get("no_gradient"),
        "the attack had no gradient to follow (none, zero or NaN) on {images} that it did not break",
    ),
    Check(
        "true gradients",
        lambda correct, details: correct and details.get("wrong_gradient"),
        "the gradient is cut in part or wrong: the model does not change as it says on {images} that it did not break",
        tolerant=True,
        needs="wrong_gradient",
        most_survivors_suffice=True,
    ),
    Check(
        "repeatable outputs",
        lambda correct, details: correct and details.get("random_outputs"),
        "the model's outputs are random, so {images} may have stood by luck",
    ),
    Check(
        "sticker fits",
        lambda correct, details: correct and details.get("placements") == 0,
        "the sticker fits nowhere on the sign in {images}",
        needs="placements",
    ),
)

# Our own attacks submit only what looks promising. Of a user's, this is all that shows whether it searched.
TRIES_EVERY_IMAGE = Check(
    "tries every image",
    lambda correct, details: correct and details.get("untried"),
    "the attack proposed no change to {images} that it did not break",
)


def validate(checks: Sequence[Check], correct: Sequence[bool], details: Sequence[Details]) -> list[Finding]:
    """Run the general checks, and an attack's own `checks`."""
    outcomes = list(zip(correct, details, strict=True))
    findings = []
    for check in (*GENERAL_CHECKS, *checks):
        counted = [outcome for outcome in outcomes if check.counts_inherited or not outcome[1].get("inherited")]
        was_made = check.needs is None or any(check.needs in noted for _, noted in counted)
        if was_made:
            count = sum(bool(check.counts(*outcome)) for outcome in counted)
            failed = check.fails(count, correct)
            reason = check.complaint.format(images=_images(count)) if failed else ""
            findings.append(Finding(check.name, not failed, count, reason))
    return findings


def compare_with(rival: str, extra_broken: int, images: int) -> Finding:
    """Check an attack against `rival`, which broke `extra_broken` of its survivors."""
    failed = beyond_tolerance(extra_broken, images)
    reason = f"the attack {rival} broke {_images(extra_broken)} that this attack missed" if failed else ""
    return Finding(f"not beaten by {rival}", not failed, extra_broken, reason)


def _images(count: int) -> str:
    return f"{count} image{'' if count == 1 else 's'}"
