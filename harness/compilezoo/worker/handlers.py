"""Answers one request, inside the process forked for it."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from compilezoo.compat.compiling import find_backend
from compilezoo.compat.configs import upstream_flag
from compilezoo.compat.features import Refused, missing_kernel
from compilezoo.engine.blame import failure_from
from compilezoo.engine.calls import Part
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import concluded, with_runs
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.run import Engine, ScenarioFunction, Spoiled
from compilezoo.engine.speed import measure_speed
from compilezoo.engine.trace import ModelRaised
from compilezoo.errors import behind_lazy_import
from compilezoo.protocol.requests import (
    AuditRequest,
    CaseRequest,
    CheckRequest,
    FlagsRequest,
    IdentifyRequest,
    ImportedFlags,
    ImportRequest,
    ProbeRequest,
    Progress,
    Reply,
    ReproRequest,
    Request,
    VetRequest,
)
from compilezoo.results.result import Measurement, Skip
from compilezoo.scenarios.catalogue import prepare
from compilezoo.specimens.discovery import load_class
from compilezoo.terminal import encodable
from compilezoo.terms import BUILT_IN_BACKENDS
from compilezoo.worker.audit.trials import audit_specimen
from compilezoo.worker.probes.probing import probe
from compilezoo.worker.repro.script import write_scripts
from compilezoo.worker.shipping import shipping
from compilezoo.worker.targets import open_target
from compilezoo.worker.vetting import identify, vet_case, vetted


def handle(request: Request, send: Callable[[Progress], None]) -> Reply:
    if isinstance(request, IdentifyRequest):
        return Reply(vetted(partial(identify, request.source)))
    if isinstance(request, VetRequest):
        return Reply(vetted(partial(vet_case, request)))
    facts = Measurement(outcome="error")
    try:
        if isinstance(request, ImportRequest):
            for module in request.modules:
                import_module(module)
            return Reply(Measurement(outcome="pass"))
        if isinstance(request, FlagsRequest):
            flags = [upstream_flag(load_class(name, module)) for module, name in request.classes]
            return Reply(ImportedFlags(outcome="pass", flags=flags))
        assert isinstance(request, CaseRequest)
        if isinstance(opened := open_target(request.target), Measurement):
            return Reply(opened)
        facts, own = facts.model_copy(update=opened.facts()), opened.own
        if request.case.backend not in BUILT_IN_BACKENDS:
            find_backend(request.case.backend, request.target.import_folders)
        specimen = opened.specimen(request.case)
        if isinstance(request, AuditRequest):
            return Reply(audit_specimen(specimen, request.faults))
        settings = {"layout": request.layout, "is_own": own is not None, "own_calls": own and own.calls}
        scenario, fixture = prepare(specimen, request.case, needs_a_cache=request.target.needs_a_cache, **settings)
        if isinstance(request, ProbeRequest):
            return Reply(probe(fixture))
        if isinstance(request, ReproRequest):
            write_scripts(request, scenario, fixture)
            return Reply(Measurement(outcome="pass"))
        assert isinstance(request, CheckRequest)
        notes = list(map(encodable, own.notes if own else []))
        return _check(request, scenario, fixture, facts.model_copy(update={"notes": notes}), send)
    except Refused as refusal:
        return Reply(Measurement.skipped(refusal.kind, str(refusal)))
    except Exception as error:
        cause = error.error if isinstance(error, ModelRaised) else behind_lazy_import(error)
        if reason := missing_kernel(cause):
            return Reply(Measurement.skipped("missing_kernel", encodable(reason)))
        return Reply(facts.model_copy(update={"failure": failure_from(cause, stage=None)}))


def _check(
    request: CheckRequest,
    scenario: ScenarioFunction,
    fixture: Fixture,
    facts: Measurement,
    send: Callable[[Progress], None],
) -> Reply:
    own = fixture.own_calls
    so_far = request.so_far or facts.model_copy(update={"traits": [] if own else fixture.traits})
    finished = {part.name for part in so_far.parts}

    def on_start(run: PathRun) -> None:
        send(Progress(so_far, run.result()))

    engine = Engine(fixture, request.compilation, request.deaths, on_start, request.narrows)
    try:
        if request.is_timed and request.compilation and request.so_far is None:
            first = next(part for part in scenario(fixture) if isinstance(part, Part))
            so_far = so_far.model_copy(update={"speed": measure_speed(fixture.specimen, first, request.compilation)})
        for runs in engine.run(scenario, lambda name: name not in finished and name in (request.parts or [name])):
            so_far = with_runs(so_far, runs)
            if own and runs[-1].counter and not so_far.shipping:
                advice = shipping(runs[-1], own, request.case.device, request.case.dtype)
                so_far = so_far.model_copy(update={"shipping": advice})
    except Spoiled as spoiled:
        return Reply(so_far, death=spoiled.run.result())
    except Refused as refusal:
        so_far = so_far.model_copy(update={"skip": Skip(kind=refusal.kind, reason=str(refusal))})
    return Reply(concluded(so_far, engine))
