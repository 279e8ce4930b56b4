"""The scenario about tensor bytes. Nothing steers these calls, since a recording would hold tensors of its own."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from transformers import GenerationMixin

from compilezoo.compat.caches import cache_tensors, find_cache
from compilezoo.compat.features import Refused
from compilezoo.compat.generating import tap_decoding
from compilezoo.compat.profiling import mark, recording_allocations, tap_steps
from compilezoo.results.result import MemoryUse
from compilezoo.scenarios.bench import Found
from compilezoo.scenarios.decoding import BEAMS, SAMPLING, drafting
from compilezoo.scenarios.path import Path
from compilezoo.scenarios.prompts import take_rows
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS

_STEPS = 7
_WORKING_LOGITS = 4  # a loop's own copies of one step's logits: the output, scores, probabilities, their sum


@dataclass
class _Watch:
    """Marks the start of the main loop and the end of each of its forward calls."""

    model: Any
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
            mark()

    def step(self, decoder: Any, logits: torch.Tensor, caches: list[Any]) -> None:
        if decoder is not self.main:
            return
        self.caches["main"] = caches
        own = {tensor.untyped_storage().data_ptr() for tensor in self.model.buffers()}  # a cache may refer to these
        found = {storage.data_ptr(): storage for storage in self._storages()}
        storages = [storage for address, storage in found.items() if address not in own]
        self.storages = [StorageWeakRef(storage) for storage in storages]
        self.cache_bytes.append(sum(storage.nbytes() for storage in storages))
        self.logits_bytes.append(logits.untyped_storage().nbytes())
        self.prefill_logits = self.prefill_logits or StorageWeakRef(logits.untyped_storage())
        self.prefill_is_held = len(self.cache_bytes) > 2 and not self.prefill_logits.expired()
        mark()

    def drafted(self, generate: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        output = generate(*arguments, **keywords)
        self.caches["assistant"] = find_cache(output.values())
        return output

    def _storages(self) -> Iterator[Any]:
        return (tensor.untyped_storage() for tensor in cache_tensors(self.caches))


def memory(path: Path) -> None:
    path.require_plain_tokens()  # a loop that makes audio rightly keeps all of it
    path.require_cache()
    prompt, banned = path.bench.prompt(), {"suppress_tokens": list(range(SPECIAL_TOKENS))}
    for name, options in (("greedy decoding", {}), ("sampling", SAMPLING), ("beam search", BEAMS)):
        with path.part(name), _unless_it_raises() if options else nullcontext():
            if options is BEAMS:
                path.compile_forward(fullgraph=False)
            _measure(path, prompt, banned | options)
    with path.part("assisted decoding"), _unless_it_raises():
        _measure(path, row := take_rows(prompt, [1]), drafting(path, row)[1])


@contextmanager
def _unless_it_raises() -> Iterator[None]:
    try:
        yield
    except Found as found:
        if found.failure.kind not in ("exception", "graph_break"):
            raise
        raise Refused("it raises, which its own scenario reports") from None


def _measure(path: Path, prompt: Prompt, options: dict[str, Any], *, is_warm: bool = False) -> None:
    assistant = options.get("assistant_model")
    decoders = [module for module in path.model.modules() if isinstance(module, GenerationMixin)]
    length = NEW_TOKENS if assistant else _STEPS  # an assistant saves steps
    if is_warm := is_warm or path.counter is not None:  # the compiler's own tensors are not the call's
        path.generate_unwatched(prompt, length, **options)
        path.require_compiled()
    watch = _Watch(path.model)
    if assistant:
        assistant.generate = partial(watch.drafted, assistant.generate)
    with ExitStack() as taps, recording_allocations(path.bench.specimen.device) as allocations:
        for decoder in decoders:
            taps.enter_context(tap_decoding(decoder, watch.start, lambda *_: None))
            taps.enter_context(tap_steps(decoder, watch.step))
        path.generate_unwatched(prompt, length, **options)
        watch.caches.clear()
        if not all(storage.expired() for storage in watch.storages):
            gc.collect()
        mark()
    if len(watch.cache_bytes) < 4 or not watch.storages:
        raise Refused("it decodes without a cache object")

    at_start, *at_steps, retained = allocations.at_marks
    cache, logits = watch.cache_bytes[-1], max(watch.logits_bytes[1:])
    beside_cache = [live - at_start - held for live, held in zip(at_steps, watch.cache_bytes, strict=True)][1:]
    use = MemoryUse(call=f"{path.during}, {path.stage}", cache=cache, peak=max(allocations.peaks), retained=retained)
    path.bench.memory.append(use)
    path.comparisons += 1

    def fail(problem: str, measured: str, allowed: float) -> Found:
        return path.found("memory", problem, f"assert {measured} <= {allowed:.0f}, {problem!r}")

    after_call, working = "live_bytes() - meter.start", _WORKING_LOGITS * logits + cache / 2
    if not all(storage.expired() for storage in watch.storages):
        raise fail(f"the cache of {cache:,} bytes stays alive after the call", after_call, cache / 2)
    if retained > logits + cache / 2:
        if not (is_warm or assistant):  # a model may derive tables from its weights, once
            path.bench.memory.pop()
            path.restart()
            _measure(path, prompt, options, is_warm=True)
            return
        raise fail(f"{retained:,} bytes stay alive after the call", after_call, logits + cache / 2)
    if watch.prefill_is_held:
        healthy = at_steps[-1] - watch.logits_bytes[0] - logits
        raise fail("the prefill's logits are still held at the last step", "meter.steps[-1]", healthy)
    if (extra := min(beside_cache)) > working:
        problem = f"{extra:,} bytes are held throughout, beside the cache of {cache:,}"
        raise fail(problem, "meter.steps[-1]", at_start + cache + extra / 2)
    half = len(beside_cache) // 2
    growth, steps = min(beside_cache[half:]) - min(beside_cache[:half]), len(beside_cache) - half
    if growth > steps * logits / 2:
        allowed = cache - watch.cache_bytes[1] + growth / 2
        raise fail(
            f"{growth:,} bytes pile up beside the cache in {steps} steps", "meter.steps[-1] - meter.steps[1]", allowed
        )
