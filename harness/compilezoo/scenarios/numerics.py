"""Scenarios about other kernels and other dtypes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from compilezoo.compat.features import (
    CACHE_ARGUMENT,
    Refused,
    cast_like_a_checkpoint,
    has_flash_attention,
    has_switchable_experts,
)
from compilezoo.engine.calls import Call, Context, NotOffered, Observation, Part, Violation
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.precision import cast_media
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.terms import PATHS, UNCOMPILED

_STEPS = 5  # with the prompt, past the window


def attention(fixture: Fixture) -> Iterator[Part | NotOffered]:
    prompt, eager = fixture.prompt(), Context("eager")
    call = Call(prompt, NEW_TOKENS if fixture.has_encoder else _STEPS)
    # Models may drop a detail, a soft cap say, under SDPA. That is no fault of the cache, so SDPA is its own reference.
    for name in ("eager", "sdpa"):
        yield Part(name, [call], Context(name), reference_context=Context(name))
    yield Part("flex", [call], Context("flex_attention"), reference_context=eager)
    if not fixture.has_encoder and "attention_mask" in prompt:  # a padding mask also hides the cache's empty slots
        call = replace(call, inputs=prompt | {"attention_mask": torch.ones_like(prompt["attention_mask"])})
        yield Part("flex_unpadded", [call], Context("flex_attention"), reference_context=eager)
    if fixture.specimen.device == "cuda":
        yield flash(fixture)


def flash(fixture: Fixture) -> Part | NotOffered:
    if not has_flash_attention():
        return NotOffered("flash", "the package flash-attn is not installed")
    return replace(in_half_precision("flash", fixture, torch.bfloat16), context=Context("flash_attention_2"))


def experts(fixture: Fixture) -> Iterator[Part]:
    """The CPU's default is grouped_mm, and a GPU mostly decodes with batched_mm."""
    if not has_switchable_experts(fixture.specimen.original):
        raise Refused("it has no experts that go through the experts interface")
    part = partial(Part, calls=[Call(fixture.prompt(), _STEPS)], reference_context=Context(experts="eager"))
    # Its loop over the experts that were chosen is not meant to be traced.
    yield part("eager_experts", context=Context(experts="eager"), paths=UNCOMPILED)
    yield part("batched_mm", context=Context(experts="batched_mm"))
    # In float32 it reads the experts' offsets back to the host, and transformers does not offer it with CUDA graphs.
    yield part("grouped_mm", context=Context(experts="grouped_mm", cuda_graphs=False))


def dynamic(fixture: Fixture) -> Iterator[Part]:
    """Two calls of different lengths, traced with symbolic shapes from the first."""
    first, second = (
        in_half_precision("symbolic_shapes", fixture, getattr(torch, fixture.dtype), index) for index in (0, -1)
    )
    yield replace(first, calls=[*first.calls, *second.calls], context=Context(dynamic=True), paths=PATHS[1:])


def half(fixture: Fixture) -> Iterator[Part]:
    yield in_half_precision("half_precision", fixture, getattr(torch, fixture.dtype))


def in_half_precision(name: str, fixture: Fixture, dtype: torch.dtype, prompt_index: int = 0) -> Part:
    specimen = replace(fixture.specimen, original=cast_like_a_checkpoint(fixture.specimen.original, dtype))
    cast = cast_media(plain := fixture.prompt(prompt_index), dtype)
    # A tower that stays in float32 wants its media so.
    has_media = any(cast[name] is not plain[name] for name in plain)
    prompt = (
        plain if has_media and not fixture.generates(cast, specimen) and fixture.generates(plain, specimen) else cast
    )
    return Part(name, [Call(prompt, rules=[partial(_caches_in, dtype)])], specimen=specimen, half_dtype=dtype)


def _caches_in(dtype: torch.dtype, seen: Observation) -> Violation | None:
    if not (wrong := set(seen.generation.key_dtypes) - {dtype}):
        return None
    layers = f"output.{CACHE_ARGUMENT}{'.self_attention_cache' * (seen.entry.kind == 'encoder-decoder')}.layers"
    keyed = f"(layer for layer in {layers} if getattr(layer, 'keys', None) is not None)"
    assertion = f"assert all(layer.keys.dtype == layer.values.dtype == {dtype} for layer in {keyed})"
    return Violation("mismatch", "cache_dtype", f"the cache holds {wrong.pop()}, not {dtype}", assertion)
