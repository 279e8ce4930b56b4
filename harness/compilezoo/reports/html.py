"""A run as one self-contained page. The script in page/ draws it from the data that this module embeds."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from jinja2 import Environment

from compilezoo.catalogue import in_order
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.reports import text
from compilezoo.reports.findings import Finding, Judged, headline, judge_all
from compilezoo.reports.severity import MARKS, MEANINGS, safety
from compilezoo.reports.support import prediction
from compilezoo.results.record import RunRecord
from compilezoo.results.result import PartResult, Result
from compilezoo.terms import SEVERITIES, UNEXPECTED

_GUARDS_SHOWN = 8
_HEADINGS = {"dynamic_cache": "Default cache", "static_cache": "Static cache", "compiled": "Compiled"}


def html_page(record: RunRecord, registry: Registry, gaps: Sequence[str] = ()) -> str:
    items = judge_all(record, registry)
    findings: dict[Finding, int] = {}
    results = [_result(item, findings) for item in items]
    data = {
        "marks": MARKS,
        "severities": SEVERITIES,
        "meanings": MEANINGS,
        "scenarios": in_order(result.scenario for result in record.results),
        "models": _models(record, registry),
        "causes": list(map(asdict, findings)),
        "results": results,
    }
    style = _asset("page.css")
    script = "\n".join(map(_asset, ("elements.js", "detail.js", "views.js", "page.js")))
    templates = Environment(autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.from_string(_asset("page.html")).render(
        headline=headline(record, items),
        mood=_mood(record, items),
        gaps=gaps,
        environment=text.describe_environment(record.environment),
        reused=sum(result.reused for result in record.results),
        data=data,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
    )


def _mood(record: RunRecord, items: Sequence[Judged]) -> str:
    is_whole = record.complete and any(item.result.was_checked for item in items)
    if not is_whole or any(item.status in UNEXPECTED for item in items):
        return "bad"
    return "mixed" if any(item.result.outcome in ("fail", "flaky") for item in items) else "good"


def _asset(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _models(record: RunRecord, registry: Registry) -> dict[str, dict[str, Any]]:
    """Returns the rows of the matrix. The flags are a class's, so a variant has none."""
    models: dict[str, dict[str, Any]] = {}
    by_name: dict[str, list[Result]] = {}
    for result in record.results:
        by_name.setdefault(result.name, []).append(result)
        entry = registry.entry(result.architecture)
        model = models.setdefault(result.name, {})
        facts: dict[str, Any] = {"type": result.model_type, "kind": result.kind}
        if result.variant == DEFAULT_VARIANT:
            facts["ours"] = entry.supports_static_cache if entry else None
            facts["upstream"] = result.upstream_flag
            facts["reason"] = registry.reason(entry) if entry else None
        if result.scenario == "capture":
            facts["capture"] = prediction(result)
        model |= {key: value for key, value in facts.items() if value is not None}
    for name, results in by_name.items():
        found = safety(results, registry)
        models[name] |= {"mark": found.mark, "answer": found.answer, "exceptions": list(found.exceptions.items())}
    return models


def _parts(parts: Sequence[PartResult]) -> list[list[str]]:
    """Returns a table with a row for each part, which says how the part went on each path."""
    paths = list(dict.fromkeys(part.path for part in parts))
    if set(paths) <= _HEADINGS.keys():
        paths = list(_HEADINGS)
    rows = {part.name: [part.name, *[""] * len(paths)] for part in parts}
    for part in parts:
        failed = ", ".join(dict.fromkeys(f"{each.severity} ({each.kind})" for each in part.failures))
        rows[part.name][1 + paths.index(part.path)] = failed or part.outcome.replace("_", " ")
    return [["Part", *(_HEADINGS.get(path, path) for path in paths)], *rows.values()]


def _result(item: Judged, findings: dict[Finding, int]) -> dict[str, Any]:
    result = item.result
    failures = [failure for failure in (result.failure, *result.earlier_failures) if failure]
    divergence = next((failure.divergence for failure in failures if failure.divergence), None)
    guards = dict.fromkeys(guard for call in result.calls for guard in call.failed_guards)
    is_explained = bool(failures) or item.status == "unexpected pass"
    fields = (
        result.model_dump(mode="json", include={"scenario", "device", "dtype", "seconds"})
        | {
            "name": result.name,
            "seed": str(result.seed),  # JavaScript would round a large one
            "backend": result.compiler,
            "status": item.status,
            "mark": item.mark,
            "severity": item.verdict.failure.severity if item.verdict.failure else None,
            "known": [[each, findings.setdefault(finding, len(findings))] for each, finding in item.known_findings],
            "parts": _parts(result.parts),
            "flaky": result.outcome == "flaky" or None,
            "reused": result.reused or None,
            "cause": findings.setdefault(item.finding, len(findings)) if is_explained else None,
            "description": item.description,
            "reproduce": item.reproduce,
            "divergence": divergence.model_dump(mode="json") if divergence else None,
            "guards": list(guards)[-_GUARDS_SHOWN:] or None,
            "calls": [
                [
                    call.graphs,
                    call.graph_breaks,
                    call.recompiles,
                    call.executions,
                    call.cuda_graphs,
                    call.cuda_rerecords,
                ]
                for call in result.calls
            ],
        }
    )
    return {key: value for key, value in fields.items() if value is not None}
