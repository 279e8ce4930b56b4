"""Scenarios about other kernels and other dtypes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch

from compilezoo.compat.features import (
    CACHE_ARGUMENT,
    Refused,
    can_set_attention,
    cast_like_a_checkpoint,
    has_flash_attention,
    has_switchable_experts,
    padded_flex_attention,
    plain_flex_attention,
    set_experts,
)
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import COMPILED, STATIC_CACHE, UNCOMPILED
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.precision import cast_media
from compilezoo.engine.rules import Observation, Violation
from compilezoo.engine.steps import Session, Step
from compilezoo.specimens.inputs import NEW_TOKENS

_STEPS = 5  # with the prompt, past the window


def attention(fixture: Fixture) -> Iterator[Part | NotOffered]:
    prompt = fixture.prompt()
    call = Call(prompt, NEW_TOKENS if fixture.has_encoder else _STEPS)
    # Models may drop a detail, a soft cap say, under SDPA. That is no fault of the cache, so SDPA is its own reference.
    for name in ("eager", "sdpa"):
        yield Part(name, [call], [Step(use_attention, name)], reference_set_up=[Step(use_attention, name)])
    eager, flex = [Step(use_attention, "eager")], [Step(use_attention, "flex_attention"), Step(fit_flex_attention)]
    yield Part("flex", [call], flex, reference_set_up=eager)
    if not fixture.has_encoder and "attention_mask" in prompt:  # a padding mask also hides the cache's empty slots
        call = replace(call, inputs=prompt | {"attention_mask": torch.ones_like(prompt["attention_mask"])})
        yield Part("flex_unpadded", [call], flex, reference_set_up=eager)
    if fixture.specimen.device == "cuda":
        yield flash(fixture)


def flash(fixture: Fixture) -> Part | NotOffered:
    if not has_flash_attention():
        return NotOffered("flash", "the package flash-attn is not installed")
    return replace(
        in_half_precision("flash", fixture, torch.bfloat16), set_up=[Step(use_attention, "flash_attention_2")]
    )


def use_attention(session: Session, implementation: str) -> None:
    if implementation != "eager" and not can_set_attention(session.model):
        raise Refused("its attention does not go through the attention interface")
    session.model.set_attn_implementation(implementation)


@contextmanager
def fit_flex_attention(session: Session) -> Iterator[None]:
    if not session.is_inductor:
        with plain_flex_attention():
            yield
    elif session.model.device.type == "cuda":
        with padded_flex_attention():
            yield
    else:
        yield


def experts(fixture: Fixture) -> Iterator[Part]:
    """The CPU's default is grouped_mm, and a GPU mostly decodes with batched_mm."""
    if not has_switchable_experts(fixture.specimen.original):
        raise Refused("it has no experts that go through the experts interface")
    calls, eager = [Call(fixture.prompt(), _STEPS)], [Step(use_experts, "eager")]
    # Its loop over the experts that were chosen is not meant to be traced.
    yield Part("eager_experts", calls, eager, UNCOMPILED, reference_set_up=eager)
    yield Part("batched_mm", calls, [Step(use_experts, "batched_mm")], reference_set_up=eager)
    # In float32 it reads the experts' offsets back to the host, and transformers does not offer it with CUDA graphs.
    drivers = (*UNCOMPILED, replace(COMPILED, cuda_graphs=False))
    yield Part("grouped_mm", calls, [Step(use_experts, "grouped_mm")], drivers, reference_set_up=eager)


def use_experts(session: Session, implementation: str) -> None:
    set_experts(session.model, implementation)


def dynamic(fixture: Fixture) -> Iterator[Part]:
    """Two calls of different lengths, traced with symbolic shapes from the first."""
    first, second = (
        in_half_precision("symbolic_shapes", fixture, getattr(torch, fixture.dtype), index) for index in (0, -1)
    )
    yield replace(first, calls=[*first.calls, *second.calls], drivers=(STATIC_CACHE, replace(COMPILED, dynamic=True)))


def half(fixture: Fixture) -> Iterator[Part]:
    yield in_half_precision("half_precision", fixture, getattr(torch, fixture.dtype))


def in_half_precision(name: str, fixture: Fixture, dtype: torch.dtype, prompt_index: int = 0) -> Part:
    specimen = replace(fixture.specimen, original=cast_like_a_checkpoint(fixture.specimen.original, dtype))
    cast = cast_media(plain := fixture.prompt(prompt_index), dtype)
    # A tower that stays in float32 wants its media so.
    has_media = any(cast[name] is not plain[name] for name in plain)
    prompt = cast
    if has_media and not fixture.generates(cast, specimen) and fixture.generates(plain, specimen):
        prompt = plain
    return Part(name, [Call(prompt, rules=[partial(_caches_in, dtype)])], specimen=specimen, half_dtype=dtype)


def _caches_in(dtype: torch.dtype, seen: Observation) -> Violation | None:
    if not (wrong := set(seen.generation.key_dtypes) - {dtype}):
        return None
    cache = f"output.{CACHE_ARGUMENT}"
    if seen.recipe.kind == "encoder-decoder":
        cache += ".self_attention_cache"
    keyed = f"(layer for layer in {cache}.layers if getattr(layer, 'keys', None) is not None)"
    assertion = f"assert all(layer.keys.dtype == layer.values.dtype == {dtype} for layer in {keyed})"
    return Violation("mismatch", "cache_dtype", f"the cache holds {wrong.pop()}, not {dtype}", assertion)
