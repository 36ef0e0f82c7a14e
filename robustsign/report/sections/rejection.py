"""Wrong answers against answers given, for models that may withhold a doubtful one."""

from functools import partial

from robustsign.report import charts
from robustsign.report.report import Report
from robustsign.results.evidence import RejectionPoint
from robustsign.results.results import AccuracyFigure

TITLE = "When a model may say “I don't know”"
_LEVELS = (0, 0.01, 0.05, 0.2)  # of withheld validation images, for the table


def content(report: Report) -> dict[str, object]:
    points: dict[str, dict[AccuracyFigure, list[RejectionPoint]]] = {}
    for point in report.results.evidence.rejection:
        figure = report.headline[point["condition"]][point["model"]]
        points.setdefault(figure.model, {}).setdefault(figure, []).append(point)
    drawn = {m: report.pictures.drawn("svg+xml", partial(charts.error_against_coverage, points[m])) for m in points}
    return {"points": points, "charts": drawn, "levels": _LEVELS} if points else {}
