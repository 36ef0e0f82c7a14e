"""Accuracy as each threat grows, where it ran at several strengths."""

from functools import partial
from typing import NamedTuple

from robustsign.core.plots import SERIES
from robustsign.report import charts
from robustsign.report.report import Cell, Report
from robustsign.threats.description import Description

TITLE = "As threats grow"


class Curve(NamedTuple):
    threat: Description
    image: str
    points: list[Cell]


def content(report: Report) -> dict[str, object]:
    results, curves = report.results, []
    by_threat: dict[str, dict[str, list[Cell]]] = {}
    for f in sorted(results.general_figures, key=lambda figure: figure.severity):
        by_model = by_threat.setdefault(f.threat.curve_of or f.condition, {model: [] for model in results.models})
        by_model[f.model].append(Cell(f, f.accuracy, results.interval(f), len(f.images)))
    for name, threat in results.threats.items():
        series = list(by_threat.get(name, {}).values())
        if threat.suite != "range" and any(len(points) > 1 for points in series):  # the range has its own section
            axis = f"severity, of {threat.highest_severity}" if threat.highest_severity else threat.plain_unit
            image = report.pictures.drawn("svg+xml", partial(charts.curves, series, axis))
            curves.append(Curve(threat, image, [point for points in series for point in points]))
    return {"curves": curves, "series": SERIES} if curves else {}
