"""Which of the registry's rows and rules speak of a case, and which of them a failure is."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from compilezoo.catalogue import scenario_named
from compilezoo.protocol.source import own_target
from compilezoo.registry import format1
from compilezoo.registry.loading import Registry
from compilezoo.registry.rows import ANY, Expectations, Row
from compilezoo.registry.schema import DEFAULT_VARIANT, Pin, Rule, Scope, ScopedFailure
from compilezoo.results.result import Case, Environment, Failure, Measurement
from compilezoo.terms import COMPILER_STAGES, ScenarioName, Trait, device_type

NOT_MEASURED = "known, not measured for this class"


@dataclass(frozen=True)
class Expected:
    """A row, with its reason spelled out."""

    row: Row
    reason: str
    is_measured: bool = True  # otherwise a rule made it, for a run that nobody has recorded

    @property
    def pin(self) -> Pin:
        return self.row.failure

    @property
    def cause(self) -> str | None:
        return self.row.cause

    def describe(self) -> str:
        remark = "" if self.is_measured else f" ({NOT_MEASURED})"
        return f"{self.pin.describe()}{remark}: {self.reason}"


def matches(row: Row, failure: Failure) -> bool:
    if (found := failure.pin) is None:
        return False
    is_bad_index = row.symptom == "out_of_bounds" or (row.symptom, row.exception) == (ANY, "IndexError")
    if found.symptom == "device_assert" and is_bad_index:  # which a GPU reports late, and from no function
        found = found.model_copy(update=row.model_dump(include={"symptom", "exception", "function"}))
    return any(row.matches(each) for each in (found, format1.other_reading(found)) if each)


def is_in_scope(scope: Scope, case: Case, environment: Environment) -> bool:
    same_run = (
        scope.backend in (None, case.backend)
        and scope.dtype in (None, case.dtype)
        and scope.device in (None, case.device, device_type(case.device))
        and set(scope.compile or ()) <= set(case.compile)
    )
    releases = ((scope.transformers, environment.transformers), (scope.torch, environment.torch))
    # A development build counts as the release that it leads to.
    return same_run and all(
        not wanted or Version(version).base_version in SpecifierSet(wanted) for wanted, version in releases
    )


def recorded_as(case: Case) -> ScenarioName:
    """In half precision, `forward` makes the calls of `half`, unless it has real weights."""
    origin, _ = own_target(case.variant) or (None, None)
    is_half = case.scenario == "forward" and not case.is_core and origin not in ("weights", "object")
    return "half" if is_half else case.scenario


@dataclass(frozen=True)
class CaseExpectations:
    case: Case
    traits: Collection[Trait]
    registry: Registry
    environment: Environment

    @cached_property
    def rows(self) -> list[Row]:
        """The rows that were measured for this class, variant and scenario. A user's own model has none."""
        return [] if own_target(self.case.variant) else self._rows_of(recorded_as(self.case))

    @cached_property
    def core_rows(self) -> list[Row]:
        return self._rows_of("forward")

    def explain(self, failure: Failure) -> Expected | None:
        if row := next((row for row in self.rows if matches(row, failure)), None):
            return self.spelled_out(row)
        if row := next((row for row in self._rules(failure) if matches(row, failure)), None):
            return Expected(row, self.registry.reason(row) or "", is_measured=False)
        return None

    def suggest(self, failure: Failure) -> Row | None:
        """The rule that would explain a failure if its class had not been measured."""
        return next((row for row in self._rules(failure, always=True) if matches(row, failure)), None)

    def spelled_out(self, row: Row) -> Expected:
        return Expected(row, self.registry.reason(row) or "")

    def missed(self, row: Row, measurement: Measurement) -> list[Row]:
        """The parts and calls of a row in which it had to show, and did not."""
        # A case that the runner skipped has neither parts nor traits, and the oldest records hold one failure at most.
        is_whole = bool(measurement.parts or measurement.traits) or measurement.outcome in ("pass", "flaky")
        return self.absent(row, measurement) if is_whole and measurement.outcome not in ("not_run", "error") else []

    def absent(self, row: Row, measurement: Measurement) -> list[Row]:
        if not self._must_show(row):
            return []
        places = row.split()
        shown = [each for each in places if any(matches(each, failure) for failure in measurement.failures)]
        ran = {part.name for part in measurement.parts}
        excused = {part.name for part in measurement.parts if part.outcome == "not_run"}
        if shown and not row.is_exact:  # a pin of format 1 may also list the parts of other scenarios
            excused |= set(row.part) - ran
        if not measurement.has_every_call and ran:
            excused |= {*(each.part[0] for each in shown), *(set(row.part) - ran - {ANY})}
        if not measurement.has_every_call and row.kind == "mismatch":  # nor were logits before an exception compared
            excused |= {failure.part for failure in measurement.failures if failure.part and failure.exception}
        return [each for each in places if each not in shown and each.part[0] not in excused]

    def _must_show(self, row: Row) -> bool:
        case = self.case
        if row.by_chance or row.stage not in case.checked_stages:
            return False
        if row.stage == "inductor" and case.device != "cpu" and not row.device:  # there it generates other code
            return False
        # Settings with which it was not recorded may well cure a failure of the compiler's.
        return row.stage not in COMPILER_STAGES or set(case.compile) <= set(row.compile or ())

    @cached_property
    def _table(self) -> Expectations:
        variant = DEFAULT_VARIANT if own_target(self.case.variant) else self.case.variant
        return self.registry.expected(self.case.architecture, variant)

    @cached_property
    def _retired(self) -> frozenset[str]:
        return self.registry.retired_causes(self.environment.transformers)

    def _rows_of(self, scenario: ScenarioName) -> list[Row]:
        rows = (row for row in self._table.failures if row.scenario == scenario and row.cause not in self._retired)
        return [row for row in rows if is_in_scope(row, self.case, self.environment)]

    def _needs_a_gpu(self, failure: Failure) -> bool:
        return failure.part in scenario_named(self.case.scenario).on_a_gpu_only

    def _was_measured(self, failure: Failure) -> bool:
        """Whether a recorded run made the failure's calls, and took them as far as its stage."""
        case, scenario = self.case, recorded_as(self.case)
        if own_target(case.variant) or failure.stage is None or self._needs_a_gpu(failure):
            return False
        if case.compile and failure.stage in COMPILER_STAGES:
            return False
        for row in self._table.failures:
            if row.cause in self._retired and row.scenario == scenario and failure.part in row.part:
                return False  # nobody has seen what lay behind a failure that is gone since
        return self._table.has_measured(scenario, failure.stage)

    def _rules(self, failure: Failure, *, always: bool = False) -> Iterator[Row]:
        """What may explain a failure that has no row. No rule overrides a measurement."""
        case = self.case
        is_open = always or not self._was_measured(failure)
        if own_target(case.variant):
            rows = self._rows_of(recorded_as(case))
            yield from (row.model_copy(update={"call": [1], "from_call": 1}) for row in rows)
        if is_open and (recorded_as(case) != "forward" or self._needs_a_gpu(failure)):
            yield from (row.anywhere() for row in self.core_rows)  # every scenario decodes as the core check does
        for name, cause in self.registry.cause_tables.items():
            if name in self._retired:
                continue
            for rule in cause.known_failures:
                is_of_another_device = rule.device not in (None, "cpu")  # rows are measured on the CPU
                if (is_open or is_of_another_device) and self._holds(rule) and self._has_traits_of(rule):
                    yield format1.row_of(rule.failure, scenario=case.scenario, cause=name)
        for fix in filter(None, map(self.registry.fix, sorted(self._retired))):
            for second in fix.uncovers:
                if case.architecture in second.classes and self._holds(second):
                    row = format1.row_of(second.failure, scenario=case.scenario, reason=second.reason)
                    yield row if second.scenarios or case.is_core else row.anywhere()

    def _holds(self, known: ScopedFailure) -> bool:
        case = self.case
        is_in_scenario = not known.scenarios or recorded_as(case) in known.scenarios
        return is_in_scenario and known.variant in (None, case.variant) and is_in_scope(known, case, self.environment)

    def _has_traits_of(self, rule: Rule) -> bool:
        """Whether the tiny model fits the rule. The oldest records have no traits, and fit every rule."""
        traits = set(self.traits)
        has_traits = not traits or (set(rule.where) <= traits and traits.isdisjoint(rule.unless))
        return has_traits and {self.case.architecture, self.case.name}.isdisjoint(rule.spares)
