"""Under --decision: the rate per frame beside the rate per approach, and approaches as strips of frames."""

from functools import partial
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

from robustsign.attacks.approaches.rules import NOTHING, InARow, rule_named
from robustsign.data.sheets import png
from robustsign.report.failures import Link
from robustsign.report.report import Cell, Report
from robustsign.results.approaches import Decisions, decision_of, decisions_in
from robustsign.results.evidence import Strip
from robustsign.results.results import AccuracyFigure

TITLE = "One answer for each approach"
_STRIPS = 3  # of a model, beside the one of clean frames; any others are folded away


class ApproachRow(NamedTuple):
    decisions: Decisions
    per_frame: Cell | None
    per_approach: Cell
    faults: list[tuple[int, Link | None]]  # the wrong approaches and the undecided ones
    settles_at: str
    flicker: str


class StripFrame(NamedTuple):
    picture: str
    width: int
    reading: str
    is_right: bool
    decision: str
    decision_is_right: bool
    is_decided: bool


class ShownApproach(NamedTuple):
    decisions: Decisions
    sign: str
    file: str
    length: int  # of the approach, which may have more frames than are shown
    frames: list[StripFrame]


def content(report: Report) -> dict[str, object]:
    results, rule = report.results, decision_of(report.results)
    if not rule:
        return {}
    figures = report.shown_figures
    tables = {model: _rows(report, [f for f in figures if f.model == model]) for model in results.models}
    stored = {(strip["model"], strip["condition"]): strip for strip in results.evidence.strips}
    strips = {
        model: [
            _shown(report, row.decisions, strip)
            for row in sorted(own, key=_strip_order)
            if row.per_approach.figure.is_headline
            if (strip := stored.get((model, row.per_approach.figure.condition)))
        ]
        for model, own in tables.items()
    }
    return {"rule": rule, "meaning": _meaning(rule), "tables": tables, "strips": strips, "open_strips": 1 + _STRIPS}


def _meaning(name: str) -> str:
    if name == "last":
        return "the latest reading"
    rule = rule_named(name)
    if isinstance(rule, InARow):
        return f"the latest class that {rule.frames} frames in a row have read"
    return "the class that the most frames read, and nothing in a tie"


def _rows(report: Report, figures: list[AccuracyFigure]) -> list[ApproachRow]:
    """Return a row for each figure: clean frames first, then the worst."""
    found = []
    for decisions in decisions_in(report.results, figures):
        if not len((figure := decisions.per_approach).images):
            continue
        is_decided = figure.predicted != NOTHING
        kinds = {"not decided rightly": True, "decided wrongly": is_decided, "undecided": ~is_decided}
        every, *faults = (_failing(report, decisions, ~figure.correct & rows, kind) for kind, rows in kinds.items())
        cell = Cell(figure, figure.accuracy, report.results.interval(figure), len(figure.images), every[1])
        found.append(ApproachRow(decisions, report.cell(decisions.per_frame), cell, faults, *decisions.in_words()))
    return sorted(found, key=lambda row: (row.per_approach.figure.condition != "clean", row.per_approach.rate))


def _failing(report: Report, decisions: Decisions, rows: np.ndarray, kind: str) -> tuple[int, Link | None]:
    """Return the number of these approaches, and a link to the frames of them that were not read."""
    figure = decisions.per_frame
    frames = [frame for last in decisions.per_approach.images[rows] for frame in decisions.wrong_frames(last)]
    heading = f"{report.heading(figure)}: frames of approaches {kind}"
    return int(rows.sum()), report.failures.link(heading, {figure: frames}) if frames else None


def _strip_order(row: ApproachRow) -> tuple[bool, bool, bool]:
    figure = row.per_approach.figure
    return figure.condition != "clean", not figure.threat.held_form_of, figure.bound != "measured"


def _shown(report: Report, decisions: Decisions, strip: Strip) -> ShownApproach:
    results, images = report.results, strip["images"]
    (approach,) = np.flatnonzero(decisions.images[:, -1] == images[-1])
    label, columns = int(results.labels(np.array(images))[0]), np.isin(decisions.images[approach], images)
    answers = zip(images, decisions.readings[approach, columns], decisions.running[approach, columns], strict=True)
    frames = [
        StripFrame(
            report.pictures.compact(partial(_tile, results.pictures, strip, place)),
            results.properties.width[image],
            results.class_name(reading),
            reading == label,
            results.class_name(decision) if decision != NOTHING else "undecided",
            decision == label,
            decision != NOTHING,
        )
        for place, (image, reading, decision) in enumerate(answers)
    ]
    length = int((decisions.images[approach] >= 0).sum())
    return ShownApproach(decisions, results.class_name(label), results.images.file[images[0]], length, frames)


def _tile(pictures: dict[str, bytes], strip: Strip, place: int) -> bytes:
    pixels = np.array(Image.open(BytesIO(pictures[strip["file"]])))
    return png(np.hsplit(pixels, len(strip["images"]))[place])
