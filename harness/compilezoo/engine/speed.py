"""What is measured on a checkpoint only: what compiling costs and gains, and how much it rounds."""

import statistics
import time
from itertools import pairwise
from typing import Any

import torch

from compilezoo.engine.caller import generate_options
from compilezoo.engine.calls import Call, Context
from compilezoo.engine.compare import largest_gap
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.trace import NO_CACHE, REFERENCE_OPTIONS, STATIC_CACHE, ModelRaised, generate
from compilezoo.protocol.requests import Compilation
from compilezoo.results.result import Measurement, Speed
from compilezoo.specimens.build import Subject

_TIMED_CALLS = 3


def measure_speed(fixture: Fixture, compilation: Compilation) -> Speed | None:
    """Comes before the check, which would fill the compile caches. None if generate() raises: the check says why."""
    objects = {"compile_config": GraphCounter(compilation).compile_config}
    compiled = generate_options(Call({}), Context(), STATIC_CACHE, objects)
    try:
        _, eager_rate = _time_calls(fixture, fixture.specimen.subject(), REFERENCE_OPTIONS[fixture.plain_cache])
        first_seconds, _ = _time_call(fixture, subject := fixture.specimen.subject(), compiled)
        later_seconds, compiled_rate = _time_calls(fixture, subject, compiled)
    except ModelRaised:
        return None
    return Speed(
        compile_seconds=round(max(first_seconds - later_seconds, 0), 2),
        eager_tokens_per_second=round(eager_rate, 1),
        compiled_tokens_per_second=round(compiled_rate, 1),
    )


def rounding_notes(fixture: Fixture, measurement: Measurement) -> list[str]:
    """A deep model rounds more than a tiny one. The verdict stands, but the reader gets a gap to hold it against."""
    if not any(failure.divergence for failure in measurement.failures) or not (uncached := fixture.replayed(NO_CACHE)):
        return []
    gap = largest_gap(uncached, list(map(fixture.decoded, fixture.plain_prompts())))
    return [] if gap is None else [f"two eager runs, with and without a cache, differ by {gap:.1g} of the spread"]


def _time_calls(fixture: Fixture, subject: Subject, options: dict[str, Any]) -> tuple[float, float]:
    """The seconds of a call, and the tokens per second of its decode steps over all rows. Medians, against noise."""
    calls = [_time_call(fixture, subject, options) for _ in range(_TIMED_CALLS)]
    step = statistics.median(seconds for _, steps in calls for seconds in steps)
    return statistics.median(seconds for seconds, _ in calls), fixture.prefilled[0] / step


def _time_call(fixture: Fixture, subject: Subject, options: dict[str, Any]) -> tuple[float, list[float]]:
    along = fixture.decoded(prompt := fixture.plain_prompts()[0])
    started, ends = time.perf_counter(), []

    def note_time(_cache: Any) -> None:
        if fixture.specimen.device == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())

    generate(subject, prompt, options, along, after_step=note_time)
    return time.perf_counter() - started, [end - start for start, end in pairwise(ends)]  # the first end is prefill's
