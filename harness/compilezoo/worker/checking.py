"""Runs the parts of one case, and reports before each path so that a death can be placed."""

from collections.abc import Callable

from compilezoo.catalogue.built_in import OWN_CALLS
from compilezoo.compat.configs import upstream_flag
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Part
from compilezoo.engine.measuring import add_runs, conclude
from compilezoo.engine.run import Spoiled
from compilezoo.engine.speed import measure_speed
from compilezoo.protocol.requests import Checked, CheckRequest, Progress
from compilezoo.results.result import Measurement, Skip
from compilezoo.specimens.discovery import model_type_of
from compilezoo.terminal import encodable
from compilezoo.worker.shipping import shipping
from compilezoo.worker.targets import Opened, open_target, why_unanswered


def check(request: CheckRequest, send: Callable[[Progress], None]) -> Checked:
    opened = open_target(request.target)
    try:
        return _check(request, opened, send)
    except Exception as error:
        if (why := why_unanswered(error)).failure is None:
            raise
        facts = _facts_of(opened)  # `tag` needs them to add a class whose tiny model does not work yet
        facts.failure = why.failure
        return Checked(facts)


def _facts_of(opened: Opened) -> Measurement:
    cls = opened.model_class
    return Measurement(
        outcome="error", model_type=model_type_of(cls), kind=opened.recipe.kind, upstream_flag=upstream_flag(cls)
    )


def _check(request: CheckRequest, opened: Opened, send: Callable[[Progress], None]) -> Checked:
    engine, scenario = opened.engine(request.compilation)
    case, fixture = request.target.case, engine.fixture
    so_far = request.so_far or _facts_of(opened)
    if request.so_far is None:
        so_far.notes = list(map(encodable, opened.own.notes if opened.own else []))
        so_far.traits = [] if fixture.own_calls else fixture.traits
    finished = {part.name for part in so_far.parts}
    engine.deaths, engine.narrows = request.deaths, request.narrows
    engine.on_start = lambda run: send(Progress(so_far, run.result()))
    try:
        if request.is_timed and request.compilation and request.so_far is None:
            first = next(part for part in scenario(fixture) if isinstance(part, Part))
            so_far.speed = measure_speed(fixture.specimen, first, request.compilation)
        for runs in engine.run(scenario, request.parts, finished):
            add_runs(so_far, runs)
            if fixture.own_calls and case.scenario == OWN_CALLS.name and runs[-1].counter and not so_far.shipping:
                so_far.shipping = shipping(runs[-1], fixture.own_calls, case.device, case.dtype)
    except Spoiled as spoiled:
        return Checked(so_far, death=spoiled.run.result())
    except Refused as refusal:
        so_far.skip = Skip(kind=refusal.kind, reason=str(refusal))
    conclude(so_far, engine)
    return Checked(so_far)
