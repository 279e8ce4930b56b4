"""Meters tensor bytes during a call. Nothing steers that call, since a recording would hold tensors of its own."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

from torch.multiprocessing.reductions import StorageWeakRef

from compilezoo.compat.caches import cache_tensors, find_cache, is_cache_like
from compilezoo.compat.features import Refused
from compilezoo.compat.generating import Step, generating_modules, tap_decoding
from compilezoo.compat.profiling import recording_allocations
from compilezoo.terms import Device


@dataclass(frozen=True)
class MemoryProfile:
    """Bytes, counted from the start of the call. The lists have one item for each forward call of the main loop."""

    at_start: int  # of the loop, so after the encoder
    at_steps: list[int]
    cache: list[int]
    logits: list[int]
    peak: int
    retained: int
    cache_outlives_call: bool
    holds_prefill_logits: bool  # at the last step

    @property
    def step_logits(self) -> int:
        return max(self.logits[1:])

    @property
    def beside_cache(self) -> list[int]:
        """At each decode step."""
        return [live - self.at_start - held for live, held in zip(self.at_steps, self.cache, strict=True)][1:]


@dataclass
class _Meter:
    """Marks the start of the main loop and the end of each of its forward calls."""

    model: Any
    mark: Callable[[], None]
    main: Any = None
    caches: dict[str, Any] = field(default_factory=dict)
    cache_bytes: list[int] = field(default_factory=list)
    logits_bytes: list[int] = field(default_factory=list)
    prefill_logits: StorageWeakRef | None = None
    prefill_is_held: bool = False
    storages: list[StorageWeakRef] = field(default_factory=list)

    def start(self, decoder: Any) -> None:
        if self.main is None:
            self.main = decoder
            self.mark()

    def step(self, step: Step) -> None:
        if step.decoder is not self.main:
            return
        logits, self.caches["main"] = step.outputs.logits, list(filter(is_cache_like, step.values))
        own = {tensor.untyped_storage().data_ptr() for tensor in self.model.buffers()}  # a cache may refer to these
        found = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for tensor in cache_tensors(self.caches)}
        storages = [storage for address, storage in found.items() if address not in own]
        self.storages = [StorageWeakRef(storage) for storage in storages]
        self.cache_bytes.append(sum(storage.nbytes() for storage in storages))
        self.logits_bytes.append(logits.untyped_storage().nbytes())
        self.prefill_logits = self.prefill_logits or StorageWeakRef(logits.untyped_storage())
        self.prefill_is_held = len(self.cache_bytes) > 2 and not self.prefill_logits.expired()
        self.mark()

    def drafted(self, generate: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        output = generate(*arguments, **keywords)
        self.caches["assistant"] = find_cache(output.values())
        return output

    @property
    def cache_is_alive(self) -> bool:
        return not all(storage.expired() for storage in self.storages)


def profile_memory(call: Callable[[], object], model: Any, assistant: Any, device: Device) -> MemoryProfile:
    with ExitStack() as taps, recording_allocations(device) as allocations:
        meter = _Meter(model, allocations.mark)
        if assistant:
            taps.enter_context(patch.object(assistant, "generate", partial(meter.drafted, assistant.generate)))
        for decoder in generating_modules(model):
            taps.enter_context(tap_decoding(decoder, meter.start, meter.step))
        call()
        meter.caches.clear()
        if meter.cache_is_alive:
            gc.collect()
        meter.mark()
    if len(meter.cache_bytes) < 4 or not meter.storages:
        raise Refused("it decodes without a cache object")
    at_start, *at_steps, retained = allocations.at_marks
    return MemoryProfile(
        at_start=at_start,
        at_steps=at_steps,
        cache=meter.cache_bytes,
        logits=meter.logits_bytes,
        peak=allocations.peak,
        retained=retained,
        cache_outlives_call=meter.cache_is_alive,
        holds_prefill_logits=meter.prefill_is_held,
    )
