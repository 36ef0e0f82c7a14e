"""Each model's accuracy under each threat, worst first."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from robustsign.report.report import Cell, Report
from robustsign.report.wording import training_exposure
from robustsign.results.derived import EVERY_THREAT
from robustsign.results.results import AccuracyFigure

TITLE = "Accuracy under each threat"


class ThreatRow(NamedTuple):
    figure: AccuracyFigure  # any of the row's, to describe the threat
    sample: str
    cells: dict[str, Cell | None]  # by model
    replaced: list[str]  # the models for which a stronger attack stands in


def content(report: Report) -> dict[str, object]:
    def place(condition: str) -> tuple[bool, bool, float]:
        """Sort clean images first, the combination of all threats last, and a control after its threat."""
        figures = report.headline[report.results.threats[condition].control_of or condition].values()
        return condition != "clean", condition == EVERY_THREAT.name, fmean(figure.accuracy for figure in figures)

    rows = [row for condition in sorted(report.headline, key=place) for row in _rows(report, condition)]
    required: dict[str, dict[str, AccuracyFigure]] = {}
    for figure in sorted(report.results.required_figures, key=lambda figure: figure.accuracy):
        required.setdefault(report.heading(figure), {})[figure.model] = figure
    rows += [_row(report, figures) for figures in required.values()]
    return {
        "main": [row for row in rows if len(row.replaced) < len(row.cells)],
        "weaker": [row for row in rows if row.replaced],
        "exposures": {model: training_exposure(facts) for model, facts in report.results.info["models"].items()},
        "mean_errors": {m: mean for m in report.results.models if (mean := report.results.mean_corruption_error(m))},
    }


def _rows(report: Report, condition: str) -> Iterator[ThreatRow]:
    """Yield a row for each severity, as models of different sizes get stickers of different sides."""
    figures = report.headline[condition]
    for severity in sorted({figure.severity for figure in figures.values()}):
        yield _row(report, {model: figure for model, figure in figures.items() if figure.severity == severity})


def _row(report: Report, figures: Mapping[str, AccuracyFigure]) -> ThreatRow:
    first = next(iter(figures.values()))
    return ThreatRow(
        first,
        report.pictures.stored(report.results.evidence.samples.get(first.condition)),
        {model: report.cell(figure) for model, figure in figures.items()},
        [model for model, figure in figures.items() if figure in report.replaced and figure.is_headline],
    )
