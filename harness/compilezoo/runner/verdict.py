"""Holds a measurement against what the registry expects: failures without a row, and rows without a failure."""

from collections.abc import Sequence
from dataclasses import dataclass

from compilezoo.registry.loading import Registry
from compilezoo.registry.rows import merged
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.result import Case, Environment, Failure, Measurement, Result, status_of
from compilezoo.runner.expectations import CaseExpectations, Expected, matches
from compilezoo.terms import BUILT_IN_BACKENDS, UNEXPECTED, Status


@dataclass(frozen=True)
class Verdict:
    status: Status
    failure: Failure | None = None  # the first that the registry does not expect, or else the first
    recorded: Expected | None = None  # what explains that failure, or what was expected in its place
    unexpected: Sequence[Failure] = ()
    missed: Sequence[Expected] = ()
    environment: Environment | None = None  # of the run
    explained: Sequence[tuple[Failure, Expected]] = ()

    def explanation(self, failure: Failure) -> Expected | None:
        return next((expected for each, expected in self.explained if each == failure), None)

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
    entry, outcome = registry.entry(case.architecture), measurement.outcome
    has_no_flag = entry is not None and entry.supports_static_cache is None
    if outcome == "error":
        is_excused = has_no_flag and measurement.skip is None  # a class that is gone is news
        status = status_of(outcome, is_expected=is_excused, has_missed=False)
        return Verdict(status, measurement.failure, environment=environment)

    expectations = CaseExpectations(case, measurement.traits, registry, environment)
    answers = [(failure, expectations.explain(failure)) for failure in measurement.failures]
    explained = [(failure, expected) for failure, expected in answers if expected]
    unexpected = [failure for failure, expected in answers if not expected]
    absent = merged(place for row in expectations.rows for place in expectations.missed(row, measurement))
    missed = list(map(expectations.spelled_out, absent))

    failure = measurement.failure
    recorded = missed[0] if missed else None
    if unexpected:
        status = "unexpected failure"
        failure = unexpected[0]
    elif missed:
        status = "unexpected pass"
    elif explained:
        status = "known failure"
        failure, recorded = explained[0]
    else:
        # An entry that waits only for a package stays right for those who lack it.
        is_news = outcome in ("pass", "flaky") and entry is not None and has_no_flag and not entry.requires
        status = status_of(outcome, is_expected=not is_news, has_missed=False)
    return Verdict(status, failure, recorded, unexpected, missed, environment, explained)


def causes_with_fixes(result: Result, verdict: Verdict, registry: Registry) -> dict[str, bool]:
    """Maps each fixable cause of a result's failures to whether it is recorded, or only looks like the failure."""
    recorded = (expected.cause for _, expected in verdict.explained if not verdict.unexpected)
    alike = (
        row.cause
        for failure in verdict.unexpected
        if failure.function
        for row in registry.fixable_rows.get((result.scenario, failure.function), ())
        if row.cause and matches(row, failure)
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
