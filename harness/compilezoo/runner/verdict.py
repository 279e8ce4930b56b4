"""Holds a measurement against what the registry expects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from compilezoo.protocol.source import own_target
from compilezoo.registry.citations import citations
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, Entry, Pin, ScopedFailure, SharedFailure
from compilezoo.results import format1
from compilezoo.results.result import Case, Environment, Failure, Measurement, Result, status_of
from compilezoo.terms import (
    BUILT_IN_BACKENDS,
    INCLUDES,
    UNCOMPILED,
    UNEXPECTED,
    Scenario,
    Status,
    Trait,
    device_type,
    path_of,
)

# A part that only a GPU runs, and the part whose calls it repeats: the CPU's pins cannot name it.
_REPEATS = {"replayed_steps": "short_prompts"}


@dataclass(frozen=True)
class Expected:
    """A recorded failure whose scope holds a run."""

    pin: Pin
    reason: str
    cause: str | None = None  # the name of the reason, where it is a shared one
    required: bool = True  # otherwise the run may show it, and need not
    borrowed_from: Scenario | None = None  # another scenario, whose failure this one may meet in any part
    is_shared: bool = False  # recorded with its cause, and not in the entry

    def explains(self, failure: Failure) -> bool:
        return matches(self.pin, failure, anywhere=self.borrowed_from is not None)


@dataclass(frozen=True)
class Verdict:
    status: Status
    failure: Failure | None = None  # the first that the registry does not expect, or else the first
    recorded: Expected | None = None  # what explains that failure, or what was expected in its place
    unexpected: Sequence[Failure] = ()
    missed: Sequence[Expected] = ()
    environment: Environment | None = None  # of the run
    expected: Sequence[Expected] = ()

    def explanation(self, failure: Failure) -> Expected | None:
        return next((item for item in self.expected if item.explains(failure)), None)

    @property
    def agrees(self) -> bool:
        return self.status not in UNEXPECTED

    @property
    def is_unexpected_failure(self) -> bool:
        return self.status in ("unexpected failure", "harness error")

    def is_red(self, strict: bool) -> bool:
        """Good news that makes an entry stale is red only where the registry claims to be exact."""
        return self.is_unexpected_failure or (strict and not self.agrees)


def judge(case: Case, measurement: Measurement, registry: Registry, environment: Environment) -> Verdict:
    expected = expected_failures(case, measurement.traits, registry, environment)
    verdict = _judge(measurement, registry.entry(case.architecture), expected)
    return replace(verdict, environment=environment, expected=expected)


def _judge(measurement: Measurement, entry: Entry | None, expected: Sequence[Expected]) -> Verdict:
    outcome, failures = measurement.outcome, measurement.failures
    is_unmeasured = entry is not None and entry.supports_static_cache is None
    if outcome == "error":
        is_excused = is_unmeasured and measurement.skip is None  # a class that is gone is news
        return Verdict(status_of(outcome, is_expected=is_excused, has_missed=False), measurement.failure)
    unexpected = [failure for failure in failures if not any(item.explains(failure) for item in expected)]
    missed = [item for item in expected if _is_missed(item, measurement)]
    if unexpected:
        return Verdict("unexpected failure", unexpected[0], next(iter(missed), None), unexpected, missed)
    if missed:
        return Verdict("unexpected pass", measurement.failure, missed[0], missed=missed)
    if failures:
        return Verdict("known failure", failures[0], next(item for item in expected if item.explains(failures[0])))
    # An entry that waits only for a package stays right for those who lack it.
    is_news = outcome in ("pass", "flaky") and entry is not None and is_unmeasured and not entry.requires
    return Verdict(status_of(outcome, is_expected=not is_news, has_missed=False))


def expected_failures(
    case: Case, traits: Collection[Trait], registry: Registry, environment: Environment
) -> list[Expected]:
    expected = []
    entry = registry.entry(case.architecture)
    core: Scenario | None = None if case.is_core else "forward"
    if entry and entry.failure:
        # The flag is measured on the CPU, and on a GPU Inductor generates other code.
        required = case.is_core and (case.device == "cpu" or entry.failure.stage != "inductor")
        required = required and _must_show(case, entry.failure)
        expected.append(Expected(entry.failure, registry.reason(entry) or "", entry.cause, required, core))
    for known in entry.known_failures if entry else ():
        recorded = partial(Expected, known.failure, registry.reason(known) or "", known.cause)
        if _is_in_scope(known, case, environment):
            required = (case.is_core or bool(known.scenarios)) and _must_show(case, known.failure, known.compile)
            expected.append(recorded(required, None if known.scenarios or known.failure.during else core))
        else:
            others = (case.model_copy(update={"scenario": name}) for name in INCLUDES.get(case.scenario, ()))
            expected += [recorded(False, each.scenario) for each in others if _is_in_scope(known, each, environment)]
    # Nobody has measured a user's own class, so it may be spared what transformers' classes share.
    is_native = (entry is None or entry.module == "transformers") and not own_target(case.variant)
    for cause, shared_failures in registry.shared_failures.items():
        for shared in shared_failures:
            if _is_in_scope(shared, case, environment) and _holds_for(shared, case, traits):
                required = is_native and _must_show(case, shared.failure, shared.compile)
                expected.append(Expected(shared.failure, registry.causes[cause], cause, required, is_shared=True))
    retired = [name for name, cause in registry.cause_tables.items() if cause.is_retired(environment.transformers)]
    for fix in filter(None, map(registry.fix, retired)):
        expected += [
            Expected(second.failure, second.reason, required=False, borrowed_from=None if second.scenarios else core)
            for second in fix.uncovers
            if case.architecture in second.classes and _is_in_scope(second, case, environment)
        ]
    return [item for item in expected if item.cause not in retired]


def matches(pin: Pin, failure: Failure, *, anywhere: bool = False) -> bool:
    """What a pin, or a failure from an older record, leaves out matches anything. `anywhere` leaves out the place."""
    if (found := failure.pin) is None or found.kind != pin.kind or not format1.same_stage(pin, found):
        return False
    details = ((getattr(pin, key), getattr(found, key)) for key in ("symptom", "exception", "function"))
    is_index_error = (pin.exception, found.symptom) == ("IndexError", "device_assert")  # as a GPU reports one
    if not is_index_error and any(wanted and given and not fnmatchcase(given, wanted) for wanted, given in details):
        return False
    if anywhere or (pin.part and not failure.part):
        return True
    if not pin.part:
        return pin.during == failure.during
    is_late_enough = failure.call is None or failure.call >= (pin.call or 1)
    is_in_part = failure.part in pin.parts or _REPEATS.get(failure.part or "") in pin.parts
    return is_in_part and pin.in_reference == failure.in_reference and is_late_enough


def _is_missed(item: Expected, measurement: Measurement) -> bool:
    pin, parts = item.pin, measurement.parts
    if not item.required or any(part.name in pin.parts and part.outcome == "not_run" for part in parts):
        return False
    if not parts:  # nothing ran, or an older record, which holds one failure at most
        return not item.is_shared and measurement.outcome in ("pass", "flaky")
    if item.is_shared:  # a class may refuse the part, or fail it earlier for a cause of its own
        return any(
            part.name in pin.parts and (part.path, part.outcome) == (path_of(pin.stage), "pass") for part in parts
        )
    shown = {failure.part for failure in measurement.failures if matches(pin, failure)}
    return not shown or any(part.name in pin.parts and part.name not in shown for part in parts)


def causes_with_fixes(result: Result, verdict: Verdict, registry: Registry) -> dict[str, bool]:
    """Those of its failures, and whether that is recorded. A new failure may be a known error in a known function."""
    recorded = (item.cause for item in map(verdict.explanation, result.failures) if item)
    alike = (
        cause
        for failure in verdict.unexpected
        if failure.function
        for cause, cited in citations(registry).items()
        for each in cited
        if each.known.failure.function and result.scenario in each.scenarios
        if matches(each.known.failure, failure, anywhere=True)
    )
    found = dict.fromkeys(alike, False) | dict.fromkeys(filter(None, recorded), True)
    return {cause: is_recorded for cause, is_recorded in found.items() if cause in registry.fix_files}


def is_unlisted_overclaim(result: Result, registry: Registry) -> bool:
    """Upstream claims what the flag's own kind of run denies, and the entry does not already say both."""
    is_denied = (
        (result.outcome == "fail" and result.is_core and (result.variant, result.device) == (DEFAULT_VARIANT, "cpu"))
        and result.backend in BUILT_IN_BACKENDS
        and not result.compile
    )
    entry = registry.entry(result.architecture)
    is_listed = entry is not None and entry.supports_static_cache is False and bool(entry.upstream_flag)
    return is_denied and bool(result.upstream_flag) and not is_listed


def applies(known: ScopedFailure, case: Case, environment: Environment) -> bool:
    """Whether the run is in the failure's scope, and reaches its stage."""
    return _is_in_scope(known, case, environment) and known.failure.stage in case.stages


def _is_in_scope(known: ScopedFailure, case: Case, environment: Environment) -> bool:
    same_run = (
        (not known.scenarios or case.scenario in known.scenarios)
        and all(getattr(known, key) in (None, getattr(case, key)) for key in ("variant", "backend", "dtype"))
        and known.device in (None, case.device, device_type(case.device))
        and set(known.compile or ()) <= set(case.compile)
    )
    releases = ((known.transformers, environment.transformers), (known.torch, environment.torch))
    # A development build counts as the release that it leads to.
    return same_run and all(
        not wanted or Version(version).base_version in SpecifierSet(wanted) for wanted, version in releases
    )


def _holds_for(shared: SharedFailure, case: Case, traits: Collection[Trait]) -> bool:
    """An older record has no traits."""
    has_traits = not traits or (set(shared.where) <= set(traits) and not set(shared.unless) & set(traits))
    return has_traits and not {case.architecture, f"{case.architecture}.{case.variant}"} & set(shared.spares)


def _must_show(case: Case, pin: Pin, recorded_with: Sequence[str] | None = None) -> bool:
    """Settings with which it was not recorded may well cure a failure of the compiler's."""
    return pin.stage in case.stages and (pin.stage in UNCOMPILED or set(case.compile) <= set(recorded_with or ()))
