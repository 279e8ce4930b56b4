"""Answers one request, inside the process forked for it."""

from collections.abc import Callable

from compilezoo.compat.checkpoints import is_native
from compilezoo.compat.configs import upstream_flag
from compilezoo.compat.features import Refused
from compilezoo.engine.blame import failure_from
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import concluded, with_runs
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.run import Engine, ScenarioFunction, Spoiled
from compilezoo.engine.speed import measure_speed, rounding_notes
from compilezoo.engine.trace import ModelRaised
from compilezoo.errors import UsageError, behind_lazy_import
from compilezoo.protocol.requests import (
    AuditRequest,
    CaseRequest,
    CheckRequest,
    EagerOutput,
    EagerRequest,
    FlagsRequest,
    IdentifyRequest,
    ImportedFlags,
    Progress,
    Reply,
    ReproRequest,
    Request,
)
from compilezoo.protocol.source import Identified, Source, is_on_hub
from compilezoo.results.result import Measurement, Skip
from compilezoo.scenarios.catalogue import prepare
from compilezoo.specimens.checkpoints import require_weights
from compilezoo.specimens.discovery import load_class, model_type_of
from compilezoo.specimens.own import open_source
from compilezoo.terminal import encodable
from compilezoo.worker.audit.trials import audit_specimen
from compilezoo.worker.repro.script import write_scripts
from compilezoo.worker.targets import open_target


def handle(request: Request, send: Callable[[Progress], None]) -> Reply:
    if isinstance(request, IdentifyRequest):
        return Reply(_identify(request.source))
    facts = Measurement(outcome="error")
    try:
        if isinstance(request, FlagsRequest):
            flags = [upstream_flag(load_class(name, module)) for module, name in request.classes]
            return Reply(ImportedFlags(outcome="pass", flags=flags))
        assert isinstance(request, CaseRequest)
        if isinstance(opened := open_target(request.target), Measurement):
            return Reply(opened)
        facts = facts.model_copy(update=opened.facts())
        specimen = opened.specimen(request.case.device, request.case.seed)
        if isinstance(request, AuditRequest):
            return Reply(audit_specimen(specimen, request.faults))
        scenario, fixture = prepare(specimen, request.case, layout=request.layout, is_own=opened.own is not None)
        if isinstance(request, EagerRequest):
            logits = fixture.decoded(fixture.plain_prompts()[0]).logits
            return Reply(EagerOutput(outcome="pass", rows=logits.flatten(1).tolist()))
        if isinstance(request, ReproRequest):
            write_scripts(request, scenario, fixture)
            return Reply(Measurement(outcome="pass"))
        assert isinstance(request, CheckRequest)
        notes = list(map(encodable, opened.own.notes if opened.own else []))
        return _check(request, scenario, fixture, facts.model_copy(update={"notes": notes}), send)
    except Exception as error:
        cause = error.error if isinstance(error, ModelRaised) else behind_lazy_import(error)
        return Reply(facts.model_copy(update={"failure": failure_from(cause, stage=None)}))


def _check(
    request: CheckRequest,
    scenario: ScenarioFunction,
    fixture: Fixture,
    facts: Measurement,
    send: Callable[[Progress], None],
) -> Reply:
    so_far = request.so_far or facts.model_copy(update={"traits": fixture.traits})
    finished = {part.name for part in so_far.parts}

    def on_start(run: PathRun) -> None:
        send(Progress(so_far, run.result()))

    if request.is_timed and request.compilation and request.so_far is None:
        so_far = so_far.model_copy(update={"speed": measure_speed(fixture, request.compilation)})
    engine = Engine(fixture, request.compilation, request.deaths, on_start, request.narrows)
    try:
        for runs in engine.run(scenario, lambda name: name not in finished and name in (request.parts or [name])):
            so_far = with_runs(so_far, runs)
    except Spoiled as spoiled:
        return Reply(so_far, death=spoiled.run.result())
    except Refused as refusal:
        so_far = so_far.model_copy(update={"skip": Skip(kind="not_offered", reason=str(refusal))})
    measurement = concluded(so_far, engine)
    if (source := request.target.source) and source.real_weights:
        notes = [*measurement.notes, *rounding_notes(fixture, measurement)]
        measurement = measurement.model_copy(update={"notes": notes})
    return Reply(measurement)


def _identify(source: Source) -> Identified:
    try:
        own = open_source(source)
        if source.origin == "weights" and source.path and not is_on_hub(source.name):
            require_weights(source.path.parent)
        return Identified(
            outcome="pass",
            architecture=own.model_class.__name__,
            lineage=tuple(base.__name__ for base in own.model_class.__mro__ if is_native(base)),
            model_type=model_type_of(own.model_class),
            kind=own.kind(),
            parameters=own.count_parameters() if source.real_weights else 0,
        )
    except UsageError as error:
        return Identified(outcome="error", bad_input=str(error))
    except Exception as error:
        return Identified(outcome="error", failure=failure_from(error, stage=None))
