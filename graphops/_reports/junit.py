"""The JUnit XML that CI servers read: a suite for each op, and a test for each dtype and check."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..testing._calls.report import Report, Result, counts, grouped, outcome, status_of, worst_first
from .findings import Findings

# XML cannot hold these even when they are escaped, and a kernel's message may have any of them.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(findings: Findings) -> str:
    root = Element("testsuites", name="graphops check")
    results = findings.excused(findings.in_order())
    for (place, op), own in grouped(results, lambda r: (r.place, r.op)).items():
        suite = SubElement(root, "testsuite", name=f"{op} on {place}")
        for (dtype, check), cases in grouped(own, lambda r: (r.dtype, r.check)).items():
            test = SubElement(suite, "testcase", classname=f"{place}.{op}", name=f"{dtype} {check}")
            _add_outcome(test, cases)
    problems = findings.complaints + ([] if findings.is_complete else ["the run did not finish"])
    if not (findings.ok or problems or root.findall(".//failure")):
        problems = ["no kernel passed a case"]
    if problems:
        suite = SubElement(root, "testsuite", name="run")
        for number, problem in enumerate(problems, 1):
            test = SubElement(suite, "testcase", classname="run", name=f"problem {number}")
            SubElement(test, "error", message=problem)
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(len(element.findall(f".//{tag}"))))
    indent(root)
    text = '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode") + "\n"
    return _FORBIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def _add_outcome(test: Element, cases: Sequence[Result]) -> None:
    status = status_of(cases)
    if outcome(cases) in ("fail", "unproven"):
        worst = worst_first(case for case in cases if case.status == "fail")
        message = worst[0].reason if worst else f"no case passed: {counts(cases)}"
        kind = (worst[0].grade or "wrong") if worst else "unproven"
        SubElement(test, "failure", message=message, type=kind).text = str(Report.of(cases))
    elif known := next((case for case in cases if case.known), None):
        SubElement(test, "skipped", message=known.reason)
    elif status != "pass":
        SubElement(test, "skipped", message=next(c.reason for c in cases if c.status == status))
    else:
        SubElement(test, "system-out").text = counts(cases)
