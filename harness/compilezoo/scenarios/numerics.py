"""Scenarios about other kernels and other dtypes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from compilezoo.compat.features import CACHE_ARGUMENT, cast_like_a_checkpoint
from compilezoo.engine.calls import Call, Context, Observation, Part, Violation
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.precision import cast_media
from compilezoo.specimens.inputs import NEW_TOKENS

_STEPS = 5  # with the prompt, past the window


def attention(fixture: Fixture) -> Iterator[Part]:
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
        yield replace(_in_half_precision("flash", fixture, torch.bfloat16), context=Context("flash_attention_2"))


def half(fixture: Fixture) -> Iterator[Part]:
    yield _in_half_precision("half_precision", fixture, getattr(torch, fixture.dtype))


def _in_half_precision(name: str, fixture: Fixture, dtype: torch.dtype) -> Part:
    specimen = replace(fixture.specimen, original=cast_like_a_checkpoint(fixture.specimen.original, dtype))
    cast = cast_media(plain := fixture.prompt(), dtype)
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
