"""Sums the runs of a scenario's parts up in a measurement."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import get_args

from compilezoo.compat.checkpoints import is_quantized
from compilezoo.compat.features import Refused
from compilezoo.engine.path_run import PathRun
from compilezoo.engine.run import Engine, ScenarioFunction
from compilezoo.engine.sketching import sketch_model, sketches_of
from compilezoo.results.result import Measurement
from compilezoo.terms import Modality, depth_of

_SKIPPED = {"not_applicable": "not offered", "not_run": "not run"}


def measure(engine: Engine, scenario: ScenarioFunction, names: Collection[str] | None = None) -> Measurement:
    """Runs all of a scenario, or its named parts, in this process."""
    measurement = Measurement(outcome="error")
    with suppress(Refused):
        for runs in engine.run(scenario, names):
            add_runs(measurement, runs)
    conclude(measurement, engine)
    return measurement


def add_runs(measurement: Measurement, runs: Sequence[PathRun]) -> None:
    measurement.sketches |= sketches_of(runs)
    for run in runs:
        measurement.parts.append(run.result())
        measurement.calls += run.counts
        measurement.graphs += sum(counts.graphs for counts in run.counts)
        measurement.memory += run.memory
        gaps = [gap for gap in (measurement.max_gap, *run.gaps) if gap is not None]
        measurement.max_gap = max(gaps, default=None)
        if (run.findings or not run.refusal) and run.stage not in measurement.paths:
            measurement.paths = sorted([*measurement.paths, run.stage], key=depth_of)
        if run.counter:
            measurement.reads_scalars |= run.counter.reads_scalars
            measurement.hinders_capture |= bool(run.counter.inspector.obstacles)


def conclude(measurement: Measurement, engine: Engine) -> None:
    fixture, notes = engine.fixture, list(measurement.notes)
    if measurement.skip:
        notes.append(measurement.skip.reason)
    notes += [f"{part.name}: {_SKIPPED[part.outcome]}: {part.skip.reason}" for part in measurement.parts if part.skip]
    measurement.notes = list(dict.fromkeys([*notes, *fixture.references.notes]))

    fed = {modality for index in fixture.fed for modality in fixture.modalities(index)}
    for call in fixture.own_calls.calls if fixture.own_calls else ():
        fed.update(call.modalities)
    measurement.inputs = [modality for modality in get_args(Modality) if modality in fed]
    if is_quantized(fixture.specimen.original):  # rounding alone would move its output
        measurement.sketches = {}
    if measurement.sketches:
        measurement.tiny_model = sketch_model(fixture.specimen)
    measurement.conclude(engine.last_stage)
