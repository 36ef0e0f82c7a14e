"""The report's pictures, embedded so that it is one file. One that fails is left out, and costs nothing else."""

import logging
from base64 import b64encode
from collections.abc import Callable
from io import BytesIO
from itertools import islice, zip_longest
from typing import Any

from PIL import Image

from robustsign.report import charts
from robustsign.report.tables import cell
from robustsign.report.wording import title
from robustsign.results import names
from robustsign.results.results import Results

log = logging.getLogger(__name__)
_GALLERY = 24
_LARGEST_SIDE = 128  # px; keeps the file small whatever the model's input size
_CURVES = {
    **{name: ((name,), "severity") for name in names.CORRUPTIONS},
    names.LINF_CURVE: ((names.LINF_CURVE, "linf_worst"), "budget ε, in 255ths"),
    names.STICKER_CURVE: ((names.STICKER_CURVE, "sticker_optimized"), "side in pixels"),
}


class Illustrations:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.failures = 0

    def _embedded(self, kind: str, make: Callable[..., bytes], *arguments: Any) -> str:
        try:
            return f"data:image/{kind};base64,{b64encode(make(*arguments)).decode()}"
        except Exception as error:  # no picture is worth the report
            if not self.failures:
                log.warning("A picture is left out of the report (%s: %s).", type(error).__name__, error)
            self.failures += 1
            return ""

    def stored(self, path: str | None, whole: bool = False) -> str:
        if path is None:
            return ""
        return self._embedded(
            "png", lambda: self.results.pictures[path] if whole else _shrunk(self.results.pictures[path])
        )

    def curves(self) -> list[dict[str, str]]:
        found, figures = [], sorted(self.results.general_figures, key=lambda figure: figure.severity)
        for name, (conditions, axis_label) in _CURVES.items():
            series = [
                [f for f in figures if f.model == model and f.condition in conditions] for model in self.results.models
            ]
            if max(map(len, series)) > 1:
                cells = [[cell(self.results, figure) for figure in points] for points in series]
                found.append(
                    {"title": title(name), "image": self._embedded("svg+xml", charts.curves, cells, axis_label)}
                )
        return found

    def sticker_maps(self, model: str) -> list[dict[str, Any]]:
        return [
            entry
            | {"image": self._embedded("png", lambda e: _shrunk(charts.harm_overlay(self.results.pictures, e)), entry)}
            for entry in self.results.evidence.sticker_maps
            if entry["model"] == model
        ]

    def circuit(self, failure: dict[str, Any]) -> str:
        return self._embedded("svg+xml", charts.circuit, failure["circuit"])

    def rejection(self, points: list[dict[str, Any]]) -> str:
        return self._embedded("svg+xml", charts.error_against_coverage, points)

    def gallery(self) -> list[dict[str, Any]]:
        """Failures of as many conditions and models as fit, attacks first."""
        by_condition: dict[str, list[Any]] = {}
        for example in self.results.evidence.examples:
            by_condition.setdefault(example["condition"], []).append(example)
        chosen = []
        for turn, examples in enumerate(
            by_condition[c] for c in reversed(self.results.headline()) if c in by_condition
        ):
            by_model = [own for model in self.results.models if (own := [e for e in examples if e["model"] == model])]
            rotated = by_model[turn % len(by_model) :] + by_model[: turn % len(by_model)]
            chosen.append([e for group in zip_longest(*rotated) for e in group if e])
        return list(islice((e for group in zip_longest(*chosen) for e in group if e), _GALLERY))


def _shrunk(picture: bytes) -> bytes:
    image = Image.open(BytesIO(picture))
    if max(image.size) <= _LARGEST_SIDE:
        return picture
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(file := BytesIO(), "PNG")
    return file.getvalue()
