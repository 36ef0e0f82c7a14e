"""For detectors: the three faults under each threat, told apart."""

from typing import NamedTuple

from robustsign.report.failures import Link
from robustsign.report.report import Cell, Report
from robustsign.report.sections.frames import anchor_of_imagined
from robustsign.results.results import MISSED, AccuracyFigure

TITLE = "Missed, misread and imagined signs"
_EXPLANATION = (
    "A sign is missed if no box covers it, and misread if the best box on it has another class. A box on no labelled "
    "sign is an imagined sign, on frames without signs too. False alarms are those, the misreadings and any second box "
    "on a sign. An attack stops at a sign's first failure, and only phantoms try for imagined signs."
)
_NOT_MEASURED = "not measured"


class Count(NamedTuple):
    text: str
    link: Link | None = None
    anchor: str = ""  # of its frames, where it has no list of failures


class DetectionRow(NamedTuple):
    title: str
    correct: Cell | None
    counts: list[Count]  # misread, missed, imagined, all false alarms and the average precision


def content(report: Report) -> dict[str, object]:
    if not report.results.of_detectors:
        return {}
    rows: dict[str, list[DetectionRow]] = {}
    for figure in report.shown_figures:
        counts = _of_signs(report, figure) if figure.is_of_signs else _of_phantoms(report, figure)
        rows.setdefault(figure.model, []).append(DetectionRow(report.heading(figure), report.cell(figure), counts))
    return {"rows": rows, "explanation": _EXPLANATION}


def _of_signs(report: Report, figure: AccuracyFigure) -> list[Count]:
    counts = []
    for fault, rows in (("misread", figure.predicted != MISSED), ("missed", figure.predicted == MISSED)):
        images = figure.images[~figure.correct & rows].tolist()
        link = report.failures.link(f"{report.heading(figure)}: {fault}", {figure: images}) if images else None
        counts.append(Count(f"{len(images):,}", link))
    frames = figure.frames
    if not frames:
        return [*counts, *[Count(_NOT_MEASURED)] * 3]
    in_words = report.results.false_alarms_in_words
    imagined = frames.only_imagined()
    counts.append(Count(in_words(imagined) if imagined else _NOT_MEASURED, anchor=anchor_of_imagined(report, figure)))
    return [*counts, Count(in_words(frames)), Count(f"{frames.ap50:.3f}")]


def _of_phantoms(report: Report, figure: AccuracyFigure) -> list[Count]:
    failed = int((~figure.correct).sum())
    link = report.failures.link_to_figure(figure) if failed else None
    return [
        Count("0"),
        Count("0"),
        Count(f"in {failed:,} of {len(figure.images):,} frames", link),
        *[Count(_NOT_MEASURED)] * 2,
    ]
