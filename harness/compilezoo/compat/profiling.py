"""Tensor bytes, from the profiler's allocation events. Unlike a dispatch mode, it sees into compiled code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._autograd import _disable_profiler, _enable_profiler, _prepare_profiler
from torch._C._profiler import ProfilerActivity, RecordScope

_MARK = "compilezoo mark"


@dataclass
class Allocations:
    """Bytes above those that were in use at the start. Filled in when the recording ends."""

    at_marks: list[int] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)  # before each mark, since the one before


def mark() -> None:
    with torch.profiler.record_function(_MARK):
        pass


@contextmanager
def recording_allocations(device: str) -> Iterator[Allocations]:
    allocations, activities = Allocations(), {ProfilerActivity.CPU}
    config = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True).config()
    _prepare_profiler(config, activities)
    # Without the scope it records every operator too, which is much slower.
    _enable_profiler(config, activities, {RecordScope.USER_SCOPE})  # type: ignore[call-arg]
    try:
        yield allocations
    finally:
        events: list[Any] = _disable_profiler().events()
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        if (name := event.name()) == "[memory]" and event.device_type().name.lower() == device:
            live += event.nbytes()
            peak = max(peak, live)
        elif name == _MARK:
            allocations.at_marks.append(live)
            allocations.peaks.append(peak)
            peak = live
