"""Runs the real check with each fault planted, and a tokens-only comparison on default weights beside it."""

import pkgutil
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compilezoo.catalogue import all_scenarios
from compilezoo.catalogue.scenario import Scenario
from compilezoo.compat.generating import listening
from compilezoo.engine.drivers import STATIC_CACHE
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import measure
from compilezoo.engine.planting import PlantedFault
from compilezoo.engine.run import Engine
from compilezoo.engine.trace import ModelRaised, generate
from compilezoo.errors import HarnessError
from compilezoo.protocol.requests import Compilation
from compilezoo.results.audit import Trial
from compilezoo.results.result import Case, Measurement
from compilezoo.scenarios.forward import forward
from compilezoo.scenarios.preparing import prepare
from compilezoo.specimens.build import Specimen, build_specimen
from compilezoo.specimens.media import Prompt
from compilezoo.terms import CORE_FAULTS, CoreFaultKind, Dtype
from compilezoo.worker.audit.faults import FAULTS, CompiledRounding, Fault, Owners


def audit_specimen(specimen: Specimen, kinds: Sequence[str]) -> list[Trial]:
    trials = list(_core_trials(Fixture(specimen), [kind for kind in CORE_FAULTS if kind in kinds]))
    for scenario in all_scenarios():
        if scenario.fault_name in kinds:
            # One red case makes the scenario red.
            trials += sorted(_scenario_trials(specimen, scenario), key=lambda trial: not trial.caught)[:1]
    return trials


def _scenario_trials(specimen: Specimen, scenario: Scenario) -> Iterator[Trial]:
    """One for each dtype in which some part passes without the fault, and the fault is executed."""
    assert scenario.fault
    assert scenario.fault_name
    fault: PlantedFault = pkgutil.resolve_name(scenario.fault)
    compiled_stage = "inductor" if scenario.backend == "inductor" else "dynamo"
    compilation = Compilation.up_to(compiled_stage) if fault.needs_compiler else None

    def run(dtype: Dtype) -> Measurement:
        return measure(*prepare(specimen, Case(architecture="", scenario=scenario.name, dtype=dtype), compilation))

    for dtype in scenario.dtypes:
        healthy = run(dtype)
        unsound = {(part.name, part.path) for part in healthy.parts if part.outcome != "pass"}
        last_stage = compiled_stage if compilation else scenario.last_uncompiled
        if not any(part.stage == last_stage and part.outcome == "pass" for part in healthy.parts):
            continue
        with fault.planted():
            result = run(dtype)
        if fault.struck and not (fault.may_go_unread and result.max_gap == healthy.max_gap):
            caught = any(part.failure for part in result.parts if (part.name, part.path) not in unsound)
            yield Trial(
                kind=scenario.fault_name, site=scenario.name, caught=caught, caught_by_tokens=False, gap=result.max_gap
            )


def _core_trials(fixture: Fixture, kinds: Sequence[CoreFaultKind]) -> Iterator[Trial]:
    if not kinds:
        return
    if (healthy := measure(Engine(fixture), forward)).outcome != "pass":
        raise HarnessError("the check fails with no fault planted")
    specimen, prompts = fixture.specimen, fixture.plain_prompts()
    plain = Fixture(build_specimen(type(specimen.original), specimen.recipe, seed=specimen.seed, default_weights=True))

    caches: dict[Any, None] = {}
    with listening(owners := Owners((subject := specimen.subject()).model)):
        generate(subject, prompts[0], STATIC_CACHE.options, after_step=caches.setdefault)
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
                not torch.equal(generate(subject, prompt, STATIC_CACHE.options, along=trace).trace.tokens, trace.tokens)
                for prompt, trace in zip(prompts, traces, strict=True)
            )
        except ModelRaised:
            return True
