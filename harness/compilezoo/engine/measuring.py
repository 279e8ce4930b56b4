"""Sums the runs of a scenario's parts up in a measurement."""

from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from compilezoo.compat.features import Refused
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.run import Engine, ScenarioFunction
from compilezoo.results.result import Measurement
from compilezoo.terms import STAGES, Modality

_SKIPPED = {"not_applicable": "not offered", "not_run": "not run"}


def measure(engine: Engine, scenario: ScenarioFunction) -> Measurement:
    """All of it in this process."""
    measurement = Measurement(outcome="error")
    with suppress(Refused):
        for runs in engine.run(scenario):
            measurement = with_runs(measurement, runs)
    return concluded(measurement, engine)


def with_runs(so_far: Measurement, runs: Sequence[PathRun]) -> Measurement:
    calls = [*so_far.calls, *(counts for run in runs for counts in run.counts)]
    found = [gap for gap in (so_far.max_gap, *(gap for run in runs for gap in run.gaps)) if gap is not None]
    checked = {*so_far.paths, *(run.stage for run in runs if run.findings or not run.refusal)}
    counters = [run.counter for run in runs if run.counter]
    changes = {
        "parts": [*so_far.parts, *(run.result() for run in runs)],
        "paths": [stage for stage in STAGES if stage in checked],
        "calls": calls,
        "graphs": sum(counts.graphs for counts in calls),
        "max_gap": max(found, default=None),
        "memory": [*so_far.memory, *(use for run in runs for use in run.memory)],
        "reads_scalars": so_far.reads_scalars or any(counter.reads_scalars for counter in counters),
        "hinders_capture": so_far.hinders_capture or any(counter.inspector.obstacles for counter in counters),
    }
    return so_far.model_copy(update=changes)


def concluded(so_far: Measurement, engine: Engine) -> Measurement:
    fixture = engine.fixture
    refusals = [f"{part.name}: {_SKIPPED[part.outcome]}: {part.skip.reason}" for part in so_far.parts if part.skip]
    notes = [*so_far.notes, *([so_far.skip.reason] if so_far.skip else []), *refusals, *fixture.references.notes]
    fed = {modality for index in fixture.fed for modality in fixture.modalities(index)}
    fed.update(*(call.modalities for call in (fixture.own_calls.calls if fixture.own_calls else ())))
    changes = {"notes": list(dict.fromkeys(notes)), "inputs": [each for each in get_args(Modality) if each in fed]}
    return so_far.model_copy(update=changes).with_parts(so_far.parts, engine.paths[-1])
