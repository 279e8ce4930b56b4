"""Runs the real check with each fault planted, and a tokens-only comparison on default weights beside it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compilezoo.compat.generating import listening
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import measure
from compilezoo.engine.run import Engine
from compilezoo.engine.trace import STATIC_CACHE, ModelRaised, generate
from compilezoo.errors import HarnessError
from compilezoo.protocol.requests import Compilation
from compilezoo.results.audit import Audited, Trial
from compilezoo.results.result import Case, Measurement
from compilezoo.scenarios.catalogue import prepare
from compilezoo.scenarios.forward import forward
from compilezoo.specimens.build import Specimen, build_specimen
from compilezoo.specimens.media import Prompt
from compilezoo.terms import (
    CORE_FAULTS,
    SCENARIO_FAULT_KINDS,
    CoreFaultKind,
    Dtype,
    FaultKind,
    ScenarioFaultKind,
    dtypes_of,
    path_of,
)
from compilezoo.worker.audit.faults import FAULTS, CompiledRounding, Fault, Owners
from compilezoo.worker.audit.scenario_faults import SCENARIO_FAULTS


def audit_specimen(specimen: Specimen, kinds: Sequence[FaultKind]) -> Audited:
    trials = list(_core_trials(Fixture(specimen), [kind for kind in CORE_FAULTS if kind in kinds]))
    trials += [trial for kind in SCENARIO_FAULT_KINDS if kind in kinds for trial in _scenario_trial(specimen, kind)]
    return Audited(outcome="pass", trials=tuple(trials))


def _scenario_trial(specimen: Specimen, kind: ScenarioFaultKind) -> Iterator[Trial]:
    """None where no part of the scenario passes anyway, or the fault is never executed."""
    fault = SCENARIO_FAULTS[kind]

    def run(dtype: Dtype) -> Measurement:
        scenario, fixture = prepare(specimen, Case(architecture="", scenario=fault.scenario, dtype=dtype))
        return measure(Engine(fixture, Compilation.up_to(fault.stage)), scenario)

    trials = []
    for dtype in dtypes_of(fault.scenario):
        healthy = run(dtype)
        passed = {(part.name, part.path) for part in healthy.parts if part.outcome == "pass"}
        if not any(path == path_of(fault.stage) for _, path in passed):
            continue
        with fault.planted():
            result = run(dtype)
        if fault.struck and not (fault.may_go_unread and result.max_gap == healthy.max_gap):
            caught = any(part.failure for part in result.parts if (part.name, part.path) in passed)
            trials.append(
                Trial(kind=kind, site=fault.scenario, caught=caught, caught_by_tokens=False, gap=result.max_gap)
            )
    yield from sorted(trials, key=lambda trial: not trial.caught)[:1]  # one red case makes the scenario red


def _core_trials(fixture: Fixture, kinds: Sequence[CoreFaultKind]) -> Iterator[Trial]:
    if not kinds:
        return
    if (healthy := measure(Engine(fixture), forward)).outcome != "pass":
        raise HarnessError("the check fails with no fault planted")
    specimen, prompts = fixture.specimen, fixture.plain_prompts()
    plain = Fixture(build_specimen(type(specimen.original), specimen.entry, seed=specimen.seed, default_weights=True))

    caches: dict[Any, None] = {}
    with listening(owners := Owners((subject := specimen.subject()).model)):
        generate(subject, prompts[0], STATIC_CACHE, after_step=caches.setdefault)
    for kind in kinds:
        for site in dict.fromkeys(site for cache in caches for site in FAULTS[kind].sites(cache)):
            fault = FAULTS[kind](site)
            compilation = Compilation.up_to("dynamo") if isinstance(fault, CompiledRounding) else None
            with listening(fault):
                result = measure(Engine(fixture, compilation), forward)
            if fault.struck or (fault.struck is None and result.max_gap != healthy.max_gap):
                if result.failure and result.failure.kind != "mismatch":
                    raise HarnessError(f"{kind} could not be planted: {result.failure.message}")
                yield Trial(
                    kind=kind,
                    site=site,
                    caught=result.outcome == "fail",
                    caught_by_tokens=_tokens_differ(plain, prompts, FAULTS[kind](site)),
                    gap=result.max_gap,
                    planted_in=owners.of(site) if fault.is_in_cache else None,
                    module=result.failure and result.failure.module,
                )


def _tokens_differ(plain: Fixture, prompts: Sequence[Prompt], fault: Fault) -> bool:
    """`plain` is the same tiny model with the weights that transformers gave it."""
    if isinstance(fault, CompiledRounding):
        fault.only_when_compiled = False  # the same steps and the same values, without a second compile
    subject, traces = plain.specimen.subject(), list(map(plain.decoded, prompts))
    with listening(fault):
        try:
            return any(
                not torch.equal(generate(subject, prompt, STATIC_CACHE, along=trace).trace.tokens, trace.tokens)
                for prompt, trace in zip(prompts, traces, strict=True)
            )
        except ModelRaised:
            return True
