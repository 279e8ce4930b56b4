"""A run as one self-contained page. The script in page/ draws it from the data that this module embeds."""

import base64
import hashlib
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment

from compilezoo.catalogue import in_order
from compilezoo.protocol.source import own_target
from compilezoo.registry.bugs import Bug, bugs
from compilezoo.registry.loading import Registry
from compilezoo.registry.names import OTHER_FAMILY, families
from compilezoo.reports import text
from compilezoo.reports.answer import CONSEQUENCES, Limit, answer_for
from compilezoo.reports.commands import fix_command, show_command
from compilezoo.reports.findings import Judged, headline, judge_all
from compilezoo.reports.news import Baseline, Group, news_of
from compilezoo.reports.severity import MARKS, MEANINGS, REACHES
from compilezoo.results.record import RunRecord
from compilezoo.results.result import PartResult, Result
from compilezoo.terms import SEVERITIES, UNEXPECTED

_GUARDS_SHOWN = 8
_HEADINGS = {"dynamic_cache": "Default cache", "static_cache": "Static cache", "compiled": "Compiled"}


def html_page(record: RunRecord, registry: Registry, gaps: Sequence[str] = (), baseline: Baseline | None = None) -> str:
    items, known = judge_all(record, registry), bugs(registry)
    causes = {bug.name or bug.cause.reason: index for index, bug in enumerate(known)}
    pairs = (pair for its_pairs in baseline.changes.values() for pair in its_pairs) if baseline else ()
    moves = {pair.new.result.key: pair.move.describe() for pair in pairs if pair.new and pair.move}
    versions = registry.reference_versions
    data = {
        "marks": MARKS,
        "severities": SEVERITIES,
        "reaches": REACHES,
        "meanings": MEANINGS,
        "consequences": CONSEQUENCES,
        "families": families(registry),
        "otherFamily": OTHER_FAMILY,
        "reference": f"transformers {versions.transformers} and torch {versions.torch}",
        "baseline": baseline and baseline.title,
        "scenarios": in_order(result.scenario for result in record.results),
        "models": _models(record, registry, causes),
        "causes": [_cause(bug, registry) for bug in known],
        "results": [_result(item, causes, moves.get(item.result.key)) for item in items],
        "news": _news(items, baseline),
    }
    style = _asset("page.css")
    script = "\n".join(map(_asset, ("elements.js", "names.js", "lookup.js", "detail.js", "views.js", "page.js")))
    templates = Environment(autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.from_string(_asset("page.html")).render(
        headline=headline(record, items),
        mood=_mood(record, items),
        gaps=gaps,
        date=_dated(record),
        environment=text.describe_environment(record.environment),
        reused=sum(result.reused for result in record.results),
        data=data,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
    )


def _dated(record: RunRecord) -> str:
    if record.date is None:
        return f"Page of {datetime.now(UTC):%Y-%m-%d}, from a record without a date"
    return f"Run of {record.date.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _mood(record: RunRecord, items: Sequence[Judged]) -> str:
    is_whole = record.complete and any(item.result.was_checked for item in items)
    if not is_whole or any(item.status in UNEXPECTED for item in items):
        return "bad"
    return "mixed" if any(item.result.outcome in ("fail", "flaky") for item in items) else "good"


def _asset(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _model_of(result: Result) -> str:
    """A user's own model stands apart from its class, of whose tiny model alone the registry speaks."""
    return result.name if own_target(result.variant) else result.architecture


def _models(record: RunRecord, registry: Registry, causes: Mapping[str, int]) -> list[dict[str, Any]]:
    upstream = {each.architecture: each.upstream_flag for each in record.results if each.upstream_flag is not None}

    def limits(found: Sequence[Limit]) -> list[dict[str, Any]]:
        return [
            {"trigger": each.trigger, "severity": each.severity, "wayOut": each.way_out, "only": each.only}
            | {"cause": causes[each.cause or each.reason]}
            for each in found
        ]

    models = []
    for name in sorted({*registry.listings, *map(_model_of, record.results)}, key=str.casefold):
        answer, listing = answer_for(registry, name), registry.listings.get(name)
        models.append(
            {
                "name": name,
                "type": listing and listing.model_type,
                "upstream": upstream.get(name),
                "show": listing and show_command(name, registry),
                "safe": answer.safe,
                "headline": answer.headline,
                "evidence": answer.evidence,
                "serving": answer.serving,
                "because": limits(answer.because),
                "unless": limits(answer.unless),
                "inEager": limits(answer.in_eager),
                "shared": limits(answer.shared),
            }
        )
    return models


def _cause(bug: Bug, registry: Registry) -> dict[str, Any]:
    return {
        "id": bug.name or f"{bug.names[0]}-{zlib.crc32(bug.cause.reason.encode()):x}",
        "name": bug.name,
        "trigger": bug.cause.trigger,
        "reason": bug.cause.reason,
        "severity": bug.severity,
        "models": bug.names,
        "fix": fix_command(bug.name, registry) if bug.name and bug.has_fix else None,
        "caveat": bug.caveat,
    }


def _news(items: Sequence[Judged], baseline: Baseline | None) -> list[tuple[str, list[dict[str, Any]]]]:
    places = {item.result.key: index for index, item in enumerate(items)}

    def plain(group: Group) -> dict[str, Any]:
        members = [places[item.result.key] for item in group.members]
        return {"title": group.title, "remark": group.remark, "members": members}

    news = news_of(items, baseline.changes if baseline else None)
    return [(heading, list(map(plain, groups))) for heading, groups in news.items()]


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


def _result(item: Judged, causes: Mapping[str, int], move: str | None) -> dict[str, Any]:
    result = item.result
    failures = [failure for failure in (result.failure, *result.earlier_failures) if failure]
    divergence = next((failure.divergence for failure in failures if failure.divergence), None)
    guards = dict.fromkeys(guard for call in result.calls for guard in call.failed_guards)
    recorded = dict.fromkeys(expected.cause or expected.reason for _, expected in item.verdict.explained)
    fields = (
        result.model_dump(mode="json", include={"scenario", "device", "dtype", "seconds"})
        | {
            "id": " ".join(map(str, result.key)),
            "name": result.name,
            "model": _model_of(result),
            "seed": str(result.seed),  # JavaScript would round a large one
            "backend": result.compiler,
            "status": item.status,
            "mark": item.mark,
            "severity": item.verdict.failure.severity if item.verdict.failure else None,
            "severities": list({failure.severity: None for failure in result.failures if result.outcome == "fail"}),
            "known": [causes[each] for each in recorded if each in causes],
            "move": move,
            "parts": _parts(result.parts),
            "reused": result.reused or None,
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
