"""What is measured on a checkpoint only: what compiling costs and gains, and how much it rounds."""

import statistics
import time
from itertools import pairwise
from typing import Any

import torch

from compilezoo.engine.compare import largest_gap
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.reference import Reference
from compilezoo.engine.trace import ModelRaised, generate
from compilezoo.results.result import Measurement, Speed
from compilezoo.specimens.build import Subject
from compilezoo.terms import Stage

_TIMED_CALLS = 3


def measure_speed(reference: Reference, stage: Stage) -> Speed | None:
    """Comes before the check, which would fill the compile caches. None if generate() raises: the check says why."""
    try:
        _, eager_rate = _time_calls(reference, reference.specimen.subject(), reference.options)
        subject, options = reference.specimen.subject(), GraphCounter(stage).options
        first_seconds, _ = _time_call(reference, subject, options)
        later_seconds, compiled_rate = _time_calls(reference, subject, options)
    except ModelRaised:
        return None
    return Speed(
        compile_seconds=round(max(first_seconds - later_seconds, 0), 2),
        eager_tokens_per_second=round(eager_rate, 1),
        compiled_tokens_per_second=round(compiled_rate, 1),
    )


def rounding_notes(reference: Reference, measurement: Measurement) -> list[str]:
    """A deep model rounds more than a tiny one. The verdict stands, but the reader gets a gap to hold it against."""
    if not (measurement.failure and measurement.failure.divergence and reference.uncached):
        return []
    gap = largest_gap(reference.uncached, reference.traces)
    return [] if gap is None else [f"two eager runs, with and without a cache, differ by {gap:.1g} of the spread"]


def _time_calls(reference: Reference, subject: Subject, options: dict[str, Any]) -> tuple[float, float]:
    """The seconds of a call, and the tokens per second of its decode steps over all rows. Medians, against noise."""
    calls = [_time_call(reference, subject, options) for _ in range(_TIMED_CALLS)]
    step = statistics.median(seconds for _, steps in calls for seconds in steps)
    return statistics.median(seconds for seconds, _ in calls), len(reference.traces[0].tokens) / step


def _time_call(reference: Reference, subject: Subject, options: dict[str, Any]) -> tuple[float, list[float]]:
    started, ends = time.perf_counter(), []

    def note_time(_cache: Any) -> None:
        if reference.specimen.device == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())

    generate(subject, reference.prompts[0], options, reference.traces[0], after_step=note_time)
    return time.perf_counter() - started, [end - start for start, end in pairwise(ends)]  # the first end is prefill's
