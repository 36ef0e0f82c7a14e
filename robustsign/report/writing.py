"""Fills the templates, and writes report.html, report.md and junit.xml."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from robustsign.core import storage
from robustsign.core.plots import SERIES
from robustsign.core.text import listing
from robustsign.report import findings, tables, wording
from robustsign.report.illustrations import Illustrations
from robustsign.report.junit import junit_xml
from robustsign.results import names
from robustsign.results.comparisons import Changes, compare_models
from robustsign.results.results import Results
from robustsign.results.verdicts import Verdict, judge, overall
from robustsign.results.withdrawal import hidden

# An underscore inside a word is no markup, and condition names are easier to search for without escapes.
_MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")


def markdown_text(value: object) -> str:
    escaped = _MARKDOWN_MARKUP.sub(r"\\\g<0>", re.sub(r"[\r\n]+", " ", str(value)))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def templates(package: str, **escaping: Any) -> Environment:
    loader = PackageLoader(package, "assets")
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, **escaping)


def write_report(results: Results, folder: Path, changes: Changes | None = None) -> list[Verdict]:
    verdicts = judge(results)
    content = _content(results, verdicts) | {"evidence": results.evidence}
    content |= {
        "changes": changes.comparisons if changes else [],
        "earlier_run": changes.earlier_run if changes else "",
    }
    for name, escaping in (("report.md", {"finalize": markdown_text}), ("report.html", {"autoescape": True})):
        environment = templates("robustsign.report", **escaping)
        environment.filters |= {
            "percent": wording.percent,
            "span": wording.span,
            "plain": wording.title,
            "listing": listing,
        }
        environment.globals |= content
        storage.write_bytes(folder / name, environment.get_template(f"{name}.jinja").render().encode(errors="replace"))
        storage.remove(hidden(folder / name))
    if verdicts or (changes and changes.gate):
        storage.write_bytes(folder / "junit.xml", junit_xml(verdicts, changes.gate if changes else ()))
    else:
        storage.remove(folder / "junit.xml")  # it would speak for other results
    return verdicts


def _content(results: Results, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    comparisons, headline = compare_models(results), results.headline()
    not_run = [wording.title(name).lower() for name in (*names.CONDITIONS, names.STICKER_3D) if name not in headline]
    return {
        "results": results,
        "info": results.info,
        "models": results.models,
        "headline": headline,
        "verdicts": verdicts,
        "outcome": overall(verdicts) if verdicts else "none",
        "verdict_sentence": findings.verdict_sentence(verdicts),
        "findings": findings.main_findings(results, comparisons),
        "cautions": findings.cautions(results),
        "comparisons": comparisons,
        "cell": partial(tables.cell, results),
        "per_class": partial(tables.per_class, results),
        "confusions": partial(tables.confusions, results),
        "thin_classes": tables.thin_classes(results),
        "few_images": tables.FEW_IMAGES,
        "envelope": tables.envelope(results),
        "paper_tables": tables.beside_paper(results),
        "pictures": Illustrations(results),
        "series": SERIES,
        "explanation": wording.explanation,
        "bounds": wording.BOUNDS,
        "corruptions": names.CORRUPTIONS,
        "not_tested": [
            *([f"left out of this run: {listing(not_run)}"] if not_run else []),
            *wording.NEVER_TESTED,
        ],
    }
