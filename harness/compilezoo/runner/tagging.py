"""Writes a measurement into the registry. The tool supplies the evidence, the contributor the reason."""

from typing import Any

import tomlkit

from compilezoo.errors import UsageError
from compilezoo.registry.editing import edit_entry, set_keys
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, Explained, KnownFailure
from compilezoo.reports.record import Environment, Result
from compilezoo.runner.verdict import applies


def record_failure(registry: Registry, result: Result, explanation: Explained) -> str:
    """The flag is that of the default variant on the CPU, so any other failure becomes a known failure of its scope."""
    if result.outcome != "fail" or result.failure is None or result.failure.pin is None:
        raise UsageError(f"{result.architecture} did not fail with {result.backend}, so there is nothing to record")
    if any(failure.pin != result.failure.pin for failure in result.earlier_failures):
        raise UsageError(f"{result.architecture} fails differently on each attempt, so no one failure can be pinned")
    evidence = explanation.model_dump() | {"failure": result.failure.pin.model_dump(exclude_none=True)}

    scope = _scope(result)

    def change(entry: Any) -> None:
        if not scope:
            set_keys(entry, _flag(result, supported=False, evidence=evidence))
            return
        known_failures = entry.setdefault("known_failures", tomlkit.aot())
        for known in known_failures:
            if {key: value for key, value in known.items() if key not in evidence} == scope:
                set_keys(known, evidence)
                return
        known = tomlkit.table() if isinstance(known_failures, tomlkit.items.AoT) else tomlkit.inline_table()
        set_keys(known, scope | evidence)
        known_failures.append(known)

    return edit_entry(registry, result.architecture, result.model_type or "", change)


def record_pass(registry: Registry, result: Result, environment: Environment) -> str:
    """Also drops the known failures that this run should have shown."""

    def change(entry: Any) -> None:
        if not _scope(result):
            set_keys(entry, _flag(result, supported=True, evidence=dict.fromkeys(("reason", "cause", "failure"))))
        known_failures = entry.get("known_failures", [])
        for index in reversed(range(len(known_failures))):
            if applies(KnownFailure.model_validate(known_failures[index].unwrap()), result, environment):
                del known_failures[index]
        if not known_failures:
            set_keys(entry, {"known_failures": None})

    return edit_entry(registry, result.architecture, result.model_type or "", change)


def _scope(result: Result) -> dict[str, str]:
    flagged = {"variant": DEFAULT_VARIANT, "device": "cpu"}
    return {key: value for key, usual in flagged.items() if (value := getattr(result, key)) != usual}


def _flag(result: Result, *, supported: bool, evidence: dict[str, Any]) -> dict[str, Any]:
    return {"kind": result.kind, "supports_static_cache": supported, **evidence, "upstream_flag": result.upstream_flag}
