"""For models that decide from a few latents: what each stands for, and which of them a threat moves."""

from functools import partial
from typing import NamedTuple

from robustsign.report import charts
from robustsign.report.report import Report
from robustsign.results.evidence import Latents

TITLE = "Inside the models"


class Inside(NamedTuple):
    latents: Latents
    traversals: str
    circuit: str


def content(report: Report) -> dict[str, object]:
    insides = {model: _inside(report, latents) for model, latents in report.results.evidence.latents.items()}
    return {"insides": insides} if insides else {}


def _inside(report: Report, latents: Latents) -> Inside:
    draw, path, failure = report.pictures.drawn, latents.get("traversals"), latents.get("failure")
    return Inside(
        latents,
        draw("png", lambda: report.results.pictures[path]) if path else "",
        draw("svg+xml", partial(charts.circuit, failure["circuit"])) if failure else "",
    )
