"""What the figures assume, how the attacks were checked, and what was not tested."""

from collections.abc import Iterator, Sequence

from robustsign.core.errors import some
from robustsign.models.card import RIG
from robustsign.report.report import Report
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.results import AccuracyFigure

TITLE = "How far to trust it"
_NEVER_TESTED = (
    "Stickers, paint or damage on real signs.",
    "Real weather and light: the corruptions are simulated.",
    "Attacks on the training data or the software.",
)
_NOT_FOR_CLASSIFIERS = "Failures to find the sign in the scene, and signs of other classes."
_NOT_FOR_DETECTORS = "Whatever the system does with a sign beyond detecting it, such as checking it against a map."


def content(report: Report) -> dict[str, object]:
    checked = [figure for figure in report.results.figures if figure.findings]
    attacks = [figure for figure in checked if figure.bound != "measured" or figure.condition == EVERY_THREAT.name]
    listed = [figure for figure in attacks if figure.is_headline or figure.scope.label or figure.status != "ok"]
    listed.sort(key=lambda figure: figure.status == "ok")
    models = report.results.info["models"].values()
    beyond = _NOT_FOR_DETECTORS if report.results.of_detectors else _NOT_FOR_CLASSIFIERS
    return {
        "budgets": list(dict.fromkeys(report.title(f.condition, f.severity) for f in listed if not f.threat.curve_of)),
        "has_region": any("sticker_region" in figure.threat.settings for figure in attacks),
        "searches": list(_searches(attacks)),
        "checked": [(figure, _repairs(figure)) for figure in listed if figure not in report.replaced],
        "weaker": [(figure, _repairs(figure)) for figure in listed if figure in report.replaced],
        "sizes": list(dict.fromkeys("{}×{}".format(*facts["input_size"]) for facts in models)),
        "not_tested": [*_left_out(report), *_NEVER_TESTED, beyond],
    }


def _searches(attacks: Sequence[AccuracyFigure]) -> Iterator[str]:
    """Say whether the square stickers were tried everywhere."""
    stickers = [f for f in attacks if f.left_positions_untried or (f.threat.family, f.bound) == ("sticker", "upper")]
    partial = dict.fromkeys(figure.model for figure in stickers if figure.left_positions_untried)
    if whole := dict.fromkeys(figure.model for figure in stickers if figure.model not in partial):
        yield f"The search for a sticker's place was exhaustive{f' for {some(whole)}' if partial else ''}."
    if partial:
        yield f"The search for a sticker's place was not exhaustive for {some(partial)}: an untried one may do harm."


def _repairs(figure: AccuracyFigure) -> list[str]:
    return list(dict.fromkeys(repair for details in figure.details or () for repair in details.get("repairs", ())))


def _left_out(report: Report) -> Iterator[str]:
    results = report.results
    for model in results.models:
        if lacking := [report.title(e["condition"]) for e in results.info["not_measured"] if e["model"] == model]:
            is_rig = results.info["models"][model]["format"] == RIG
            cause = "answers only a handout" if is_rig else "gives no gradients"
            yield f"For {model}, which {cause}: {'; '.join(lacking)}."
    offered = [t for t in results.threats.values() if not (t.curve_of or t.control_of or t.name == EVERY_THREAT.name)]
    offered = [threat for threat in offered if results.of_detectors or not threat.counts_frames]
    absent, ran = [t for t in offered if t.name not in report.headline], {f.condition for f in results.figures}
    if partly := [threat.title for threat in absent if threat.name in ran]:
        yield f"Beyond the images that a requirement names: {'; '.join(partly)}."
    never = [threat for threat in absent if threat.name not in ran]
    for suite in sorted({threat.suite for threat in never}):
        titles = "; ".join(threat.title for threat in never if threat.suite == suite)
        yield f"Left out, from --suite {suite}: {titles}." if suite else f"Left out of this run: {titles}."
