"""The stickers that were rendered onto the signs, one for each class."""

from robustsign.report.report import Report

TITLE = "Stickers on the sign itself"


def content(report: Report) -> dict[str, object]:
    stickers = report.results.evidence.stickers_3d
    # Their threat is the one that has a control.
    figures = {
        figure.model: report.headline[figure.threat.control_of][figure.model]
        for figure in report.main_figures
        if figure.threat.control_of
    }
    by_model = {
        figure: own for model, figure in figures.items() if (own := [s for s in stickers if s["model"] == model])
    }
    return {"stickers": by_model} if by_model else {}
