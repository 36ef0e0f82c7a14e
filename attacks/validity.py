"""Checks of whether an attack's figure can be believed (Carlini et al., 2019)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Details = Mapping[str, Any]


def beyond_tolerance(count: int, images: int) -> bool:
    """One attack beats another, or more steps help, at over 2% of the images and over two."""
    return count > max(2, 0.02 * images)


@dataclass(frozen=True)
class Check:
    name: str
    conditions: tuple[str, ...]
    counts: Callable[[bool, Details], Any]  # given an image's correctness and details
    complaint: str
    tolerant: bool = False
    needs: str | None = None  # the detail that shows that it could be made; without that it is left out


@dataclass(frozen=True)
class Finding:
    check: str
    passed: bool
    count: int  # of the images that speak against the figure
    reason: str = ""


_LINF = ("pgd_linf", "linf_worst")
_STICKERS = ("sticker", "sticker_optimized", "sticker_3d")
CHECKS = (
    Check(
        "usable gradients",
        (*_LINF, "sticker_optimized", "sticker_3d", "torchattacks"),
        lambda correct, details: correct and details.get("no_gradient"),
        "the attack had no gradient to follow (none, zero or NaN) on {images} that it left standing",
    ),
    Check(
        "repeatable outputs",
        (*_LINF, *_STICKERS, "sticker_certified", "torchattacks"),
        lambda correct, details: correct and details.get("random_outputs"),
        "the model's outputs are random, so {images} may have stood by luck",
    ),
    Check(
        "gradient-free search no stronger",
        ("linf_worst",),
        lambda _, details: details.get("attack") == "square",
        "a search without gradients broke {images} that the gradient attacks missed",
        needs="tried_gradients",
        tolerant=True,
    ),
    Check(
        "gradients lead the right way",
        ("linf_worst",),
        lambda _, details: details.get("search_came_closer"),
        "the gradients mislead: a search without them came closer to breaking {images}",
        needs="search_came_closer",
        tolerant=True,
    ),
    Check(
        "transfer no stronger",
        ("linf_worst",),
        lambda _, details: details.get("attack") == "transfer",
        "examples made for another model broke {images} that the gradient attacks missed",
        needs="tried_transfer",
        tolerant=True,
    ),
    Check(
        "enough steps",
        ("pgd_linf",),
        lambda _, details: details.get("late"),
        "more steps were still helping: {images} fell in the second half of the attack",
        tolerant=True,
    ),
    Check(
        "enough steps",
        ("linf_worst",),
        lambda _, details: details.get("late_in_cascade"),
        "more steps were still helping: {images} fell only to the longest attack",
        needs="tried_gradients",
        tolerant=True,
    ),
    Check(
        "unbounded attack reaches zero",
        _LINF,
        lambda _, details: details.get("survives_unbounded"),
        "the attack failed on {images} even with no limit on the change",
    ),
    Check(
        "sticker fits",
        _STICKERS,
        lambda correct, details: correct and details.get("placements") == 0,
        "the sticker fits nowhere on the sign in {images}",
        needs="placements",
    ),
)


def validate(condition: str, correct: Sequence[bool], details: Sequence[Details]) -> list[Finding]:
    """Run the checks that apply to a condition. With no image left standing, nothing is overstated."""
    own = [outcome for outcome in zip(correct, details, strict=True) if not outcome[1].get("inherited")]
    findings = []
    for check in CHECKS:
        was_made = check.needs is None or any(check.needs in noted for _, noted in own)
        if condition.split(":")[0] in check.conditions and was_made:
            count = sum(bool(check.counts(*outcome)) for outcome in own)
            failed = any(correct) and (beyond_tolerance(count, len(correct)) if check.tolerant else count > 0)
            reason = check.complaint.format(images=_images(count)) if failed else ""
            findings.append(Finding(check.name, not failed, count, reason))
    return findings


def compare_with(rival: str, extra_broken: int, images: int) -> Finding:
    """For an attack of whose survivors `rival` broke `extra_broken`."""
    failed = beyond_tolerance(extra_broken, images)
    reason = f"the attack {rival} broke {_images(extra_broken)} that this attack missed" if failed else ""
    return Finding(f"not beaten by {rival}", not failed, extra_broken, reason)


def _images(count: int) -> str:
    return f"{count} image{'' if count == 1 else 's'}"
