"""Writes a measurement into the registry. The tool supplies the evidence, the contributor the reason."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from compilezoo.errors import UsageError
from compilezoo.registry.editing import append_table, set_keys
from compilezoo.registry.schema import DEFAULT_VARIANT, Explained, KnownFailure
from compilezoo.results.result import Case, Environment, Result
from compilezoo.runner.verdict import applies
from compilezoo.terms import SCENARIOS, Scenario

Change = Callable[[Any], None]  # edits an entry's table
Scope = Mapping[str, str]

# The run that the flag is about. A failure of any other is a known failure of its scope.
_FLAGGED = {"variant": DEFAULT_VARIANT, "scenario": "forward", "device": "cpu", "dtype": "float32"}
_EVIDENCE = ("reason", "cause", "failure")


def scope_of(case: Case) -> dict[str, str]:
    return {key: value for key, usual in _FLAGGED.items() if (value := getattr(case, key)) != usual}


def defines_flag(case: Case) -> bool:
    return not scope_of(case) and case.backend == "inductor"


def clean_passes(results: Sequence[Result]) -> list[Result]:
    """Those that no other seed or backend contradicts."""

    def run(result: Result) -> object:
        return result.architecture, *scope_of(result).items()

    doubted = {run(result) for result in results if result.outcome in ("flaky", "fail", "error")}
    return [result for result in results if result.outcome == "pass" and run(result) not in doubted]


def failure_change(result: Result, explanation: Explained, scope: Scope) -> Change:
    """Without a scope it sets the flag."""
    if result.outcome != "fail" or result.failure is None or result.failure.pin is None:
        raise UsageError(f"{result.architecture} did not fail with {result.backend}, so there is nothing to record")
    if any(failure.pin != result.failure.pin for failure in result.earlier_failures):
        raise UsageError(f"{result.architecture} fails differently on each attempt, so no one failure can be pinned")
    evidence = explanation.model_dump() | {"failure": result.failure.pin.model_dump(exclude_none=True)}
    if scope:
        return lambda entry: _add_known_failure(entry, {**scope, **evidence})
    return lambda entry: set_keys(entry, _flag(entry, result, supported=False, evidence=evidence))


def pass_change(result: Result, environment: Environment, scope: Scope) -> Change:
    """Also withdraws the known failures that this run should have shown, as far as it speaks for them."""

    def change(entry: Any) -> None:
        if not scope:
            set_keys(entry, _flag(entry, result, supported=True, evidence=dict.fromkeys(_EVIDENCE)))
        tables = entry.get("known_failures", [])
        for index, known in reversed(_known_failures(tables)):
            if not applies(known, result, environment) or (result.scenario != "forward" and not known.scenarios):
                continue
            # A pass on a GPU, say, leaves the same failure on the CPU standing.
            if narrower := {key: _FLAGGED[key] for key in scope_of(result) if getattr(known, key) is None}:
                set_keys(tables[index], narrower)
            elif others := [name for name in known.scenarios if name != result.scenario]:
                _set_scenarios(tables[index], others)
            else:
                del tables[index]
        if not tables:
            set_keys(entry, {"known_failures": None})

    return change


def _add_known_failure(entry: Any, values: dict[str, Any]) -> None:
    """Replaces what was known of this scope. Scenarios that fail alike share one table."""
    new = KnownFailure.model_validate(values)
    tables = entry.get("known_failures", [])
    alike = None
    for index, known in reversed(_known_failures(tables)):
        if _without(known, "scenario", *_EVIDENCE) != _without(new, "scenario", *_EVIDENCE):
            continue
        if known.scenarios == new.scenarios:
            set_keys(tables[index], {key: values[key] for key in _EVIDENCE})
            return
        if known.scenarios and new.scenarios and _without(known, "scenario") == _without(new, "scenario"):
            alike = tables[index], known.scenarios
        elif new.scenario in known.scenarios:
            _set_scenarios(tables[index], [name for name in known.scenarios if name != new.scenario])
    if alike:
        _set_scenarios(alike[0], [*alike[1], *new.scenarios])
        return
    append_table(entry, "known_failures", values)


def _known_failures(tables: Iterable[Any]) -> list[tuple[int, KnownFailure]]:
    return [(index, KnownFailure.model_validate(table.unwrap())) for index, table in enumerate(tables)]


def _without(known: KnownFailure, *keys: str) -> dict[str, Any]:
    return known.model_dump(exclude=set(keys))


def _set_scenarios(table: Any, scenarios: Sequence[Scenario]) -> None:
    names = [name for name in SCENARIOS if name in scenarios]
    set_keys(table, {"scenario": names if len(names) > 1 else names[0]})


def _flag(entry: Any, result: Result, *, supported: bool, evidence: dict[str, Any]) -> dict[str, Any]:
    """What a run record does not say stays as it is."""
    upstream = entry.get("upstream_flag") if result.upstream_flag is None else result.upstream_flag
    kind = result.kind or entry.get("kind")
    return {"kind": kind, "supports_static_cache": supported, **evidence, "upstream_flag": upstream}
