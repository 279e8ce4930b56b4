"""Scenarios that trace more than the decode step, or trace it for export."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compilezoo.compat.exporting import Export
from compilezoo.compat.features import need_exporter
from compilezoo.engine.calls import Call, Compiled, Context, NotOffered, Part
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import adds_no_graph
from compilezoo.scenarios.needs import if_offered, need_cache, need_plain_tokens, three_rows
from compilezoo.scenarios.own_caches import compiled_by_hand
from compilezoo.specimens.sizes import SPECIAL_TOKENS

_PREFILL_STEPS = 4
_WHOLE_STEPS = 3
_START = SPECIAL_TOKENS + 1  # unlike the padding and beginning tokens, which a wrong default would fall back on


def prefill(fixture: Fixture) -> Iterator[Part]:
    context = compiled_by_hand(fixture)
    first, second = (Call(fixture.prompt(index), _PREFILL_STEPS) for index in (0, 1))
    second = second.varied(rules=[adds_no_graph], after=("reset_cache",) if context.cache else ())
    yield Part("compiled_by_hand", [first, second], context)


def export(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_exporter()
    yield Part("exported_step", [Call(fixture.prompt())], Context(compiled="exported_step"))
    yield if_offered("saved_program", partial(_saved, fixture, "saved_program"))


def export_onnx(fixture: Fixture) -> Iterator[Part | NotOffered]:
    yield if_offered("saved_onnx", partial(_saved, fixture, "saved_onnx"))


def _saved(fixture: Fixture, how: Export, name: str) -> Part:
    """Exported in the first call. The second has another batch and other lengths."""
    need_exporter(*["onnxscript", "onnxruntime"] * (how == "saved_onnx"))
    need_cache(fixture)
    calls = [Call(prompt, _PREFILL_STEPS) for prompt in (fixture.prompt(), three_rows(fixture, -1))]
    return Part(name, calls, Context(compiled=how), paths=["dynamic_cache", "compiled"])


def whole_generate(fixture: Fixture) -> Iterator[Part]:
    yield _whole("compiled_generate", fixture, "generate")


def export_generate(fixture: Fixture) -> Iterator[Part]:
    yield _whole("exported_generate", fixture, "exported_generate")


def _whole(name: str, fixture: Fixture, compiled: Compiled) -> Part:
    """The caller's generation config leaves decoder_start_token_id to the model's own."""
    need_plain_tokens(fixture)
    options = {"suppress_tokens": list(range(SPECIAL_TOKENS)), "output_logits": True}
    plain = Context(generation_config=(("decoder_start_token_id", _START),) if fixture.has_encoder else ())
    call = Call(fixture.prompt(), _WHOLE_STEPS, options, is_steered=False)
    # The cache is made inside the traced code, where a CUDA graph would overwrite it.
    return Part(name, [call], replace(plain, compiled=compiled, cuda_graphs=False), reference_context=plain)
