"""What limits trust in the figures, just below the first screen's answer."""

from collections.abc import Iterator

from robustsign import __version__
from robustsign.core.text import listing
from robustsign.report.report import FEW_IMAGES, Report
from robustsign.report.wording import few
from robustsign.results.results import Results

TITLE = ""
_RENDERED = {
    "street": "The images are rendered, not real: generated street scenes, of which those tested were not "
    "trained on. Confirm the figures on photos.",
    "studio": "The images are synthetic: rendered signs in one scene. The test images only hold back angles between "
    "those trained on, so they test interpolation and say little about roads.",
}


def content(report: Report) -> dict[str, object]:
    return {"cautions": [*_of_the_evidence(report), *_of_our_models(report.results), *report.results.info["warnings"]]}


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
    # A class that a model can answer counts too, though the data lacks it.
    finds_any_sign = all(len(results.class_table.rows_of_outputs(model)) == 1 for model in results.models)
    classes = len(data["classes"] if finds_any_sign else results.classes)
    if untested := sorted(set(range(classes)) - set(results.images.label)):
        names = few(map(results.class_name, untested))
        yield f"No image was tested of {len(untested)} of the {classes} classes: {names}."
    if results.repeats:
        yield f"The intervals assume that no physical sign has more than {results.repeats.most} frames."
    elif not data["groups_known"]:
        yield "The data does not say which images show one and the same sign. If several do, the figures are less sure."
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
