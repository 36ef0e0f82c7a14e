"""For detectors: what became of the signs under each threat, and the false alarms."""

from dataclasses import dataclass

from robustsign.report.report import Cell, Report
from robustsign.results.results import MISSED, AccuracyFigure

TITLE = "Misses and false alarms"
_EXPLANATION = (
    "A sign's answer is the best box that covers it (an intersection over union of 0.5 or more). It is misread if that "
    "box has another class, and missed if there is none. A box on no labelled sign is an imagined sign, on frames "
    "without signs too. False alarms are those, the misreadings and any second box on a sign. AP50 is the average "
    "precision over all thresholds. An attack stops at a sign's first failure. Only phantoms try for imagined signs."
)


@dataclass(frozen=True)
class DetectionRow:
    title: str
    correct: Cell | None
    misread: int
    missed: int
    imagined: str
    false_alarms: str
    ap50: str


def content(report: Report) -> dict[str, object]:
    if not report.results.of_detectors:
        return {}
    rows: dict[str, list[DetectionRow]] = {}
    for figure in report.main_figures:
        rows.setdefault(figure.model, []).append(_row(report, figure))
    return {"rows": rows, "explanation": _EXPLANATION}


def _row(report: Report, figure: AccuracyFigure) -> DetectionRow:
    wrong = figure.predicted[~figure.correct]
    title = report.title(figure.condition, figure.severity)
    if not figure.is_of_signs:
        imagining = f"in {len(wrong):,} of {len(figure.images):,} frames"
        return DetectionRow(title, report.cell(figure), 0, 0, imagining, "not measured", "not measured")
    frames = figure.frames
    imagined = frames.only_imagined() if frames else None
    return DetectionRow(
        title,
        report.cell(figure),
        int((wrong != MISSED).sum()),
        int((wrong == MISSED).sum()),
        report.results.false_alarms_in_words(imagined) if imagined else "not measured",
        report.results.false_alarms_in_words(frames) if frames else "not measured",
        f"{frames.ap50:.3f}" if frames else "not measured",
    )
