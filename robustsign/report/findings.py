"""The main findings, in plain sentences made from the results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from robustsign.core.text import listing
from robustsign.report.tables import FEW_IMAGES, confusions, own_figures, strongest_attacks
from robustsign.report.wording import percent, span, title
from robustsign.results import names
from robustsign.results.comparisons import Comparison
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, Verdict, overall
from robustsign.training import hardening


def verdict_sentence(verdicts: Sequence[Verdict]) -> str:
    if not verdicts:
        return "No requirements were given, so there is no verdict."
    failed, open_ = (sum(verdict.outcome == outcome for verdict in verdicts) for outcome in (FAIL, INCONCLUSIVE))
    total = f"{len(verdicts)} requirement check{'s' * (len(verdicts) > 1)}"
    if overall(verdicts) == FAIL:
        return f"{failed} of {total} failed." + f" Another {open_} could not be decided." * bool(open_)
    if overall(verdicts) == INCONCLUSIVE:
        return f"{open_} of {total} could not be decided. None failed."
    unrefuted = sum(verdict.wording == "not refuted" for verdict in verdicts)
    return (
        f"{len(verdicts)} of {total} passed."
        + f" {unrefuted} of them only withstood our attacks, which is no proof." * bool(unrefuted)
    )


def main_findings(results: Results, comparisons: Sequence[Comparison]) -> list[str]:
    findings = _of_one_model(results) if len(results.models) == 1 else _of_several_models(results, comparisons)
    return [*findings, *_of_stickers(results), *_of_envelope(results)]


def _of_stickers(results: Results) -> Iterator[str]:
    headline = results.headline()
    for model, figure in headline.get(names.CERTIFIED, {}).items():
        yield (
            f"For {model}, it is proven on {_stated(results, figure)} of the images that no "
            f"{figure.severity}×{figure.severity} pixel sticker can change the right answer."
        )
    for model, figure in headline.get(names.STICKER_3D, {}).items():
        at_random = percent(headline[names.STICKER_3D_RANDOM][model].accuracy)
        yield (
            f"With a crafted {figure.severity} cm sticker on the sign, {model} still reads {_stated(results, figure)} "
            f"of the views correctly, and {at_random} when that sticker is placed at random."
        )


def _of_envelope(results: Results) -> Iterator[str]:
    if bands := [band for band in results.evidence.envelope if band["n"] >= FEW_IMAGES and band["accuracy"] < 1]:
        worst = min(bands, key=lambda band: band["accuracy"])
        yield (
            f"The weakest band of the operating envelope is {worst['from']} to {worst['to']} "
            f"({worst['title'].lower()}), where {worst['model']} reads {percent(worst['accuracy'])} (n = {worst['n']})."
        )


def _stated(results: Results, figure: AccuracyFigure) -> str:
    at_most = "at most " * (figure.bound == "upper" and figure.accuracy > 0)
    support = f"95% interval {span(results.interval(figure))}, n = {len(figure.images)}"
    return f"{at_most}{percent(figure.accuracy)} ({support}{', unreliable' * (figure.status != 'ok')})"


def _threat(figure: AccuracyFigure) -> str:
    if names.threat_of(figure.condition) == "linf":
        return f"faint noise crafted by an attacker ({figure.severity} of 255 levels)"
    return f"a {figure.severity}×{figure.severity} pixel sticker placed by an attacker"


def _of_one_model(results: Results) -> list[str]:
    model = results.models[0]
    figures = own_figures(results, model)
    findings = [f"On clean images, {model} reads {_stated(results, figures['clean'])} of the signs correctly."]
    if corruptions := [figure for figure in figures.values() if figure.condition in names.CORRUPTIONS]:
        worst, *others = sorted(corruptions, key=lambda figure: figure.accuracy)
        next_worst = [title(figure.condition).lower() for figure in others[:2]]
        findings.append(
            f"Of the weather and camera faults tested, {title(worst.condition).lower()} is the worst, "
            f"leaving {_stated(results, worst)}." + f" Next: {listing(next_worst)}." * bool(next_worst)
        )
    for figure in strongest_attacks(figures):
        findings.append(f"Under {_threat(figure)}, {_stated(results, figure)} stay correct.")
    if every := figures.get(names.EVERY_THREAT):
        findings.append(f"The share of images that survive every threat is {_stated(results, every)}.")
    for mistake in confusions(results, model)[:1]:
        findings.append(
            f"Its commonest mistake is to read {mistake['true']} as {mistake['read_as']} "
            f"(count over all conditions: {mistake['count']})."
        )
    return findings


def _of_several_models(results: Results, comparisons: Sequence[Comparison]) -> list[str]:
    headline, models = results.headline(), results.models
    findings = [f"On clean images, {_range_of(results, list(headline['clean'].values()), comparisons)}"]
    if rows := [list(row.values()) for condition, row in headline.items() if condition in names.CORRUPTIONS]:
        means = [replace(own[0], correct=np.mean([f.correct for f in own], 0)) for own in zip(*rows, strict=True)]
        worst, *_, best = sorted(means, key=lambda figure: figure.accuracy)
        findings.append(
            f"Averaged over the weather and camera faults tested, accuracy runs from {_stated(results, worst)} "
            f"for {worst.model} to {_stated(results, best)} for {best.model}."
        )
        hardest = min(rows, key=lambda row: sum(figure.accuracy for figure in row))
        name = title(hardest[0].condition).lower()
        findings.append(f"The hardest of them is {name}, where {_range_of(results, hardest, comparisons)}")
    strongest = [figure for model in models for figure in strongest_attacks(own_figures(results, model))]
    for threat in ("linf", "sticker"):
        if attacks := [figure for figure in strongest if names.threat_of(figure.condition) == threat]:
            findings.append(f"Under {_threat(attacks[0])}, {_range_of(results, attacks, comparisons)}")
    return findings


def _range_of(results: Results, figures: Sequence[AccuracyFigure], comparisons: Sequence[Comparison]) -> str:
    """An unreliable figure is never called the best while there is a reliable one."""
    best = max(figures, key=lambda figure: (figure.status == "ok", figure.accuracy))
    worst = min(figures, key=lambda figure: figure.accuracy)
    if all(figure.accuracy == best.accuracy for figure in figures):
        return f"every model scores {_stated(results, best)}."
    clear = [{c.first.model, c.second.model} for c in comparisons if c.significant and best in (c.first, c.second)]
    tied = [figure.model for figure in figures if figure.accuracy == best.accuracy and figure.status == best.status]
    return (
        f"the best is {_stated(results, best)} for {listing(tied)}, and the worst {_stated(results, worst)} "
        f"for {worst.model}." + " The gap could be chance." * ({best.model, worst.model} not in clear)
    )


def cautions(results: Results) -> list[str]:
    """What a reader must know before relying on any figure."""
    info, found = results.info, []
    headline = [figure for row in results.headline().values() for figure in row.values()]
    if doubtful := [figure for figure in headline if figure.status != "ok"]:
        named = [f"{figure.model} under {figure.condition}" for figure in doubtful[:3]]
        found.append(
            f"{len(doubtful)} of the attack figures failed a validity check and may be far too high "
            f"({', '.join(named)}{', and more' * (len(doubtful) > 3)}). They are marked unreliable."
        )
    if brief := [name for name, facts in info["models"].items() if facts.get("training", {}).get("profile") == "quick"]:
        who = (
            "The models are"
            if len(brief) == len(results.models) > 1
            else f"{listing(brief)} {'are' if len(brief) > 1 else 'is'}"
        )
        found.append(
            f"{who} briefly trained (the quick profile), so these figures do not show what the methods can reach."
        )
    supervisions = {name: facts.get("training", {}).get("supervision", "") for name, facts in info["models"].items()}
    for supervision in dict.fromkeys(text for text in supervisions.values() if hardening.SUPERVISION in text):
        alike = [name for name, text in supervisions.items() if text == supervision]
        verb = "have" if len(alike) > 1 else "has"
        found.append(f"{listing(alike)} {verb} more supervision than the plain models: {supervision}.")
    if info["data"]["layout"] == "rendered street":
        found.append(
            "The images are rendered, not real: generated street scenes, of which those tested were not trained on. "
            "Confirm the figures on photos."
        )
    elif info["data"]["layout"] == "rendered":
        found.append(
            "The images are synthetic: rendered signs in one scene. The test images only hold back angles between "
            "those trained on, so they test interpolation and say little about roads."
        )
    return found + info["warnings"]
