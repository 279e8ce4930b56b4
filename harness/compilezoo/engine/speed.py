"""What compiling costs and gains. It is measured on a checkpoint only."""

import statistics
import time
from itertools import pairwise

import torch

from compilezoo.engine.caller import Caller
from compilezoo.engine.calls import Call, Part
from compilezoo.engine.drivers import DEFAULT_CACHE
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.trace import ModelRaised
from compilezoo.protocol.requests import Compilation
from compilezoo.results.result import Speed
from compilezoo.specimens.build import Specimen

_TIMED_CALLS = 3


class _Clock:
    def __init__(self, device: str) -> None:
        self._device = device
        self.start_call()

    def watch(self, model: torch.nn.Module) -> None:
        pass

    def start_call(self) -> None:
        self.ends: list[float] = []

    def end_step(self) -> None:
        if self._device != "cpu":
            torch.accelerator.synchronize()
        self.ends.append(time.perf_counter())


def measure_speed(specimen: Specimen, part: Part, compilation: Compilation) -> Speed | None:
    """Times the part's first call. That comes before the check, which would fill the compile caches.

    None if the call has no decode step that can be timed, or raises: then the check says why.
    """
    clock, call = _Clock(specimen.device), part.calls[0]
    driver = part.drivers[-1].after(*part.set_up)
    if (used := driver.compilation(compilation)) is None:
        return None
    try:
        eager = Caller(specimen, DEFAULT_CACHE.after(*part.set_up), log=clock)
        _, eager_rate = _time_calls(eager, call, clock, _TIMED_CALLS)
        del eager  # a second copy of a checkpoint may not fit
        compiled = Caller(specimen, driver, GraphCounter(used), clock)
        first_seconds, _ = _time_calls(compiled, call, clock, 1)
        later_seconds, compiled_rate = _time_calls(compiled, call, clock, _TIMED_CALLS)
    except (ModelRaised, statistics.StatisticsError):
        return None
    return Speed(
        compile_seconds=round(max(first_seconds - later_seconds, 0), 2),
        eager_tokens_per_second=round(eager_rate, 1),
        compiled_tokens_per_second=round(compiled_rate, 1),
    )


def _time_calls(caller: Caller, call: Call, clock: _Clock, times: int) -> tuple[float, float]:
    """The seconds of a call, and the tokens per second of its decode steps over all rows. Medians, against noise."""
    calls, steps = [], list[float]()
    for _ in range(times):
        started, generation = time.perf_counter(), caller.make(call)
        calls.append(time.perf_counter() - started)
        steps += (end - start for start, end in pairwise(clock.ends))  # the first end is prefill's
    rows = len(generation.trace.tokens if generation.new_tokens is None else generation.new_tokens)
    return statistics.median(calls), rows / statistics.median(steps)
