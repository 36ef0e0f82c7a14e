"""Verdicts as JUnit XML, for continuous integration."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from robustsign.report.wording import percent, span
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, Verdict

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Inconclusive is an error and not a skip, which many dashboards would show as green.
_TAGS = {FAIL: "failure", INCONCLUSIVE: "error"}


def junit_xml(verdicts: Sequence[Verdict]) -> bytes:
    counts = {f"{tag}s": str(sum(verdict.outcome == outcome for verdict in verdicts)) for outcome, tag in _TAGS.items()}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", counts, name="robustsign", tests=str(len(verdicts)))
    for verdict in verdicts:
        case = ElementTree.SubElement(suite, "testcase", classname=verdict.model, name=verdict.requirement.title)
        found = f" Found {percent(verdict.rate)} ({span(verdict.interval)}), n = {verdict.n}." if verdict.figure else ""
        message = f"{verdict.wording}: {verdict.explanation}{found}"
        if verdict.outcome in _TAGS:
            ElementTree.SubElement(case, _TAGS[verdict.outcome], message=message, type=verdict.outcome)
        else:
            ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(suites)
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_IN_XML.sub("?", ElementTree.tostring(suites, "unicode"))
    ).encode()
