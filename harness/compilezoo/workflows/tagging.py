"""Writes a measurement into the registry. The tool supplies the evidence, the contributor the reason."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from compilezoo.errors import UsageError
from compilezoo.registry.editing import append_table, set_keys
from compilezoo.registry.schema import DEFAULT_VARIANT, Explained, KnownFailure, Pin
from compilezoo.results.result import Case, Environment, Result, pins_of
from compilezoo.runner.verdict import applies, matches
from compilezoo.terms import BUILT_IN_BACKENDS, Scenario, device_type, in_order

Change = Callable[[Any], None]  # edits an entry's table
Scope = Mapping[str, Any]

# The run that the flag is about. A failure of any other is a known failure of its scope.
_FLAGGED = {"variant": DEFAULT_VARIANT, "scenario": "forward", "device": "cpu", "dtype": "float32"}
_EVIDENCE = ("reason", "cause", "failure")


def scope_of(case: Case) -> dict[str, Any]:
    """The built-in backends are no scope, since a failure is expected of each that reaches its stage."""
    run = {key: getattr(case, key) for key in _FLAGGED} | {"device": device_type(case.device)}
    scope = {key: value for key, value in run.items() if value != _FLAGGED[key]}
    return scope | ({} if case.backend in BUILT_IN_BACKENDS else {"backend": case.backend}) | _compile_key(case)


def _compile_key(case: Case) -> dict[str, Any]:
    return {"compile": list(case.compile)} if case.compile else {}


def defines_flag(case: Case) -> bool:
    return not scope_of(case) and case.backend == "inductor"


def clean_passes(results: Sequence[Result]) -> list[Result]:
    """Those that no other seed or backend contradicts."""

    def run(result: Result) -> object:
        return result.architecture, repr(scope_of(result))

    doubted = {run(result) for result in results if result.outcome in ("flaky", "fail", "error")}
    return [result for result in results if result.outcome == "pass" and run(result) not in doubted]


def failure_change(result: Result, explanation: Explained, scope: Scope) -> Change:
    """Records `result.failure`, in every part that shows it. Without a scope it sets the flag."""
    if result.outcome != "fail" or result.failure is None or (signature := result.failure.signature) is None:
        raise UsageError(f"{result.architecture} did not fail with {result.backend}, so there is nothing to record")
    if any(failure.signature != signature for failure in result.earlier_failures):
        raise UsageError(f"{result.architecture} fails differently on each attempt, so no one failure can be pinned")
    (pin,) = pins_of(failure for failure in result.failures if failure.signature == signature)
    evidence = explanation.model_dump() | {"failure": pin.model_dump(exclude_defaults=True)}

    def stands(other: Pin) -> bool:
        """Whether a recorded failure is another one, which this run shows too or cannot speak for."""
        shown = {failure.signature for failure in result.failures if matches(other, failure)}
        is_out_of_reach = other.stage not in result.stages
        return signature not in shown and (bool(shown) or is_out_of_reach)

    def change(entry: Any) -> None:
        if scope or ("failure" in entry and stands(_pin_of(entry))):
            _add_known_failure(entry, {**scope, **evidence}, stands)
        else:
            set_keys(entry, _flag(entry, result, supported=False, evidence=evidence))
            _drop_known_failures(entry, lambda known, _: known.is_unscoped and not stands(known.failure))

    return change


def pass_change(result: Result, environment: Environment, scope: Scope) -> Change:
    """Withdraws what this run should have shown and did not, as far as it speaks for that."""

    def is_shown(table: Any) -> bool:
        """A failure that still shows keeps the parts in which it does."""
        pin = _pin_of(table)
        if shown := {failure.part for failure in result.failures if matches(pin, failure)}:
            healed = {part.name for part in result.parts} - shown
            if (parts := [name for name in pin.parts if name not in healed]) != pin.parts:
                set_keys(table, {"failure": pin.model_copy(update={"part": parts}).model_dump(exclude_defaults=True)})
        return bool(shown)

    def is_withdrawn(known: KnownFailure, table: Any) -> bool:
        is_required = applies(known, result, environment) and (result.scenario == "forward" or known.scenarios)
        has_other_compiler = any(getattr(known, key) is None for key in scope_of(result).keys() - _FLAGGED.keys())
        if not is_required or has_other_compiler or is_shown(table):
            return False
        # A pass on a GPU, say, leaves the same failure on the CPU standing.
        narrower = {key: _FLAGGED[key] for key in scope_of(result) if getattr(known, key) is None}
        others = [name for name in known.scenarios if name != result.scenario]
        set_keys(table, narrower or (_scenario_key(others) if others else {}))
        return not (narrower or others)

    def change(entry: Any) -> None:
        _drop_known_failures(entry, is_withdrawn)
        if scope or ("failure" in entry and is_shown(entry)):
            return
        if result.failure is None:
            set_keys(entry, _flag(entry, result, supported=True, evidence=dict.fromkeys(_EVIDENCE)))
        elif heir := next((known for _, known in _known_failures(entry) if known.is_unscoped), None):
            # The flag's own failure is gone, so the next one takes its place.
            evidence = dict.fromkeys(_EVIDENCE) | heir.model_dump(exclude_defaults=True)
            set_keys(entry, _flag(entry, result, supported=False, evidence=evidence))
            _drop_known_failures(entry, lambda known, _: known == heir)

    return change


def _add_known_failure(entry: Any, values: dict[str, Any], stands: Callable[[Pin], bool]) -> None:
    """Replaces what was known of this scope and no longer stands. Scenarios that fail alike share one table."""
    new = KnownFailure.model_validate(values)
    alike = None
    for table, known in _known_failures(entry):
        if _without(known, "scenario", *_EVIDENCE) != _without(new, "scenario", *_EVIDENCE) or stands(known.failure):
            continue
        if known.scenarios == new.scenarios:
            set_keys(table, {key: values[key] for key in _EVIDENCE})
            return
        if known.scenarios and new.scenarios and _without(known, "scenario") == _without(new, "scenario"):
            alike = table, known.scenarios
        elif new.scenario in known.scenarios:
            set_keys(table, _scenario_key([name for name in known.scenarios if name != new.scenario]))
    if alike:
        set_keys(alike[0], _scenario_key([*alike[1], *new.scenarios]))
    else:
        append_table(entry, "known_failures", values)


def _known_failures(entry: Any) -> list[tuple[Any, KnownFailure]]:
    return [(table, KnownFailure.model_validate(table.unwrap())) for table in entry.get("known_failures", [])]


def _drop_known_failures(entry: Any, is_dropped: Callable[[KnownFailure, Any], bool]) -> None:
    for index, (table, known) in reversed(list(enumerate(_known_failures(entry)))):
        if is_dropped(known, table):
            del entry["known_failures"][index]
    if not entry.get("known_failures"):
        set_keys(entry, {"known_failures": None})


def _pin_of(table: Any) -> Pin:
    return Pin.model_validate(table["failure"].unwrap())


def _without(known: KnownFailure, *keys: str) -> dict[str, Any]:
    return known.model_dump(exclude=set(keys))


def _scenario_key(scenarios: Sequence[Scenario]) -> dict[str, Any]:
    names = in_order(scenarios)
    return {"scenario": names if len(names) > 1 else names[0]}


def _flag(entry: Any, result: Result, *, supported: bool, evidence: dict[str, Any]) -> dict[str, Any]:
    """What a run record does not say stays as it is."""
    upstream = entry.get("upstream_flag") if result.upstream_flag is None else result.upstream_flag
    kind = result.kind or entry.get("kind")
    return {"kind": kind, "supports_static_cache": supported, **evidence, "upstream_flag": upstream}
