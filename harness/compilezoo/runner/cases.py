"""Runs one case: measures it, judges it, and tries again where that is unexpected."""

import time
from dataclasses import replace

from compilezoo.catalogue import scenario_named
from compilezoo.catalogue.built_in import OWN_CALLS
from compilezoo.protocol.requests import CPP_WRAPPER, CheckRequest, Compilation
from compilezoo.registry.loading import Registry
from compilezoo.registry.rows import Row
from compilezoo.results.result import Case, Failure, Measurement, Result, RunOptions
from compilezoo.runner.expectations import CaseExpectations
from compilezoo.runner.mending import likely_overrides
from compilezoo.runner.run import Run
from compilezoo.runner.stages import measure_and_place, measure_whole, with_core_marked, with_narrowing
from compilezoo.runner.verdict import Verdict
from compilezoo.terms import Stage, depth_of, device_type


def run_case(run: Run, case: Case) -> tuple[Result, Verdict]:
    """Measures and judges a case. An unexpected failure is tried again, with the same seed and fresh processes."""
    started = time.monotonic()
    earlier: list[Failure] = []
    measurement = skipped(run.registry, case) or _quick_pass(run, case) or _attempt(run, case)
    while len(earlier) < run.settings.retries:
        verdict = run.judge(case, measurement)
        if not verdict.is_unexpected_failure or verdict.failure is None:
            break
        if verdict.failure.kind == "mismatch" and any(failure.kind == "mismatch" for failure in earlier):
            break  # it repeats, and no later luck may turn it green
        earlier.append(verdict.failure)
        measurement = _attempt(run, case)
    if run.settings.narrows:
        measurement = with_narrowing(run.servers, request_for(run, case, "inductor"), measurement)
    if measurement.outcome == "error" and (hint := likely_overrides(run, case, measurement)):
        measurement.notes.append(hint)
    result = result_of(run, case, measurement, earlier, seconds=time.monotonic() - started)
    return result, run.judge(case, result)


def result_of(run: Run, case: Case, measurement: Measurement, earlier: list[Failure], seconds: float) -> Result:
    verdict = run.judge(case, measurement)
    fields = dict(measurement) | dict(case) | {"failure": verdict.failure}
    if measurement.model_type is None and (listing := run.registry.listings.get(case.architecture)):
        fields |= {"model_type": listing.model_type, "kind": listing.entry.kind}
    if earlier and measurement.outcome == "pass":
        fields["outcome"] = "flaky"
    return Result(
        **fields,
        expected=verdict.agrees,
        missed=[] if verdict.unexpected else [item.pin for item in verdict.missed],
        options=_options(run, verdict.failure),
        attempts=len(earlier) + 1,
        earlier_failures=earlier,
        seconds=round(seconds, 2),
    )


def request_for(run: Run, case: Case, stage: Stage) -> CheckRequest:
    return CheckRequest(target=run.target(case), limits=run.settings.limits, compilation=Compilation.of(case, stage))


def skipped(registry: Registry, case: Case) -> Measurement | None:
    """Says why a case needs no process."""
    scenario = scenario_named(case.scenario)
    if case.dtype != "float32" and not scenario.as_shipped and scenario.dtypes == ("float32",):
        return Measurement.skipped("not_offered", "it does not run in half precision")
    if scenario.devices and device_type(case.device) not in scenario.devices:
        return Measurement.skipped("not_offered", f"it runs on {' and '.join(scenario.devices)} only")
    if scenario.needs_compiler and case.backend == "none":
        return Measurement.skipped("not_offered", "it is about the compiled path, and the backend is none")
    if (entry := registry.entry(case.architecture)) is None:
        return None
    if entry.out_of_scope:
        return Measurement.skipped("out_of_scope", registry.reason(entry) or "")
    if scenario is OWN_CALLS and entry.adapter.decoders:
        return Measurement.skipped("not_offered", "its generate() is a pipeline of models, which `forward` checks")
    listed = next((item for item in entry.not_applicable if case.scenario in item.scenario), None)
    return Measurement.skipped("not_offered", registry.reason(listed) or "") if listed else None


def _options(run: Run, failure: Failure | None) -> RunOptions | None:
    limits, source = run.settings.limits, run.settings.source
    exceeded = failure.kind if failure and not failure.symptom else None
    options = RunOptions(
        timeout=limits.seconds if exceeded == "timeout" else None,
        memory=limits.memory_gb if exceeded == "memory" else None,
        no_overrides=not run.registry.has_overrides,
        config=list(run.settings.config),
        import_path=str(run.settings.import_path) if run.settings.import_path else None,
        arguments=list(source.arguments if source else ()),
    )
    return options if options != RunOptions() else None


def _quick_pass(run: Run, case: Case) -> Measurement | None:
    """Uses Inductor's C++ wrapper. Anything but an expected pass is measured on the defaults, as users get them."""
    is_inductor = (case.compiler, case.device, case.checked_stages[-1]) == ("inductor", "cpu", "inductor")
    if not (run.settings.takes_shortcuts and is_inductor and run.judge(case, Measurement(outcome="pass")).agrees):
        return None
    request = replace(request_for(run, case, "inductor"), compilation=Compilation("inductor", options=CPP_WRAPPER))
    measurement = measure_whole(run.servers, request)
    measurement.cpp_wrapper = True
    return measurement if measurement.outcome == "pass" else None


def _attempt(run: Run, case: Case) -> Measurement:
    source, stages = run.settings.source, case.checked_stages
    is_shipped = bool(source and source.real_weights) and scenario_named(case.scenario).as_shipped
    request = replace(request_for(run, case, stages[-1]), is_timed=is_shipped)
    measurement = measure_and_place(run.servers, request, stages)
    if case.is_core or is_shipped:
        return measurement
    return with_core_marked(measurement, _core_rows(run, case, measurement))


def _core_rows(run: Run, case: Case, measurement: Measurement) -> list[Row]:
    """A scenario may only have met the core check's failure. That is measured where the registry does not say."""
    rows = CaseExpectations(case, measurement.traits, run.registry, run.environment()).core_rows
    unexpected = run.judge(case, measurement).unexpected
    depth = max((depth_of(failure.stage) for failure in unexpected if failure.stage), default=0)
    if not depth:
        return rows
    core = case.model_copy(update={"scenario": "forward", "dtype": "float32"})
    stages = [stage for stage in core.stages if depth_of(stage) <= depth]
    found = measure_and_place(run.servers, request_for(run, core, stages[-1]), stages).failures
    return [*rows, *(Row.of(failure.pin, scenario="forward") for failure in found if failure.pin)]
