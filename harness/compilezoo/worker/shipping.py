"""What the compiled run of a user's calls teaches about making them in production."""

from collections.abc import Iterator

from compilezoo.compat.compiling import recompile_limit
from compilezoo.engine.drivers import compile_forward
from compilezoo.engine.path_run import PathRun
from compilezoo.results.result import Shipping
from compilezoo.specimens.own_calls import OwnCalls
from compilezoo.terminal import counted, one_line
from compilezoo.terms import Device, Dtype
from compilezoo.worker.snippet import snippet


def shipping(run: PathRun, own: OwnCalls, device: Device, dtype: Dtype) -> Shipping:
    assert run.counter
    recompiles = [f"call {index + 1}: {words}" for index in range(len(run.caches)) for words in _recompiles(run, index)]
    limit, versions = recompile_limit(), run.counter.versions
    warning = next(
        (
            f"call {number} reaches Dynamo's limit of {limit} compiles for one function. Past it, generate() raises "
            "under fullgraph and otherwise runs uncompiled. Avoid the recompiles, or raise "
            "torch._dynamo.config.recompile_limit, as this check did"
            for number, count in enumerate(versions, start=1)
            if count >= limit
        ),
        None,
    )
    needed = versions[-1] if versions and versions[-1] > limit else None
    code = None if run.findings or run.refusal else snippet(run, own, device, dtype, needed)
    return Shipping(recompiles=recompiles, warning=warning, code=code)


def _recompiles(run: PathRun, index: int) -> Iterator[str]:
    counts, cache = run.counts[index], run.caches[index]
    if not counts.recompiles or not counts.failed_guards:
        return
    changes = list(_changes(run, index)) if index else []
    yield from changes
    unexplained = counts.recompiles - bool(changes)
    if cache.window and unexplained and any("cumulative_length" in guard for guard in counts.failed_guards):
        times = counted(unexplained, "time")
        yield f"the sliding window's length is a Python number, so it compiled {times} more. No setting avoids that"
    elif not changes and run.driver.takes(compile_forward) and not index:
        yield "prefill and decoding are compiled apart. That happens once"
    elif not changes:
        yield f"a guard failed: {one_line(counts.failed_guards[-1])[:200]}"


def _changes(run: PathRun, index: int) -> Iterator[str]:
    """From the call before."""
    rows, slots = [len(trace.tokens) for trace in run.traces], [cache.slots for cache in run.caches]
    encoded = [cache.encoder_tokens for cache in run.caches]
    masks = [call.inputs.get("attention_mask") for call in run.part.calls[: len(rows)]]
    prompts = [0 if mask is None or not run.driver.takes(compile_forward) else mask.shape[-1] for mask in masks]
    padding = 'Encode with padding="max_length", max_length={}'
    for what, sizes, remedy in (
        ("the batch", rows, "Fill every batch up to {} rows, or compile with dynamic=True"),
        ("the cache's length", slots, "Pass max_cache_len={} in every call"),
        ("the encoder's input", encoded, padding),
        ("the prompt's length", [0] * len(rows) if any(encoded) else prompts, padding),
    ):
        if sizes[index] != sizes[index - 1]:
            yield f"{what} went from {sizes[index - 1]} to {sizes[index]}. {remedy.format(max(sizes))}"
