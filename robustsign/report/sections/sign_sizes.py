"""For detectors: the share of signs that are found and read, against their width in the frame."""

from collections.abc import Mapping, Sequence
from functools import partial
from io import BytesIO

import numpy as np
from matplotlib.ticker import PercentFormatter

from robustsign.core.plots import SERIES
from robustsign.report import charts
from robustsign.report.report import Cell, Report
from robustsign.results.results import AccuracyFigure

TITLE = "Recall by the sign's size"
_EDGES = (16, 32, 64, 128, 256)  # px
_BANDS = ("under 16", "16–31", "32–63", "64–127", "128–255", "256 or more")
Bands = Mapping[str, Cell]


def content(report: Report) -> dict[str, object]:
    clean = {model: figure for model, figure in report.headline["clean"].items() if figure.frames}
    if not clean:
        return {}
    cells = {model: _by_width(report, figure) for model, figure in clean.items()}
    bands = [band for band in _BANDS if any(band in own for own in cells.values())]
    images = {}
    for model in clean:
        threats = [_by_width(report, f) for f in report.threats_to(model) if f.bound == "measured"]
        images[model] = report.pictures.drawn("svg+xml", partial(_chart, bands, cells[model], threats))
    return {"bands": bands, "cells": cells, "images": images}


def _by_width(report: Report, figure: AccuracyFigure) -> Bands:
    places = np.digitize(report.results.properties.width.loc[figure.images], _EDGES)
    title = report.title(figure.condition, figure.severity)
    cells = {b: report.cell_of_part(figure, places == n, f"{title}, signs {b} px wide") for n, b in enumerate(_BANDS)}
    return {band: cell for band, cell in cells.items() if cell}


def _chart(bands: Sequence[str], clean: Bands, threats: Sequence[Bands]) -> bytes:
    with charts.axes_in(file := BytesIO(), (6.8, 2.6), (0.1, 0.18, 0.58, 0.78)) as axes:
        for number, cells in enumerate(threats):
            x, y = [bands.index(band) for band in cells], [cell.rate for cell in cells.values()]
            axes.plot(x, y, ".-", color="#b4bcc6", linewidth=0.8, label="" if number else "Each measured threat")
        x, y = [bands.index(band) for band in clean], [cell.rate for cell in clean.values()]
        errors = np.abs(np.array([cell.interval for cell in clean.values()]).T - y)
        axes.errorbar(x, y, errors, color=SERIES[0][0], marker="o", capsize=3, label="Clean, with its\n95% interval")
        axes.set_xticks(range(len(bands)), bands)
        axes.set(xlabel="the sign's width in the frame, in pixels", xlim=(-0.3, len(bands) - 0.7), ylim=(-0.03, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False)
    return file.getvalue()
