"""Scenarios about other kernels and other dtypes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compilezoo.compat.caches import cache_parts, holds_keys
from compilezoo.compat.features import (
    CACHE_ARGUMENT,
    Refused,
    cast_like_a_checkpoint,
    declare_dtype,
    plain_flex_attention,
    use_plain_experts,
)
from compilezoo.engine.compare import Trace, gaps, is_informative
from compilezoo.scenarios.bench import Found
from compilezoo.scenarios.path import Path
from compilezoo.specimens.build import Subject
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt

ERROR_FACTOR = 4.0  # how many times eager's own error a path may have
_STEPS = 5  # with the prompt, past the window


def attention(path: Path) -> None:
    prompt = path.bench.prompt()
    for implementation in ("eager", "sdpa"):
        with path.part(f"{implementation} attention"):
            path.set_attention(implementation)
            # Models may drop a detail, a soft cap say, under SDPA: that is no fault of the cache.
            _check_with(path, prompt, implementation)
    is_fused = path.stage in ("inductor", "cudagraphs")
    with path.part("flex attention"), nullcontext() if is_fused else plain_flex_attention():
        path.set_attention("flex_attention")
        _check_with(path, prompt, "eager")
        if not path.bench.has_encoder and path.is_static and "attention_mask" in prompt:
            path.during = "flex attention without padding"  # a padding mask also hides the cache's empty slots
            _check_with(path, prompt | {"attention_mask": torch.ones_like(prompt["attention_mask"])}, "eager")
    if path.bench.specimen.device == "cuda":
        with path.part("FlashAttention"):
            _check_in(path, torch.bfloat16, "flash_attention_2")


def _check_with(path: Path, prompt: Prompt, reference_attention: str) -> None:
    steps = NEW_TOKENS if path.bench.has_encoder else _STEPS
    expected = path.expect(prompt, steps, reference_attention)
    path.compare(expected, path.generate(prompt, expected, steps).trace)
    path.require_compiled()


def half(path: Path) -> None:
    _check_in(path, getattr(torch, path.bench.dtype))


def _check_in(path: Path, dtype: torch.dtype, implementation: str | None = None) -> None:
    bench = path.bench
    model = bench.once(("model", dtype), lambda: cast_like_a_checkpoint(bench.specimen.original, dtype))

    def load(on: Path) -> Path:
        on.say(f"model = build({dtype})")
        on.subject = Subject(copy.deepcopy(model).to(bench.specimen.device), bench.specimen.entry.adapter)
        return on

    def references(prompt: Prompt) -> tuple[Prompt, Path, Trace, float]:
        exact = _exact(load(path.new_reference()), prompt)
        eager = (reference := load(path.new_reference())).generate(prompt, exact).trace
        if not is_informative(eager):
            raise Refused(f"the tiny model overflows {dtype} without a cache too")
        return prompt, reference, exact, _typical_error(exact, eager)

    def with_fitting_media() -> tuple[Prompt, Path, Trace, float]:
        try:
            return references(_cast(bench.prompt(), dtype))
        except Found as found:
            with suppress(Found):
                return references(bench.prompt())  # a tower that stays in float32 wants its media so
            raise found

    prompt, reference, exact, eager_error = bench.once(("references", dtype), with_fitting_media)
    load(path).reference = reference
    if implementation:
        path.set_attention(implementation)
    caches: list[Any] = []
    error = _typical_error(exact, path.generate(prompt, exact, after_step=caches.append).trace)
    path.comparisons += 1
    path.require_compiled()
    if not error <= ERROR_FACTOR * eager_error:
        message = f"the logits lie {error:.2g} of their spread from float64, and eager's only {eager_error:.2g}"
        shows = f"compare(logits(expected), logits(output), allowed={(ERROR_FACTOR - 1) * eager_error:.2g})"
        raise path.found("mismatch", message, shows)
    bench.gaps.append(error)
    layers = [layer for part in cache_parts(caches[-1]).values() for layer in getattr(part, "layers", ())]
    held = {states.dtype for layer in layers if holds_keys(layer) for states in (layer.keys, layer.values)}
    if wrong := held - {dtype}:
        layers_of = f"output.{CACHE_ARGUMENT}{'.self_attention_cache' * bench.has_encoder}.layers"
        keyed = f"(layer for layer in {layers_of} if getattr(layer, 'keys', None) is not None)"
        shows = f"assert all(layer.keys.dtype == layer.values.dtype == {dtype} for layer in {keyed})"
        raise path.found("mismatch", f"the cache holds {wrong.pop()}, not {dtype}", shows)


def _typical_error(exact: Trace, trace: Trace) -> float:
    """The median leaves out the few steps at which rounding sends a token to another expert."""
    errors = gaps(exact, trace)
    return float(errors.median() if errors.isfinite().all() else torch.inf)


def _exact(reference: Path, prompt: Prompt) -> Trace:
    """The same rounded weights and inputs, computed in float64; in float32 where a model's kernels take no more."""
    use_plain_experts(reference.model)
    try:
        declare_dtype(reference.model.double(), torch.float64)
        with _float64():
            return reference.generate(_cast(prompt, torch.float64)).trace
    except Found:
        reference.bench.notes["the model does not run in float64, so float32 is the reference"] = None
        declare_dtype(reference.model.float(), torch.float32)
        return reference.generate(_cast(prompt, torch.float32)).trace


def _cast(prompt: Prompt, dtype: torch.dtype) -> Prompt:
    return {
        name: value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
        for name, value in prompt.items()
    }


class _Widen(TorchFunctionMode):
    """Norms, RoPE and routers cast to float32 by name."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.float:
            return args[0].double()
        return func(*map(_widened, args), **{name: _widened(value) for name, value in (kwargs or {}).items()})


def _widened(value: Any) -> Any:
    return torch.float64 if value is torch.float32 else value


@contextmanager
def _float64() -> Iterator[None]:
    torch.set_default_dtype(torch.float64)
    try:
        with _Widen():
            yield
    finally:
        torch.set_default_dtype(torch.float32)
