"""For detectors: frames with a failure, each with its boxes and a close-up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import islice

from PIL import Image, ImageDraw

from robustsign.report.report import Report
from robustsign.results.evidence import Example, FalseAlarm, FrameFacts
from robustsign.results.results import MISSED

TITLE = "Failing frames"
LABELLED, FOUND = "#19c3ff", "#ff9d00"  # light, so that they show on a photo, and apart for colour-blind readers
_MOST_FRAMES = 12
_HEIGHT, _MOST_WIDTH, _GAP = 300, 640, 4  # px
_CLOSE_UP_SPAN = 2.2  # in lengths of the box


@dataclass(frozen=True)
class FailingFrame:
    image: str
    failure: str
    note: str
    photo: str


def content(report: Report) -> dict[str, object]:
    evidence, main = report.results.evidence, {(figure.model, figure.condition) for figure in report.main_figures}
    by_threat: dict[tuple[str, str], list[Example]] = {}
    for example in evidence.examples:
        if "frame" in example and (key := (example["model"], example["condition"])) in main:
            by_threat.setdefault(key, []).append(example)
    # Clean frames and attacks come first, as the measured threats are many.
    groups = sorted(by_threat.values(), key=lambda own: _is_measured(report, own[0]))
    by_sign: dict[int, Example] = {}
    for own in (*groups, *groups):
        if fresh := next((example for example in own if example["image"] not in by_sign), None):
            by_sign[fresh["image"]] = fresh
    shown = [_failure(report, example) for example in islice(by_sign.values(), _MOST_FRAMES)]
    shown += [_false_alarm(report, alarm) for alarm in evidence.false_alarms]
    return {"shown": shown, "labelled": LABELLED, "found": FOUND} if shown else {}


def _is_measured(report: Report, example: Example) -> bool:
    return example["condition"] != "clean" and report.results.threats[example["condition"]].kind == "measured"


def _failure(report: Report, example: Example) -> FailingFrame:
    results, frame = report.results, example["frame"]
    note = _with_model(report, report.title(example["condition"], example["severity"]), example["model"])
    photo = results.images.file[example["image"]]
    if "phantom" in example:
        picture = _picture(report, example["file"], frame, example["phantom"]["box"])
        return FailingFrame(picture, f"Imagined: {results.class_name(example['predicted'])}", note, photo)
    answer = "missed" if example["predicted"] == MISSED else f"read as {results.class_name(example['predicted'])}"
    return FailingFrame(
        _picture(report, example["file"], frame, frame["boxes"][example["sign"]]),
        f"{results.class_name(example['label'])} {answer}",
        note,
        photo,
    )


def _false_alarm(report: Report, alarm: FalseAlarm) -> FailingFrame:
    found, count = alarm["frame"]["found"][alarm["rows"][0]], len(alarm["rows"])
    return FailingFrame(
        _picture(report, alarm["file"], alarm["frame"], found["box"]),
        f"False alarm: {report.results.class_name(found['answer'])}, score {found['score']:.2f}",
        _with_model(report, "Clean frame" + (f", with {count - 1} more" if count > 1 else ""), alarm["model"]),
        alarm["photo"],
    )


def _with_model(report: Report, note: str, model: str) -> str:
    return f"{note}; {model}" if len(report.results.models) > 1 else note


def _picture(report: Report, path: str, frame: FrameFacts, focus: Sequence[float]) -> str:
    return report.pictures.drawn("webp", partial(with_boxes, report.results.pictures, path, frame, focus))


def with_boxes(pictures: Mapping[str, bytes], path: str, frame: FrameFacts, focus: Sequence[float]) -> bytes:
    """Draw the frame, and beside it the square around the box `focus`. Each is drawn on after it is scaled."""
    photo = Image.open(BytesIO(pictures[path])).convert("RGB")
    x, y = (focus[0] + focus[2]) / 2, (focus[1] + focus[3]) / 2
    reach = max(8, _CLOSE_UP_SPAN * max(focus[2] - focus[0], focus[3] - focus[1]) / 2)
    square = (
        round(x - reach),
        round(y - reach),
        round(x - reach) + round(2 * reach),
        round(y - reach) + round(2 * reach),
    )
    scale = min(_HEIGHT / photo.height, _MOST_WIDTH / photo.width)
    width, height = round(scale * photo.width), round(scale * photo.height)
    sheet = Image.new("RGB", (width + _GAP + height, height), "white")
    sheet.paste(_view(photo, (0, 0, *photo.size), (width, height), frame))
    sheet.paste(_view(photo, square, (height, height), frame), (width + _GAP, 0))
    sheet.save(file := BytesIO(), "WEBP", quality=85, method=2)
    return file.getvalue()


def _view(photo: Image.Image, part: tuple[int, int, int, int], size: tuple[int, int], frame: FrameFacts) -> Image.Image:
    scale = size[0] / (part[2] - part[0])
    view = photo.crop(part).resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS)
    pen = ImageDraw.Draw(view)
    # The labelled boxes are drawn a little wider, or a box that fits well would hide them.
    boxes = [(box, LABELLED, 5) for box in frame["boxes"] if frame["are_placed"]]
    for box, colour, grown in (*boxes, *((found["box"], FOUND, 2) for found in frame["found"])):
        left, top, right, bottom = (scale * (edge - start) for edge, start in zip(box, part[:2] * 2, strict=True))
        pen.rectangle((left - grown, top - grown, right + grown, bottom + grown), outline=colour, width=2)
    return view
