"""Gets a whole measurement out of processes that may die, and finds the first wrong stage of each failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from compilezoo.protocol.requests import CheckRequest, Compilation, Unanswered
from compilezoo.registry.rows import Row
from compilezoo.results.result import Failure, Measurement
from compilezoo.runner.expectations import matches
from compilezoo.runner.servers import Servers
from compilezoo.terms import COMPILER_STAGES, Stage


def measure_whole(servers: Servers, request: CheckRequest) -> Measurement:
    """A death is the failure of one part on one path. A fresh process goes on from there."""
    while True:
        checked = servers.ask(request, request.target.case.device)
        if isinstance(checked, Unanswered):
            return checked.as_measurement()
        measurement, death = checked.measurement, checked.death
        if death is None:
            return measurement
        if any((each.name, each.path) == (death.name, death.path) for each in request.deaths):
            measurement.outcome, measurement.parts = "error", []
            measurement.failure = death.failures[0].model_copy(update={"stage": None})  # between two paths, so ours
            return measurement
        request = replace(request, so_far=measurement, deaths=[*request.deaths, death])


def measure_and_place(servers: Servers, request: CheckRequest, stages: Sequence[Stage]) -> Measurement:
    """A worker tells the uncompiled stages apart. Each stage of compilation before the last takes a process."""
    measurement = measure_whole(servers, request)
    last = stages[-1]
    for stage in (each for each in stages[:-1] if each in COMPILER_STAGES):
        names = [part.name for part in measurement.parts if any(failure.stage == last for failure in part.failures)]
        if not names:
            break
        layouts = {failure.layout for failure in measurement.failures if failure.stage == last}
        target = replace(request.target, layout=layouts.pop()) if len(layouts) == 1 else request.target
        compilation = Compilation.of(target.case, stage)
        simpler = replace(request, compilation=compilation, parts=names, is_timed=False, target=target)
        measurement = _changed(measurement, partial(_placed, last, measure_whole(servers, simpler).failures))
    return measurement


def with_core_marked(measurement: Measurement, core: Sequence[Row]) -> Measurement:
    def marked(failure: Failure) -> Failure:
        return failure.model_copy(update={"is_from_core": any(matches(row.anywhere(), failure) for row in core)})

    return _changed(measurement, marked)


def with_narrowing(servers: Servers, request: CheckRequest, measurement: Measurement) -> Measurement:
    """Bisects the first mismatch that only Inductor has."""
    wrong = next((each for each in measurement.failures if each.stage == "inductor" and each.divergence), None)
    if wrong is None or wrong.part is None:
        return measurement
    target = replace(request.target, layout=wrong.layout)
    again = measure_whole(servers, replace(request, target=target, parts=[wrong.part], narrows=True))
    found = {"narrowed_to": next(filter(None, (each.narrowed_to for each in again.failures)), None)}
    return _changed(measurement, lambda failure: failure.model_copy(update=found) if failure == wrong else failure)


def _placed(last: Stage, simpler: Sequence[Failure], failure: Failure) -> Failure:
    """Backends name one error differently, so its kind is enough to know it by."""
    alike = (
        other
        for other in simpler
        if other.stage in COMPILER_STAGES
        and (other.part, other.kind, other.symptom) == (failure.part, failure.kind, failure.symptom)
        and (other.call == failure.call or failure.layout)  # a search may shrink to another call
    )
    return next(alike, failure) if failure.stage == last else failure


def _changed(measurement: Measurement, change: Callable[[Failure], Failure]) -> Measurement:
    if measurement.outcome != "fail":
        return measurement
    changed = measurement.model_copy()
    changed.parts = [part.with_failures(map(change, part.failures)) for part in measurement.parts]
    changed.failure = changed.failures[0]
    return changed
