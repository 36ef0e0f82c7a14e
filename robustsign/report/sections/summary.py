"""The first screen: the verdict, where the models are weakest, and what limits trust in that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from robustsign import __version__
from robustsign.core.text import listing
from robustsign.report.report import FEW_IMAGES, Cell, Report
from robustsign.report.sections import classes, slices
from robustsign.report.wording import counted, few
from robustsign.results.reading_distance import curves_of
from robustsign.results.results import AccuracyFigure, Results
from robustsign.results.verdicts import FAIL, INCONCLUSIVE

TITLE = ""
_WORST = 3
_RENDERED = {
    "street": "The images are rendered, not real: generated street scenes, of which those tested were not "
    "trained on. Confirm the figures on photos.",
    "studio": "The images are synthetic: rendered signs in one scene. The test images only hold back angles between "
    "those trained on, so they test interpolation and say little about roads.",
}


class Weakness(NamedTuple):
    name: str
    cell: Cell
    note: str = ""


def content(report: Report) -> dict[str, object]:
    models = report.results.models
    faced = [figure for model in models for figure in report.threats_to(model)]
    faced += [figure for figure in report.main_figures if not figure.is_of_signs]
    # After `verify`, a threat may have met only the images that a requirement names.
    faced += [
        figure
        for figure in report.results.figures
        if figure.condition not in report.headline and figure.bound != "lower"
        if figure.scope.label and not (figure.scope.read_as or figure.real_images)
    ]
    overall = {
        name: sum(figure.accuracy for figure in row.values()) / len(row) for name, row in report.headline.items()
    }
    threats = [
        Weakness(figure.threat.title, cell, _limits(figure))
        for figure in sorted(faced, key=lambda figure: (figure.accuracy, overall.get(figure.condition, 0)))
        if (cell := report.cell(figure)) and cell.rate < 1
    ]
    rows = sorted((row for model in models for row in classes.table(report, model).rows), key=classes.worst_first)
    signs = [
        Weakness(row.name, cell, heading[0].lower() + heading[1:])
        for row in rows
        for heading, cell in list(row.failing())[:1]
    ]
    weakest = [row for model in models for row in slices.rows(report, model) if row.slice.significant]
    under_threats = [row for model in models for row in slices.rows_under_threats(report, model)]
    return {
        "sentences": list(_verdict_sentences(report)),
        "clean": sorted(filter(None, map(report.cell, report.headline["clean"].values())), key=lambda cell: cell.rate),
        "reading_distances": [curve.in_words() for curve in curves_of(report.results) if len(models) == 1],
        "has_threats": bool(faced),
        "threats": _worst(threats),
        "classes": _worst(signs),
        "slice": min(weakest, key=lambda row: row.slice.accuracy, default=None),
        "slice_under_threat": max(under_threats, key=lambda row: row.slice.gap, default=None),
        "cautions": [*_of_the_evidence(report), *_of_our_models(report.results), *report.results.info["warnings"]],
    }


def _limits(figure: AccuracyFigure) -> str:
    images = f"only {figure.scope.label}" if figure.scope.label else ""
    wrong = ~figure.correct
    legible = "" if figure.legible is None else f"{(wrong & figure.legible).sum():,} of its failures legible"
    return ", ".join(filter(None, (figure.threat.strength(figure.severity), images, legible)))


def _worst(ranked: Iterable[Weakness]) -> tuple[list[Weakness], list[str]]:
    """Return the first few with different names, and the names of any others that are just as bad as the last."""
    distinct: dict[str, Weakness] = {}
    for weakness in ranked:
        distinct.setdefault(weakness.name, weakness)
    shown, others = list(distinct.values())[:_WORST], list(distinct.values())[_WORST:]
    return shown, [other.name for other in others if other.cell.rate == shown[-1].cell.rate]


def _verdict_sentences(report: Report) -> Iterator[str]:
    if report.verdicts:
        outcomes = Counter(verdict.outcome for verdict in report.verdicts)
        total = counted(len(report.verdicts), "requirement" if len(report.results.models) == 1 else "requirement check")
        if outcomes[FAIL]:
            yield f"{outcomes[FAIL]} of {total} failed."
        if outcomes[INCONCLUSIVE]:
            yield f"{outcomes[INCONCLUSIVE]} of {total} could not be decided."
        if not (outcomes[FAIL] or outcomes[INCONCLUSIVE]):
            yield f"{len(report.verdicts)} of {total} passed."
        if unrefuted := sum(verdict.passing_bound == "upper" for verdict in report.verdicts):
            yield f"{unrefuted} only withstood our attacks, which is no proof."
    if report.gate:
        yield report.gate.conclusion()
    if not (report.verdicts or report.gate):
        yield "No requirements were given, so there is no verdict."


def _of_the_evidence(report: Report) -> Iterator[str]:
    results, data = report.results, report.results.info["data"]
    if results.outdated:
        yield "A later command in this folder did not finish, so these results may be out of date."
    for earlier in results.info.get("earlier_verdicts", []):
        yield f"Judged otherwise before, these same results did not pass: {few(earlier['unmet'])}"
    if (release := results.info["versions"]["robustsign"]) != __version__:
        yield f"These results were made by robustsign {release}, whose threats and grading may have changed since."
    if missing := results.info.get("missing_models"):
        yield f"Not tested, as their training failed: {listing(missing)}."
    figures = dict.fromkeys([*report.main_figures, *(verdict.figure for verdict in report.verdicts if verdict.figure)])
    blind_models = results.blind_models
    for model, reason in blind_models.items():
        yield f"Every figure of {model} is unreliable: {reason}."
    unreliable = [figure for figure in figures if figure.status != "ok" and figure.model not in blind_models]
    if doubtful := [f"{figure.model} under “{report.title(figure.condition)}”" for figure in unreliable]:
        yield f"Unreliable, as the attack failed a check and its figure may be far too high: {few(doubtful)}."
    if seen := dict.fromkeys(f"“{report.title(f.condition)}”" for f in figures if results.was_trained_on(f)):
        yield f"Figures marked “trained on” are under threats of a kind that the model met in training: {few(seen)}."
    sizes = [
        *((len(figure.images), f"“{report.title(figure.condition)}”") for figure in report.main_figures),
        *((verdict.n, f"“{report.with_titles(verdict.title)}”") for verdict in report.verdicts if verdict.figure),
    ]
    if small := dict.fromkeys(f"{name} ({size})" for size, name in sorted(sizes) if size < FEW_IMAGES):
        yield f"Small samples, of under {FEW_IMAGES} images: {few(small)}."
    if untested := sorted(set(range(len(data["classes"]))) - set(results.images.label)):
        yield f"No image was tested of these classes: {few(map(results.class_name, untested))}."
    if results.repeats:
        yield f"The intervals assume that no physical sign has more than {results.repeats.most} frames."
    elif not data["groups_known"]:
        yield "Groups are unknown: if several images show one physical sign, the true intervals are wider than these."
    if results.rendered_scene:
        yield _RENDERED[results.rendered_scene]


def _of_our_models(results: Results) -> Iterator[str]:
    ours = {name: facts["training"] for name, facts in results.info["models"].items() if "training" in facts}

    def named(names: list[str], singular: str, plural: str) -> str:
        who = "The models" if len(names) == len(results.models) > 2 else listing(names)
        return f"{who} {plural if len(names) > 1 else singular}"

    if brief := [name for name, training in ours.items() if training["profile"] == "quick"]:
        yield f"{named(brief, 'is', 'are')} briefly trained, so these figures do not show what the methods can reach."
    if unsettled := [name for name, training in ours.items() if not training["converged"]]:
        yield f"{named(unsettled, 'was', 'were')} not shown to have converged: longer training may change the figures."
    hardened = {name: training["supervision"] for name, training in ours.items() if training.get("hardened")}
    for supervision in dict.fromkeys(hardened.values()):
        alike = [name for name in hardened if hardened[name] == supervision]
        yield f"{named(alike, 'has', 'have')} more supervision than the plain models: {supervision}."
