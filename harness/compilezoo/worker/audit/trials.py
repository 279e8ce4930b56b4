"""Runs the real check with each fault planted, and a tokens-only comparison on default weights beside it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compilezoo.compat.generating import listening
from compilezoo.engine.forward import check_forward
from compilezoo.engine.reference import Reference
from compilezoo.engine.trace import STATIC_CACHE, ModelRaised, generate
from compilezoo.errors import HarnessError
from compilezoo.results.audit import Trial
from compilezoo.results.result import Measurement
from compilezoo.scenarios.bench import Bench
from compilezoo.scenarios.run import run_scenario
from compilezoo.specimens.build import Specimen
from compilezoo.terms import CORE_FAULTS, SCENARIO_FAULT_KINDS, CoreFaultKind, FaultKind, ScenarioFaultKind
from compilezoo.worker.audit.faults import FAULTS, CompiledRounding, Fault
from compilezoo.worker.audit.scenario_faults import SCENARIO_FAULTS


def run_trials(reference: Reference, plain: Specimen, kinds: Sequence[FaultKind]) -> Iterator[Trial]:
    """`plain` is the same tiny model with the weights that transformers gave it."""
    yield from _core_trials(reference, plain, [kind for kind in CORE_FAULTS if kind in kinds])
    for kind in SCENARIO_FAULT_KINDS:
        if kind in kinds:
            yield from _scenario_trial(reference.specimen, kind)


def _scenario_trial(specimen: Specimen, kind: ScenarioFaultKind) -> Iterator[Trial]:
    """None where the scenario fails anyway, or the fault is never executed."""
    fault = SCENARIO_FAULTS[kind]

    def measure() -> Measurement:
        bench = Bench(specimen, "bfloat16" if fault.scenario == "half" else "float32")
        return run_scenario(bench, fault.scenario, fault.stage).measurement()

    if measure().outcome != "pass":
        return
    with fault.planted():
        result = measure()
    if fault.struck:
        gap = result.failure.divergence.gap if result.failure and result.failure.divergence else result.max_gap
        yield Trial(kind=kind, site=fault.scenario, caught=result.outcome == "fail", caught_by_tokens=False, gap=gap)


def _core_trials(reference: Reference, plain: Specimen, kinds: Sequence[CoreFaultKind]) -> Iterator[Trial]:
    if not kinds:
        return
    healthy = check_forward(reference, "static_cache")
    if healthy.outcome != "pass":
        raise HarnessError("the check fails with no fault planted")
    subject = plain.subject()
    plain_traces = [generate(subject, prompt, reference.options).trace for prompt in reference.prompts]
    baseline = Reference(plain, reference.options, reference.draws, reference.prompts, plain_traces)

    caches: dict[Any, None] = {}
    generate(reference.specimen.subject(), reference.prompts[0], STATIC_CACHE, after_step=caches.setdefault)
    for kind in kinds:
        for site in dict.fromkeys(site for cache in caches for site in FAULTS[kind].sites(cache)):
            fault = FAULTS[kind](site)
            with listening(fault):
                result = check_forward(reference, "dynamo" if isinstance(fault, CompiledRounding) else "static_cache")
            if fault.struck or (fault.struck is None and result.max_gap != healthy.max_gap):
                if result.failure and result.failure.kind != "mismatch":
                    raise HarnessError(f"{kind} could not be planted: {result.failure.message}")
                caught = result.outcome == "fail"
                by_tokens = _tokens_differ(baseline, FAULTS[kind](site))
                yield Trial(kind=kind, site=site, caught=caught, caught_by_tokens=by_tokens, gap=result.max_gap)


def _tokens_differ(baseline: Reference, fault: Fault) -> bool:
    if isinstance(fault, CompiledRounding):
        fault.only_when_compiled = False  # the same steps and the same values, without a second compile
    subject = baseline.specimen.subject()
    with listening(fault):
        try:
            return any(
                not torch.equal(generate(subject, prompt, STATIC_CACHE, along=trace).trace.tokens, trace.tokens)
                for prompt, trace in zip(baseline.prompts, baseline.traces, strict=True)
            )
        except ModelRaised:
            return True
