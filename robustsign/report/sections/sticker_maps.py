"""For each class, the places where a plain sticker fools the model."""

from functools import partial

from robustsign.report import charts
from robustsign.report.report import Report
from robustsign.results.evidence import StickerMap

TITLE = "Where a sticker does harm"


def content(report: Report) -> dict[str, object]:
    maps: dict[str, list[tuple[StickerMap, str]]] = {}
    # Stored results may list a map twice.
    for entry in {entry["file"]: entry for entry in report.results.evidence.sticker_maps}.values():
        image = report.pictures.compact(partial(charts.harm_overlay, report.results.pictures, entry))
        maps.setdefault(entry["model"], []).append((entry, image))
    return {"maps": maps} if maps else {}
