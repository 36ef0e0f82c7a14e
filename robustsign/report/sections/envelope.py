"""Clean accuracy by the conditions in which street images were rendered."""

import numpy as np

from robustsign.report.report import Cell, Report
from robustsign.results.evidence import Band

TITLE = "Operating envelope"


def content(report: Report) -> dict[str, object]:
    tables: dict[str, dict[tuple[float, float], dict[str, Cell | None]]] = {}  # by title, band and model
    for band in sorted(report.results.evidence.envelope, key=lambda band: (band["title"], band["from"])):
        bands = tables.setdefault(band["title"], {})
        bands.setdefault((band["from"], band["to"]), {})[band["model"]] = _cell(report, band)
    return {"tables": tables} if tables else {}


def _cell(report: Report, band: Band) -> Cell | None:
    figure, properties = report.headline["clean"][band["model"]], report.results.properties
    if band["attribute"] in properties:
        values = np.abs(properties[band["attribute"]].loc[figure.images].to_numpy())
        if (rows := (band["from"] <= values) & (values < band["to"])).sum() == band["n"]:
            return report.cell_of_part(figure, rows, f"{band['title']}: {band['from']} to {band['to']}")
    # Which images the band holds is not known, so it leads to none.
    return Cell(figure, band["accuracy"], (band["ci_low"], band["ci_high"]), band["n"])
