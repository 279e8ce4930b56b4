"""Gets a whole measurement out of processes that may die, and finds the first wrong stage of each failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from compilezoo.protocol.requests import CheckRequest, Compilation
from compilezoo.registry.rows import Row
from compilezoo.results.result import Failure, Measurement
from compilezoo.runner.expectations import matches
from compilezoo.runner.sandbox import Sandbox
from compilezoo.terms import UNCOMPILED, Stage


def measure_whole(sandbox: Sandbox, request: CheckRequest) -> Measurement:
    """A death is the failure of one part on one path. A fresh process goes on from there."""
    while (reply := sandbox.ask(request)).death:
        if any((each.name, each.path) == (reply.death.name, reply.death.path) for each in request.deaths):
            failure = reply.death.failures[0].model_copy(update={"stage": None})  # between two paths: the harness's
            return reply.answer.model_copy(update={"outcome": "error", "failure": failure, "parts": []})
        request = replace(request, so_far=reply.answer, deaths=[*request.deaths, reply.death])
    return reply.answer


def measure_and_place(sandbox: Sandbox, request: CheckRequest, stages: Sequence[Stage]) -> Measurement:
    """A worker tells the uncompiled stages apart. Each stage of compilation before the last takes a process."""
    measurement, last = measure_whole(sandbox, request), stages[-1]
    for stage in stages[len(UNCOMPILED) : -1]:
        names = [part.name for part in measurement.parts if any(failure.stage == last for failure in part.failures)]
        if not names:
            break
        layouts = {failure.layout for failure in measurement.failures if failure.stage == last}
        layout = layouts.pop() if len(layouts) == 1 else request.layout
        compilation = Compilation.of(request.case, stage)
        simpler = replace(request, compilation=compilation, parts=names, is_timed=False, layout=layout)
        measurement = _changed(measurement, partial(_placed, last, measure_whole(sandbox, simpler).failures))
    return measurement


def with_core_marked(measurement: Measurement, core: Sequence[Row]) -> Measurement:
    def marked(failure: Failure) -> Failure:
        return failure.model_copy(update={"is_from_core": any(matches(row.anywhere(), failure) for row in core)})

    return _changed(measurement, marked)


def with_narrowing(sandbox: Sandbox, request: CheckRequest, measurement: Measurement) -> Measurement:
    """Of the first mismatch that only Inductor has."""
    wrong = next((each for each in measurement.failures if each.stage == "inductor" and each.divergence), None)
    if wrong is None or wrong.part is None:
        return measurement
    again = measure_whole(sandbox, replace(request, parts=[wrong.part], layout=wrong.layout, narrows=True))
    found = {"narrowed_to": next(filter(None, (each.narrowed_to for each in again.failures)), None)}
    return _changed(measurement, lambda failure: failure.model_copy(update=found) if failure == wrong else failure)


def _placed(last: Stage, simpler: Sequence[Failure], failure: Failure) -> Failure:
    """Backends name one error differently, so its kind is enough to know it by."""
    alike = (
        other
        for other in simpler
        if other.stage not in UNCOMPILED
        and (other.part, other.kind, other.symptom) == (failure.part, failure.kind, failure.symptom)
        and (other.call == failure.call or failure.layout)  # a search may shrink to another call
    )
    return next(alike, failure) if failure.stage == last else failure


def _changed(measurement: Measurement, change: Callable[[Failure], Failure]) -> Measurement:
    if measurement.outcome != "fail":
        return measurement
    parts = [part.with_failures(map(change, part.failures)) for part in measurement.parts]
    return measurement.with_parts(parts, parts[-1].path)
