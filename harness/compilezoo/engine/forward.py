"""The core check: a static cache and a compiled decode step give what eager gives."""

from compilezoo.engine.blame import failure_from
from compilezoo.engine.compare import TOLERANCE, first_divergence, gaps, largest_gap
from compilezoo.engine.graphs import GraphCounter, graph_budget, judge_counts
from compilezoo.engine.reference import Reference
from compilezoo.engine.sensitivity import require_meaningful_agreement
from compilezoo.engine.trace import STATIC_CACHE, Generation, ModelRaised, generate
from compilezoo.results.result import Failure, Measurement
from compilezoo.terms import Stage

COMPILED_CALLS = 2


def check_forward(reference: Reference, stage: Stage) -> Measurement:
    """Runs the candidate up to `stage`. A failure carries that stage; the runner then tries the earlier ones."""
    if stage == "static_cache":
        return _check_uncompiled(reference)

    subject, counter = reference.specimen.subject(), GraphCounter(stage)
    calls: list[Generation] = []
    try:
        for call in range(COMPILED_CALLS):
            with counter.call():
                calls.append(generate(subject, reference.prompts[call], counter.options, along=reference.traces[call]))
        # The long prompt tests prefill, which generate() does not compile; its shape would only add graphs.
        long_prompts = reference.replay(STATIC_CACHE, start=COMPILED_CALLS)
    except ModelRaised as raised:
        return _with_counts(_failed(failure_from(raised.error, stage)), counter)

    measurement = _compare(reference, calls + long_prompts, stage)
    budget = graph_budget(reference.specimen.entry, calls[0])
    failure = measurement.failure or judge_counts(counter.calls, stage, budget, calls[0].decode_steps)
    if failure is None and not all(cache.is_static for call in calls for cache in call.caches):
        failure = Failure(kind="never_compiled", stage=stage, message="the model did not use the static cache")
    if failure is None:
        require_meaningful_agreement(reference, calls[0])
    else:
        measurement = measurement.model_copy(update={"outcome": "fail", "failure": failure})
    return _with_counts(measurement, counter)


def _check_uncompiled(reference: Reference) -> Measurement:
    try:
        calls = reference.replay(STATIC_CACHE)
    except ModelRaised as raised:
        return _failed(failure_from(raised.error, "static_cache"))
    measurement = _compare(reference, calls, "static_cache")
    # A model that ignores the request for a static cache fails at the next stage, where nothing compiles.
    if measurement.outcome == "pass" and all(cache.is_static for cache in calls[0].caches):
        require_meaningful_agreement(reference, calls[0])
    return measurement


def _compare(reference: Reference, calls: list[Generation], stage: Stage) -> Measurement:
    traces = [call.trace for call in calls]
    gap = largest_gap(reference.traces, traces)
    if (divergence := first_divergence(reference.traces, traces)) is None:
        return Measurement(outcome="pass", max_gap=gap)

    message = "the candidate differs from eager"
    uncached = reference.uncached
    if uncached and first_divergence(uncached, reference.traces):
        if first_divergence(uncached, traces) is None:
            note = "the default cache differs from no cache, so no cache is the reference"
            return Measurement(outcome="pass", max_gap=largest_gap(uncached, traces), notes=[note])
        call = divergence.call - 1
        if gaps(uncached[call], reference.traces[call])[divergence.row, divergence.step - 1] > TOLERANCE:
            stage, message = "dynamic_cache", "no cache, the default cache and the candidate give three results"
    failure = Failure(kind="mismatch", stage=stage, message=message, divergence=divergence)
    return Measurement(outcome="fail", failure=failure, max_gap=gap)


def _failed(failure: Failure) -> Measurement:
    return Measurement(outcome="fail", failure=failure)


def _with_counts(measurement: Measurement, counter: GraphCounter) -> Measurement:
    graphs = sum(call.graphs for call in counter.calls)
    return measurement.model_copy(
        update={"calls": counter.calls, "graphs": graphs, "reads_scalars": counter.reads_scalars}
    )
