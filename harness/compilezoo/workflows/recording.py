"""Writes a measurement into the registry. The tool supplies the evidence, the contributor the reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from compilezoo.catalogue import scenario_named
from compilezoo.registry.editing import RegistryEdit, set_keys
from compilezoo.registry.expected import is_headline
from compilezoo.registry.format1 import row_of
from compilezoo.registry.rows import Expectations, Row
from compilezoo.registry.schema import DEFAULT_VARIANT, Entry, Explained, Pin
from compilezoo.results.result import Case, Environment, Failure, Result
from compilezoo.runner.expectations import CaseExpectations, matches, recorded_as
from compilezoo.terms import BUILT_IN_BACKENDS, device_type

Scope = Mapping[str, Any]

_NO_HEADLINE = dict.fromkeys(("reason", "cause", "failure"))


def scope_of(case: Case) -> dict[str, Any]:
    """Returns the scope of a run's rows. A built-in backend is none: a row holds for each that reaches its stage."""
    scope: dict[str, Any] = {}
    if case.device != "cpu":
        scope["device"] = device_type(case.device)
    if case.backend not in BUILT_IN_BACKENDS:
        scope["backend"] = case.backend
    if case.compile:
        scope["compile"] = list(case.compile)
    if case.dtype != "float32":
        scope["dtype"] = case.dtype
    return scope


def is_flagged_run(case: Case) -> bool:
    """Whether a failure of it makes the flag false."""
    return case.is_core and case.variant == DEFAULT_VARIANT and not scope_of(case)


def defines_flag(case: Case) -> bool:
    return is_flagged_run(case) and case.backend == "inductor"


def has_other_config(result: Result) -> bool:
    """Such a result says nothing of the entry's tiny model."""
    return bool(result.options and result.options.config)


def by_run(results: Sequence[Result]) -> list[list[Result]]:
    """Groups the results that differ only in their seed or their built-in backend. The flags' runs come first."""
    runs: dict[object, list[Result]] = {}
    for result in sorted(results, key=lambda result: (not is_flagged_run(result), len(scope_of(result)))):
        runs.setdefault((result.name, recorded_as(result), repr(scope_of(result))), []).append(result)
    return list(runs.values())


@dataclass
class Recording:
    """Brings the rows of one class, variant and scenario in line with the results of one kind of run."""

    edit: RegistryEdit
    results: Sequence[Result]
    environment: Environment
    explanations: Sequence[tuple[Failure, Explained]] = ()  # for failures that have no row, or are to get a new one
    narrower: Scope = field(default_factory=dict)  # than the run's own scope, for those new rows
    withdraws_chance: bool = False  # a row that comes and goes with the seed is withdrawn too, where it did not show

    def __post_init__(self) -> None:
        self._case = self.results[0]
        self._scope = scope_of(self._case)
        self._failures = [failure for result in self.results for failure in result.failures]
        # `measured` speaks of the CPU, the built-in backends and the entry's own tiny model.
        has_overrides = not any(result.options and result.options.no_overrides for result in self.results)
        self._has_every_call = all(result.has_every_call for result in self.results)
        self._is_measurement = has_overrides and self._has_every_call and self._scope.keys() <= {"dtype"}
        self.has_withdrawn = False

    def write(self) -> bool:
        """Edits the rows and the flag, and returns whether anything changed."""
        name, variant = self._case.architecture, self._case.variant
        before = self.edit.registry.expected(name, variant)
        entry = self.edit.registry.entry(name)
        rows = [*(each for row in before.failures for each in self._updated(row)), *self._new_rows()]
        after = Expectations.model_construct(measured=self._measured(before, rows), failures=rows)
        flag = self._flag(entry, rows) if is_flagged_run(self._case) else {}
        if flag:
            self.edit.change_entry(name, self._case.model_type or "", partial(set_keys, values=flag))
        if flag or after != before:
            self.edit.set_expected(name, variant, after)
        return bool(flag) or after != before

    @cached_property
    def _expectations(self) -> list[CaseExpectations]:
        return [CaseExpectations(each, each.traits, self.edit.registry, self.environment) for each in self.results]

    def _updated(self, row: Row) -> list[Row]:
        """What takes the place of a row."""
        if row not in self._expectations[0].rows or (row.sets_flag and not is_flagged_run(self._case)):
            return [row]
        missed = self._missed(row)
        self.has_withdrawn |= bool(missed)
        places = [each for place in row.split() for each in self._updated_place(place, place in missed)]
        return [row] if places == row.split() else places

    def _missed(self, row: Row) -> list[Row]:
        """Returns the parts and calls of a row that some result had to show, and that none shows."""
        if any(key in self._scope and key not in row.scope for key in ("backend", "compile")):
            return []  # another compiler says nothing of the built-in ones
        if self.withdraws_chance and row.by_chance:
            required = self._missed_in_any(row.model_copy(update={"by_chance": False}))
            missed = [place.model_copy(update={"by_chance": True}) for place in required]
        else:
            missed = self._missed_in_any(row)
        return [place for place in missed if not self._shown(place)]

    def _missed_in_any(self, row: Row) -> list[Row]:
        # Whoever explains a failure anew speaks for the whole case, even where its record holds nothing else.
        find = CaseExpectations.absent if self.explanations else CaseExpectations.missed
        pairs = zip(self._expectations, self.results, strict=True)
        return [place for expectations, result in pairs for place in find(expectations, row, result)]

    def _updated_place(self, place: Row, is_missed: bool) -> list[Row]:
        if is_missed and "device" in self._scope and not place.device:
            return [place.model_copy(update={"device": "cpu"})]  # a pass on a GPU leaves the CPU's failure standing
        if is_missed:
            return []
        shown = self._shown(place)
        explained_anew = [failure for failure, _ in self.explanations if place.scope == self._new_scope]
        kept = [failure for failure in shown if failure not in explained_anew]
        if shown and not kept:
            return []
        if not shown or place.is_exact or not self._is_measurement or not all(each.part for each in shown):
            return [place]
        return [self._row(failure, place, self._scope | place.scope) for failure in kept]

    def _shown(self, row: Row) -> list[Failure]:
        return [failure for failure in self._failures if matches(row, failure)]

    @property
    def _new_scope(self) -> dict[str, Any]:
        return self._scope | dict(self.narrower)

    def _new_rows(self) -> list[Row]:
        rows = [self._row(failure, explanation, self._new_scope) for failure, explanation in self.explanations]
        if not self._is_measurement:
            return rows
        given = [failure for failure, _ in self.explanations]
        for expectations, result in zip(self._expectations, self.results, strict=True):
            for failure in result.failures:
                expected = expectations.explain(failure)
                if expected and not expected.is_measured and failure not in given:
                    rows.append(self._row(failure, expected.row, self._scope))
        return rows

    def _row(self, failure: Failure, explanation: Explained, scope: Scope) -> Row:
        assert failure.pin
        fields = {"scenario": recorded_as(self._case), "variant": self._case.variant, **scope}
        fields |= {"reason": explanation.reason, "cause": explanation.cause}
        fields["by_chance"] = scenario_named(self._case.scenario).is_by_chance(failure.part)
        is_exact = self._has_every_call and failure.part is not None
        return Row.of(failure.pin, **fields) if is_exact else row_of(failure.pin, **fields)

    def _measured(self, table: Expectations, rows: Sequence[Row]) -> dict[str, Any]:
        """A scenario counts as measured only once each of its failures has a row."""
        scenario = recorded_as(self._case)
        measured = table
        own = [row for row in rows if row.scenario == scenario]
        if self._is_measurement and all(any(matches(row, each) for row in own) for each in self._failures):
            for result in self.results:
                if result.was_checked and not measured.has_measured(scenario, stage := result.checked_stages[-1]):
                    measured = Expectations.model_construct(measured=measured.measured | {scenario: stage})
        return measured.measured

    def _flag(self, entry: Entry | None, rows: Sequence[Row]) -> dict[str, Any]:
        """The entry's keys that must change. What a run record does not say stays as it is."""
        retired = self.edit.registry.retired_causes(self.environment.transformers)
        if core := [row for row in rows if row.sets_flag and row.cause not in retired]:
            values = {"supports_static_cache": False} | _headline(core, entry)
        elif any(map(defines_flag, self.results)) and (not self._failures or (entry and entry.failure)):
            values = {"supports_static_cache": True} | _NO_HEADLINE
        else:
            return {}
        case = self._case
        kind, upstream_flag = case.kind, case.upstream_flag
        if entry and kind is None:
            kind = entry.kind
        if entry and upstream_flag is None:
            upstream_flag = entry.upstream_flag
        values = {"kind": kind, **values, "upstream_flag": upstream_flag}
        before = entry.model_dump(exclude_defaults=True) if entry else {}
        return values if any(before.get(key) != value for key, value in values.items()) else {}


def _headline(core: Sequence[Row], entry: Entry | None) -> dict[str, Any]:
    """The failure that the entry names stays while it shows. Otherwise the first of the others takes its place."""
    standing = [row for row in core if entry and is_headline(row, entry)]
    first = (standing or core)[0]
    alike = [row.failure for row in core if row.anywhere() == first.anywhere()]
    parts = list(dict.fromkeys(part for pin in alike for part in pin.parts))
    call = min(pin.call or 1 for pin in alike)
    place = {"part": parts if parts[1:] else first.failure.part, "call": call if call > 1 else None}
    pin: Pin = first.failure.model_copy(update=place)
    if standing and entry and entry.failure and set(entry.failure.parts) <= set(parts):
        pin = entry.failure
    return {"reason": first.reason, "cause": first.cause, "failure": pin.model_dump(exclude_defaults=True)}
