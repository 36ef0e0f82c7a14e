"""For detectors: frames in which a sign was missed, misread or imagined, each with its boxes and a close-up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO

from PIL import Image

from robustsign.report.boxes import Box, boxes_within
from robustsign.report.report import Report
from robustsign.results.evidence import Example, FalseAlarm, FrameFacts
from robustsign.results.results import MISSED, AccuracyFigure

TITLE = "Failing frames"
_OPEN = 4  # of each fault. The others are folded away
_HEIGHT = 300  # px
_MOST_WIDTH = 640
_CLOSE_UP_SPAN = 2.6  # in lengths of the box


@dataclass(frozen=True)
class FailingFrame:
    views: list[tuple[str, list[Box]]]  # the whole frame and the close-up
    aspect: float  # of the whole frame
    failure: str
    note: str
    photo: str
    anchor: str = ""


def anchor_of_imagined(report: Report, figure: AccuracyFigure) -> str:
    """Return where the page shows this figure's imagined signs, if it does."""
    is_shown = any(_is_of(alarm, figure) for alarm in report.results.evidence.false_alarms)
    return f"imagined-{report.results.figures.index(figure)}" if is_shown else ""


def content(report: Report) -> dict[str, object]:
    """Show each fault under each threat that caused it."""
    faults: dict[str, list[FailingFrame]] = {"Missed signs": [], "Misread signs": [], "Imagined signs": []}
    missed, misread, imagined = faults.values()
    for figure in report.shown_figures if report.results.of_detectors else ():
        examples = sorted(report.failures.examples_under(figure), key=lambda example: example["condition"] == "clean")
        of_clean = figure.condition == "clean"
        for group, fits in ((missed, lambda answer: answer == MISSED), (misread, lambda answer: answer != MISSED)):
            fitting = [example for example in examples if "frame" in example and fits(example["predicted"])]
            shown = (_failure(report, example, figure) for example in fitting[: 3 if of_clean else 1])
            (group if figure.is_of_signs else imagined).extend(shown)
        alarms = [alarm for alarm in report.results.evidence.false_alarms if _is_of(alarm, figure)]
        imagined += [_imagined(report, alarm, figure, is_first=not place) for place, alarm in enumerate(alarms)]
    shown_faults = {name: frames for name, frames in faults.items() if frames}
    return {"faults": shown_faults, "open": _OPEN} if shown_faults else {}


def _is_of(alarm: FalseAlarm, figure: AccuracyFigure) -> bool:
    return figure.is_headline and (alarm["model"], alarm.get("condition", "clean")) == (figure.model, figure.condition)


def _failure(report: Report, example: Example, figure: AccuracyFigure) -> FailingFrame:
    results = report.results
    answer = results.class_name(example["predicted"])
    if "phantom" in example:
        focus = example["phantom"]["box"]
        failure = f"Imagined: {answer}"
    else:
        focus = example["frame"]["boxes"][example["sign"]]
        fault = "missed" if example["predicted"] == MISSED else f"read as {answer}"
        if fault == "missed" and any(_is_centred_in(found["box"], focus) for found in example["frame"]["found"]):
            fault = "missed, as the orange box does not fit it"
        failure = f"{results.class_name(example['label'])} {fault}"
    note = _note(report, figure) + ("; also when clean" if example["condition"] != figure.condition else "")
    views, aspect = _views(report, example["file"], example["frame"], focus, figure.model)
    return FailingFrame(views, aspect, failure, note, results.images.file[example["image"]])


def _is_centred_in(box: Sequence[float], other: Sequence[float]) -> bool:
    return all(other[axis] < (box[axis] + box[axis + 2]) / 2 < other[axis + 2] for axis in (0, 1))


def _imagined(report: Report, alarm: FalseAlarm, figure: AccuracyFigure, is_first: bool) -> FailingFrame:
    found = alarm["frame"]["found"][alarm["rows"][0]]
    others = len(alarm["rows"]) - 1
    kind = "Imagined" if "condition" in alarm else "False alarm"  # older results keep misreadings here too
    failure = f"{kind}: {report.results.class_name(found['answer'])}, score {found['score']:.2f}"
    note = _note(report, figure) + (f"; {others} more in this frame" if others else "")
    views, aspect = _views(report, alarm["file"], alarm["frame"], found["box"], figure.model)
    return FailingFrame(views, aspect, failure, note, alarm["photo"], anchor_of_imagined(report, figure) * is_first)


def _note(report: Report, figure: AccuracyFigure) -> str:
    return report.heading(figure) + (f"; {figure.model}" if len(report.results.models) > 1 else "")


def _views(
    report: Report, path: str, frame: FrameFacts, focus: Sequence[float], model: str
) -> tuple[list[tuple[str, list[Box]]], float]:
    opened = cache(partial(_opened, report.results.pictures, path))
    if not report.pictures.drawn("png", lambda: bytes(opened().width > 0)):
        return [], 1
    photo = opened()
    reach = max(8, _CLOSE_UP_SPAN * max(focus[2] - focus[0], focus[3] - focus[1]) / 2)
    left = round((focus[0] + focus[2]) / 2 - reach)
    top = round((focus[1] + focus[3]) / 2 - reach)
    parts = [(0, 0, *photo.size), (left, top, left + round(2 * reach), top + round(2 * reach))]
    views = [
        (report.pictures.drawn("webp", partial(_scaled, photo, part)), boxes_within(part, frame, report.results, model))
        for part in parts
    ]
    return views, photo.width / photo.height


def _opened(pictures: Mapping[str, bytes], path: str) -> Image.Image:
    return Image.open(BytesIO(pictures[path])).convert("RGB")


def _scaled(photo: Image.Image, part: tuple[int, int, int, int]) -> bytes:
    view = photo.crop(part)
    scale = min(_HEIGHT / view.height, _MOST_WIDTH / view.width)
    size = max(1, round(scale * view.width)), max(1, round(scale * view.height))
    view = view.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS)
    view.save(file := BytesIO(), "WEBP", quality=80, method=2)
    return file.getvalue()
