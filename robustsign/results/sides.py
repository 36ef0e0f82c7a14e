"""What tells the two runs of a comparison apart, beside their figures."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from robustsign.results.results import Results


class Difference(NamedTuple):
    what: str
    before: str
    now: str


def sides_of(old: Results, new: Results) -> list[Difference]:
    """Return each run's date and models, and every setting in which the two differ."""
    before, now = (dict(_identity(results)) for results in (old, new))
    rows = [Difference(what, before[what], now[what]) for what in before]
    before, now = (dict(_settings(results)) for results in (old, new))
    return rows + [Difference(key, before[key], now[key]) for key in before if now.get(key, before[key]) != before[key]]


def _identity(results: Results) -> Iterator[tuple[str, str]]:
    info = results.info
    time = info["created"].replace("T", " ").removesuffix("+00:00")
    yield "Made", f"{time} UTC, by robustsign {info['versions']['robustsign']}"
    yield "Model", "; ".join(facts["source"] or name for name, facts in info["models"].items())
    yield "SHA-256", "; ".join((facts["sha256"] or "none")[:16] for facts in info["models"].values())


def _settings(results: Results) -> Iterator[tuple[str, str]]:
    settings = results.info["settings"]
    yield from _as_flags({"seed": settings["seed"]} | settings["attack"])
    for name, facts in results.info["models"].items():
        whose = f" of {name}" if len(results.models) > 1 else ""
        used = {**facts.get("preprocessing", {}), **facts.get("detector", {})}
        yield from ((flag + whose, value) for flag, value in _as_flags(used))


def _as_flags(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str("" if value is None else value)
        yield key.replace("_", "-"), text or "not given"
