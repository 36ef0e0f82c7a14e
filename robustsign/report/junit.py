"""Verdicts as JUnit XML, for continuous integration."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from xml.etree import ElementTree

from robustsign.report.verdict_words import verdict_in_words
from robustsign.results.gate import GateCheck
from robustsign.results.verdicts import FAIL, INCONCLUSIVE, Verdict

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Inconclusive is an error and not a skip, which many dashboards would show as green.
_TAGS = {FAIL: "failure", INCONCLUSIVE: "error"}


def junit_xml(verdicts: Sequence[Verdict], gate: Sequence[GateCheck] = ()) -> bytes:
    cases = [(v.model, v.title, v.outcome, f"{v.wording}: {verdict_in_words(v)}") for v in verdicts]
    cases += [(c.model, f"No worse than before: {c.name}", c.outcome, c.explanation) for c in gate]
    counts = {f"{tag}s": str(sum(case[2] == outcome for case in cases)) for outcome, tag in _TAGS.items()}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", counts, name="robustsign", tests=str(len(cases)))
    for (model, name, outcome, message), verdict in zip_longest(cases, verdicts):
        case = ElementTree.SubElement(suite, "testcase", classname=model, name=name)
        # Some dashboards show only the attribute, and others only the body.
        attributes = {"message": message, "type": outcome} if outcome in _TAGS else {}
        ElementTree.SubElement(case, _TAGS.get(outcome, "system-out"), attributes).text = message
        if traces := verdict and verdict.requirement.model_dump(include={"id", "hazard"}, exclude_defaults=True):
            properties = ElementTree.SubElement(case, "properties")
            for key, value in traces.items():
                ElementTree.SubElement(properties, "property", name=key, value=value)
    ElementTree.indent(suites)
    xml = _NOT_IN_XML.sub("?", ElementTree.tostring(suites, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{xml}'.encode()
