"""Fills the templates, and writes report.html, report.md and junit.xml."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, pass_context

from robustsign.core import storage
from robustsign.core.privacy import without_home
from robustsign.core.text import listing
from robustsign.report import wording
from robustsign.report.junit import junit_xml
from robustsign.report.report import FEW_IMAGES, Report
from robustsign.report.sections import SECTIONS
from robustsign.results.comparisons import Changes
from robustsign.results.ownership import JUNIT, REPORTS, is_ours, refuse_to_replace
from robustsign.results.results import Results
from robustsign.results.sides import Difference
from robustsign.results.verdicts import Verdict
from robustsign.results.withdrawal import hidden

_FILTERS = (wording.percent, wording.span, wording.bounded, wording.counted, wording.explanation, wording.few, listing)
# An underscore inside a word is no markup, and condition names are easier to search for without escapes.
_MARKDOWN_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")


def markdown_text(value: object) -> str:
    escaped = _MARKDOWN_MARKUP.sub(r"\\\g<0>", re.sub(r"[\r\n]+", " ", str(value)))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def templates(*packages: str, **escaping: Any) -> Environment:
    loader = ChoiceLoader([PackageLoader(package, "assets") for package in packages])
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, **escaping)


def write_report(results: Results, folder: Path, changes: Changes | None = None) -> list[Verdict]:
    threats = {name: replace(threat, source=without_home(threat.source)) for name, threat in results.threats.items()}
    if changes:
        texts = {name: without_home(getattr(changes, name)) for name in ("earlier_run", "command", "settling")}
        sides = [Difference(*without_home(list(row))) for row in changes.sides]
        changes = replace(changes, **texts, sides=sides)
    report = Report(replace(results, info=without_home(results.info), threats=threats), changes)
    refuse_to_replace(folder, REPORTS, bool(report.verdicts or report.gate))
    contents = {section: content for section in SECTIONS if (content := section.content(report))}
    for name, text in (("report.md", _markdown(report, contents)), ("report.html", _html(report, contents))):
        storage.write_bytes(folder / name, text.encode(errors="replace"))
        storage.remove(hidden(folder / name))
    if report.verdicts or report.gate:
        storage.write_bytes(folder / JUNIT, junit_xml(report.verdicts, report.gate.checks if report.gate else ()))
    elif is_ours(folder / JUNIT):
        storage.remove(folder / JUNIT)  # it would speak for other results
    return report.verdicts


Contents = Mapping[ModuleType, dict[str, object]]


def _markdown(report: Report, contents: Contents) -> str:
    sections = _filled("markdown", contents, _shared_variables(report))
    parts = [f"## {title}\n\n{text}" if title else text for _, title, text in sections]
    return "\n\n".join(["# Robustness report", *parts, "report.html beside this file has the pictures and more.\n"])


def _html(report: Report, contents: Contents) -> str:
    environment, shared = _environment("html"), _shared_variables(report)
    shared["parts"] = environment.get_template("parts.jinja").make_module(shared)
    script = (files("robustsign.report") / "assets" / "report.js").read_text(encoding="utf-8")
    return environment.get_template("report.html.jinja").render(
        shared,
        sections=list(_filled("html", contents, shared)),
        failures=report.failures.data(report.verdicts),  # after the sections, which have said what they link to
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _shared_variables(report: Report) -> dict[str, object]:
    results = report.results
    return {"report": report, "results": results, "info": results.info, "models": results.models}


@cache
def _environment(block: str) -> Environment:
    escaping = {"autoescape": True} if block == "html" else {"finalize": markdown_text}
    environment = templates("robustsign.report", "robustsign.report.sections", **escaping)
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.filters["threat"] = pass_context(lambda context, *threat: context["report"].title(*threat))
    environment.filters["with_titles"] = pass_context(lambda context, text: context["report"].with_titles(text))
    environment.globals["few_images"] = FEW_IMAGES
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _filled(block: str, contents: Contents, shared: dict[str, object]) -> Iterator[tuple[str, str, str]]:
    """Yield the name, title and text of each section whose template has this block."""
    for section, content in contents.items():
        name = section.__name__.rpartition(".")[2]
        template = _environment(block).get_template(f"{name}.jinja")
        if block in template.blocks:
            yield name, section.TITLE, "".join(template.blocks[block](template.new_context(shared | content))).strip()
