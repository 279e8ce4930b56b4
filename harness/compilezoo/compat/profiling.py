"""Tensor bytes during a call, those of compiled code included."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._autograd import _disable_profiler, _enable_profiler, _prepare_profiler
from torch._C._profiler import ProfilerActivity, RecordScope

from compilezoo.compat.cuda import cuda_tensor_bytes

_MARK = "compilezoo mark"


@dataclass
class Allocations:
    """Bytes above those that were in use at the start. Filled in when the recording ends."""

    mark: Callable[[], None]
    at_marks: list[int] = field(default_factory=list)
    peak: int = 0


def recording_allocations(device: str) -> AbstractContextManager[Allocations]:
    return reading_allocations(cuda_tensor_bytes) if device == "cuda" else _profiling_allocations()


@contextmanager
def reading_allocations(live_bytes: Callable[[], int]) -> Iterator[Allocations]:
    """Asks an allocator at each mark, and so sees no peak between two."""
    start = live_bytes()
    allocations: Allocations = Allocations(lambda: allocations.at_marks.append(live_bytes() - start))
    yield allocations
    allocations.peak = max(allocations.at_marks, default=0)


def _mark_the_profile() -> None:
    with torch.profiler.record_function(_MARK):
        pass


@contextmanager
def _profiling_allocations() -> Iterator[Allocations]:
    """The CPU's allocator keeps no count, but it tells the profiler."""
    allocations = Allocations(_mark_the_profile)
    activities = {ProfilerActivity.CPU}
    config = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True).config()
    _prepare_profiler(config, activities)
    # Without the scope it records every operator too, which is much slower.
    _enable_profiler(config, activities, {RecordScope.USER_SCOPE})  # type: ignore[call-arg]
    try:
        yield allocations
    finally:
        events: list[Any] = _disable_profiler().events()
    live = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        if (name := event.name()) == "[memory]":
            live += event.nbytes()
            allocations.peak = max(allocations.peak, live)
        elif name == _MARK:
            allocations.at_marks.append(live)
