"""What a run tried and what it left untried, in few enough words for the first screen."""

from collections.abc import Sequence

from robustsign.results.derived import EVERY_THREAT
from robustsign.results.results import AccuracyFigure, Results
from robustsign.threats.description import Description, parts_of


def untried(results: Results, figures: Sequence[AccuracyFigure]) -> list[str]:
    """Return the kinds of threat that none of these figures is of. Those in a suite stand for the others."""
    ran = {figure.threat.family for figure in figures} | {figure.condition for figure in figures}
    ran |= {results.threats[name].family for figure in figures if (name := figure.threat.held_form_of)}
    lacking = [
        threat
        for threat in results.threats.values()
        if threat.is_offered and len(parts_of(threat.name)) == 1 and not {threat.name, threat.family} & ran
        if "decision" not in threat.settings and (results.of_detectors or not threat.counts_frames)
        if threat.name not in (EVERY_THREAT.name, "drive", "l2_worst", "sticker_3d")
    ]
    corruptions = sum(threat.in_benchmark for threat in lacking)
    total = sum(threat.in_benchmark for threat in results.threats.values())
    kinds = {threat.family or threat.name: _kind_of(threat) for threat in reversed(lacking) if not threat.in_benchmark}
    words = list(dict.fromkeys(reversed(kinds.values())))
    of_camera = "all" if corruptions == total else f"{corruptions} of the"
    return [f"{of_camera} {total} kinds of weather, blur and noise", *words] if corruptions else words


def _kind_of(threat: Description) -> str:
    if threat.suite == "range":
        return "the reading distance"
    return threat.title.partition(",")[0].lower().replace("plain sticker", "stickers")
