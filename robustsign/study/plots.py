"""A study's plots, as PNG bytes."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import ceil
from typing import Any

import pandas as pd

from robustsign.disentanglement.measure import TITLES
from robustsign.report.charts import SERIES, panels, relevance_bars
from robustsign.study.running import Entry

Rows = Mapping[str, Sequence[Entry]]  # the finished trials of each row
_COLUMNS = 5


def against_robustness(table: pd.DataFrame) -> bytes:
    styles = [(colour, marker) for marker, (colour, _, _) in product("os^vDPX", SERIES)]
    with panels(file := [], 1, 2, (4.6, 4), sharey=True) as (drawing, axes):
        for axis, metric in zip(axes, ("mig", "dci"), strict=True):
            for index, (row, own) in enumerate(table.dropna(subset="robust").groupby("row", sort=False)):
                colour, marker = styles[index % len(styles)]
                axis.scatter(own[metric], own.robust, 28, colour, marker, label=row if metric == "mig" else None)
            axis.set(xlabel=TITLES[metric], xlim=(-0.02, 1), ylim=(0, 1))
        axes[0].set_ylabel("robust accuracy")
        drawing.legend(loc="outside right upper", frameon=False, fontsize=8)
    return file[0]


def training_curves(rows: Rows) -> bytes:
    """A line per seed: the reconstruction error, and dashed the KL."""
    with _per_row(file := [], rows) as (drawing, axes):
        for axis, (row, entries) in zip(axes, rows.items(), strict=False):
            for index, entry in enumerate(entries):
                history, colour = pd.DataFrame((entry.record or {})["history"]), SERIES[index % len(SERIES)][0]
                axis.plot(history.step, history.reconstruction, color=colour, linewidth=1)
                axis.plot(history.step, history.kl.map(sum), "--", color=colour, linewidth=1)
            axis.set(title=row, yscale="log")
        drawing.supxlabel("step; solid: reconstruction error, dashed: KL", fontsize=9)
    return file[0]


def relevance(rows: Rows) -> bytes:
    with _per_row(file := [], rows) as (drawing, axes):
        for axis, (row, entries) in zip(axes, rows.items(), strict=False):
            relevance_bars(axis, (entries[0].record or {})["relevance"])
            axis.set_title(row)
        drawing.supxlabel("latent; bars: KL, line: its threshold, dots: learned relevance (right axis)", fontsize=9)
    return file[0]


def _per_row(file: list[bytes], rows: Rows) -> Any:
    columns = min(_COLUMNS, len(rows))
    return panels(file, ceil(len(rows) / columns), columns, (max(2.2, 6 / columns), 2), len(rows), sharey=True)
