"""The printable stickers, one for each class."""

from robustsign.report.report import Report

TITLE = "Stickers to print"


def content(report: Report) -> dict[str, object]:
    stickers, figures = report.results.evidence.stickers_universal, report.headline.get("sticker_universal", {})
    by_model = {
        figure: own for model, figure in figures.items() if (own := [s for s in stickers if s["model"] == model])
    }
    return {"stickers": by_model, "cross_validated": any(s["cross_validated"] for s in stickers)} if by_model else {}
