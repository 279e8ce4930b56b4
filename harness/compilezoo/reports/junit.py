"""A run as JUnit XML, with the compiler's counters as each test case's properties."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from compilezoo.registry.loading import Registry
from compilezoo.reports.findings import Judged, headline, judge_all
from compilezoo.results.record import RunRecord
from compilezoo.terminal import one_line

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(record: RunRecord, registry: Registry, gaps: Sequence[str] = ()) -> str:
    """Renders one suite for each scenario. A case is red where pytest shows it red."""
    items = judge_all(record, registry)
    strict = registry.has_reference_versions(record.environment.transformers, record.environment.torch)
    cases: dict[str, list[Element]] = defaultdict(list)
    for item in items:
        cases[item.result.scenario].append(_case(item, strict))
    if not record.complete or not any(result.was_checked for result in record.results):
        case = Element("testcase", classname="compilezoo", name="the run is whole", time="0")
        SubElement(case, "error", message="; ".join([headline(record, items), *gaps]))
        cases["run"].append(case)

    root = Element("testsuites", _totals([case for suite in cases.values() for case in suite]), name="compilezoo")
    for name, members in cases.items():
        suite = SubElement(root, "testsuite", _totals(members), name=name)
        _add_properties(suite, record.environment.model_dump())
        suite.extend(members)
    indent(root)
    document = tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_IN_XML.sub(lambda bad: ascii(bad[0])[1:-1], document)}\n'


def _case(item: Judged, strict: bool) -> Element:
    result, status = item.result, item.status
    name = f"{result.scenario}-{result.device}-{result.compiler}-{result.dtype}-seed{result.seed}"
    case = Element("testcase", classname=result.name, name=name, time=f"{result.seconds:.2f}")
    _add_properties(case, result.counters)
    if status == "pass":
        return case
    finding = item.finding
    message = one_line(": ".join(filter(None, (finding.title, finding.reason))))
    if status in ("known failure", "not run", "not applicable"):
        SubElement(case, "skipped", type=status, message=message)
        return case
    if status == "flaky" or (status == "unexpected pass" and not strict):
        detail = SubElement(case, "system-out")
    else:
        detail = SubElement(case, "error" if status == "harness error" else "failure", type=status, message=message)
    detail.text = f"{item.description}\n  reproduce  {item.reproduce}"
    return case


def _add_properties(parent: Element, values: Mapping[str, object]) -> None:
    properties = SubElement(parent, "properties")
    for name, value in values.items():
        if value is not None:
            shown = str(value).lower() if isinstance(value, bool) else str(value)
            SubElement(properties, "property", name=name, value=shown)


def _totals(cases: Sequence[Element]) -> dict[str, str]:
    tags = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {name: str(sum(case.find(tag) is not None for case in cases)) for name, tag in tags.items()}
    return {"tests": str(len(cases)), **totals, "time": f"{sum(float(case.attrib['time']) for case in cases):.2f}"}
