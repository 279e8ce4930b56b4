"""Tensor bytes, from the profiler's allocation events. Unlike a dispatch mode, it sees into compiled code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch._C._autograd import _disable_profiler, _enable_profiler, _prepare_profiler
from torch._C._profiler import ProfilerActivity, RecordScope

from compilezoo.compat.caches import is_cache_like

_MARK = "compilezoo mark"


@dataclass
class Allocations:
    """Bytes above those that were in use at the start. Filled in when the recording ends."""

    at_marks: list[int] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)  # before each mark, since the one before


@contextmanager
def tap_steps(decoder: Any, step: Callable[[Any, torch.Tensor, list[Any]], None]) -> Iterator[None]:
    """`step` gets the decoder, its logits and all its caches after each forward call."""
    update = decoder._update_model_kwargs_for_generation

    def after_step(outputs: Any, model_kwargs: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        step(decoder, outputs.logits, list(filter(is_cache_like, [*outputs.values(), *model_kwargs.values()])))
        return update(outputs, model_kwargs, *arguments, **keywords)

    with patch.object(decoder, "_update_model_kwargs_for_generation", after_step):
        yield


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
