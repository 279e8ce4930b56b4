"""Holds a measurement against what the registry expects."""

from dataclasses import dataclass
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import DEFAULT_VARIANT, KnownFailure, Pin
from compilezoo.results.result import Case, Environment, Measurement, Result
from compilezoo.terms import SCENARIOS, stages_reached

Finding = Literal[
    "passed",
    "failed_as_recorded",
    "not_checked",
    "new_failure",
    "other_failure",
    "unexpected_pass",
    "newly_measurable",
    "harness_error",
]


@dataclass(frozen=True)
class Expected:
    pin: Pin
    reason: str
    required: bool = True
    cause: str | None = None  # the name of the reason, where it is a shared one


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    recorded: Expected | None = None

    @property
    def agrees(self) -> bool:
        return self.finding in ("passed", "failed_as_recorded", "not_checked")

    @property
    def is_unexpected_failure(self) -> bool:
        return self.finding in ("new_failure", "other_failure", "harness_error")

    def is_red(self, strict: bool) -> bool:
        """Good news that makes an entry stale is red only where the registry claims to be exact."""
        return self.is_unexpected_failure or (strict and not self.agrees)


def expected_failures(case: Case, registry: Registry, environment: Environment) -> list[Expected]:
    """The recorded failures that this run can reach."""
    if (entry := registry.entry(case.architecture)) is None:
        return []
    # A failure of the core check is reported by any scenario that meets it, but only the core check must.
    is_core = case.is_core
    expected = [
        Expected(known.failure, registry.reason(known) or "", is_core or bool(known.scenarios), known.cause)
        for known in entry.known_failures
        if applies(known, case, environment)
    ]
    if entry.failure and _reaches(case, entry.failure):
        # The flag is measured on the CPU, and on a GPU Inductor generates other code.
        required = is_core and (case.device == "cpu" or entry.failure.stage != "inductor")
        expected.append(Expected(entry.failure, registry.reason(entry) or "", required, entry.cause))
    return expected


def judge(case: Case, measurement: Measurement, registry: Registry, environment: Environment) -> Verdict:
    entry = registry.entry(case.architecture)
    unmeasured = entry is not None and entry.supports_static_cache is None
    expected = expected_failures(case, registry, environment)
    if measurement.outcome in ("not_run", "not_applicable"):
        return Verdict("not_checked")
    if measurement.outcome == "error":
        return Verdict("not_checked" if unmeasured else "harness_error")
    if measurement.failure:
        if match := next((item for item in expected if item.pin == measurement.failure.pin), None):
            return Verdict("failed_as_recorded", match)
        return Verdict("other_failure", expected[0]) if expected else Verdict("new_failure")
    if missed := next((item for item in expected if item.required), None):
        return Verdict("unexpected_pass", missed)
    # An entry that waits only for a package stays right for those who lack it.
    return Verdict("newly_measurable" if entry and unmeasured and not entry.requires else "passed")


def is_unlisted_overclaim(result: Result, registry: Registry) -> bool:
    """Upstream claims what the flag's own kind of run denies, and the entry does not already say both."""
    is_denied = (
        result.outcome == "fail" and result.is_core and (result.variant, result.device) == (DEFAULT_VARIANT, "cpu")
    )
    entry = registry.entry(result.architecture)
    is_listed = entry is not None and entry.supports_static_cache is False and bool(entry.upstream_flag)
    return is_denied and bool(result.upstream_flag) and not is_listed


def applies(known: KnownFailure, case: Case, environment: Environment) -> bool:
    same_run = case.scenario in (known.scenarios or SCENARIOS) and all(
        getattr(known, key) in (None, getattr(case, key)) for key in ("variant", "device", "backend", "dtype")
    )
    releases = ((known.transformers, environment.transformers), (known.torch, environment.torch))
    # A development build counts as the release that it leads to.
    in_range = all(Version(version).base_version in SpecifierSet(wanted or "") for wanted, version in releases)
    return same_run and in_range and _reaches(case, known.failure)


def _reaches(case: Case, pin: Pin) -> bool:
    return pin.stage in stages_reached(case.backend, case.device)
