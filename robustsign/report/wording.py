"""How threats and numbers are put for a reader who knows no machine learning."""

import re
from collections.abc import Iterable, Mapping, Sequence

from robustsign.core.text import listing
from robustsign.results.facts import ModelFacts
from robustsign.results.results import AccuracyFigure
from robustsign.results.statistics import rounded_outwards
from robustsign.threats.description import Description


def percent(share: float) -> str:
    """Write a share in percent, and never round to 100% or to 0% what is not."""
    return f"{100 * (min(max(share, 0.001), 0.999) if 0 < share < 1 else share):.1f}%".replace("100.0", "100")


def span(interval: Sequence[float]) -> str:
    """Write an interval in percent, rounded outwards."""
    return "{:g}–{:g}".format(*rounded_outwards(interval))


def bounded(share: float, bound: str = "measured") -> str:
    """Write a share with ≤ or ≥ for a bound, rounded outwards. At 0% and 100% the sign would only puzzle."""
    if share in (0, 1):
        return f"{share:.0%}"
    down, up = rounded_outwards((share, share))
    return {"upper": f"≤ {up:.1f}%", "lower": f"≥ {down:.1f}%"}.get(bound, percent(share)).replace("100.0", "100")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def few(items: Iterable[str], most: int = 3) -> str:
    """List the first few items and count the rest. Semicolons part them, as titles hold commas."""
    listed = list(items)
    return "; ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def explanation(figure: AccuracyFigure) -> str:
    """Return the threat's sentence, with its strength."""
    sentence, strength = figure.threat.sentence, figure.threat.strength(figure.severity)
    if "{n}" in sentence or not strength:
        return sentence.replace("{n}", str(figure.severity))
    return f"{sentence} At {strength}."


def training_exposure(facts: ModelFacts) -> str:
    """Say what a model trained on beside clean images."""
    exposure = facts.get("exposure")
    if not exposure or not exposure["views"]:
        return "clean images alone" if exposure and exposure["is_complete"] else "not known"
    return listing(list(exposure["views"])) + ("" if exposure["is_complete"] else "; what else is not known")


def title(threats: Mapping[str, Description], name: str, severity: int | None = None) -> str:
    """Return a threat's title, with its strength if a severity is given. A control follows its threat's title."""
    threat = threats[name]
    words = f"{threats[threat.control_of].title}: {threat.title}" if threat.control_of else threat.title
    strength = "" if severity is None else threat.strength(severity)
    return f"{words} ({strength})" if strength else words


def with_titles(threats: Mapping[str, Description], message: str) -> str:
    """In a message meant for the terminal, put titles for the names of threats that are no ordinary words."""

    def titled(word: re.Match[str]) -> str:
        return f"“{title(threats, word[0])}”" if word[0] in threats else word[0]

    return re.sub(r"\w+[_:]\w+", titled, message)
