"""Where each model is weakest. Models are never mixed."""

from collections.abc import Iterable
from typing import NamedTuple

from robustsign.report.report import TOO_FEW_TO_RANK, Cell, Report
from robustsign.report.sections import classes, slices
from robustsign.report.wording import counted
from robustsign.results.results import AccuracyFigure
from robustsign.results.verdicts import worst_of

TITLE = ""
_WORST = 3


class Weakness(NamedTuple):
    name: str
    cell: Cell
    note: str = ""


class Worst(NamedTuple):
    shown: list[Weakness]
    tied: list[str]  # the names of any others that are just as bad as the last
    otherwise: str  # what to say if there is none


class OfModel(NamedTuple):
    outcome: str  # of its requirements; empty without any
    clean: Cell | None
    threats: Worst
    classes: Worst
    slice: slices.SliceRow | None
    slice_under_threat: slices.SliceRow | None


def content(report: Report) -> dict[str, object]:
    return {"summaries": {model: _of_model(report, model) for model in report.results.models}}


def _of_model(report: Report, model: str) -> OfModel:
    outcomes = [verdict.outcome for verdict in report.verdicts if verdict.model == model]
    weakest = [row for row in slices.rows(report, model) if row.slice.significant]
    return OfModel(
        worst_of(outcomes) if outcomes else "",
        report.cell(report.headline["clean"][model]),
        _worst_threats(report, model),
        _worst_classes(report, model),
        min(weakest, key=lambda row: row.slice.accuracy, default=None),
        max(slices.rows_under_threats(report, model), key=lambda row: row.slice.gap, default=None),
    )


def _worst_threats(report: Report, model: str) -> Worst:
    faced = report.threats_to(model) + [
        one for one in report.shown_figures if one.model == model and not one.is_of_signs
    ]
    weaknesses = [
        Weakness(figure.threat.title, cell, _limits(figure))
        for figure in sorted(faced, key=lambda figure: figure.accuracy)
        if (cell := report.cell(figure)) and cell.rate < 1
    ]
    tried = counted(len({figure.condition for figure in faced}), "threat")
    return _worst(weaknesses, f"No image failed under the {tried} tried." if faced else "No threat was tried.")


def _worst_classes(report: Report, model: str) -> Worst:
    rows = sorted(classes.table(report, model).rows, key=classes.worst_first)
    weaknesses = [
        Weakness(row.name, cell, heading[0].lower() + heading[1:])
        for row in rows
        for heading, cell in [failing for failing in row.failing() if failing[1].n >= TOO_FEW_TO_RANK][:1]
    ]
    has_failures = any(row.link for row in rows)
    too_few = f"The classes that failed have too few images to rank, under {TOO_FEW_TO_RANK} each."
    return _worst(weaknesses, too_few if has_failures else "No image that was tested failed.")


def _limits(figure: AccuracyFigure) -> str:
    wrong = ~figure.correct
    legible = "" if figure.legible is None else f"{(wrong & figure.legible).sum():,} of its failures legible"
    return ", ".join(filter(None, (figure.threat.strength(figure.severity), figure.scope.in_words, legible)))


def _worst(ranked: Iterable[Weakness], otherwise: str) -> Worst:
    distinct: dict[str, Weakness] = {}
    for weakness in ranked:
        distinct.setdefault(weakness.name, weakness)
    shown = list(distinct.values())[:_WORST]
    others = list(distinct.values())[_WORST:]
    return Worst(shown, [other.name for other in others if other.cell.rate == shown[-1].cell.rate], otherwise)
