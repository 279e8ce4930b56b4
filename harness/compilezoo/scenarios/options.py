"""The options of generate() that read the tokens, the padding or the lengths, or that call the model themselves."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import (
    DEFAULT_CACHE,
    STATIC_CACHE,
    UNCOMPILED,
    Driver,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Violation
from compilezoo.engine.steps import Step
from compilezoo.engine.trace import returned
from compilezoo.scenarios.drafting import drafting
from compilezoo.scenarios.needs import (
    FEW_TOKENS,
    if_offered,
    need_applicable,
    need_cache,
    need_own_prompt,
    need_quantized_cache,
    need_rows_alone,
    need_tokenizer,
    text_alone,
)
from compilezoo.scenarios.numerics import in_half_precision
from compilezoo.scenarios.prompts import extended, take_rows, token_inputs, unpadded
from compilezoo.scenarios.tokenizer import (
    CHARACTER,
    byte_fallback_tokenizer,
    byte_level_tokenizer,
    pass_byte_tokenizer,
    pass_tokenizer,
    word,
)
from compilezoo.specimens.sizes import SPECIAL_TOKENS

_QUANTIZATION = {"backend": "hqq", "nbits": 8, "q_group_size": 4, "residual_length": 4}  # flushed twice in a call
# Each reads the prompt, where padding must not count.
_PENALTIES: dict[str, Any] = {
    "repetition_penalty": 2.0,
    "no_repeat_ngram_size": 1,
    "encoder_repetition_penalty": 2.0,
    "encoder_no_repeat_ngram_size": 1,
}


def options(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_own_prompt(fixture)
    for option in _PENALTIES:
        yield if_offered(option, partial(_penalty, fixture))
    yield if_offered("penalties_unpadded", partial(_penalties_unpadded, fixture))
    yield if_offered("token_rules", partial(_token_rules, fixture))
    yield if_offered("forced_tokens", partial(_forced_tokens, fixture))
    yield if_offered("max_length", partial(_max_length, fixture))
    yield if_offered("guidance", partial(_guidance, fixture))
    yield if_offered("watermark", partial(_watermark, fixture))
    yield if_offered("stop_strings", partial(_stop_strings, fixture))
    yield if_offered("stop_in_bytes", partial(_stop_in_bytes, fixture, byte_level_tokenizer))
    yield if_offered("stop_in_fallback_bytes", partial(_stop_in_bytes, fixture, byte_fallback_tokenizer))
    yield if_offered("token_healing", partial(_token_healing, fixture))
    yield if_offered("quantized_cache", partial(_quantized_cache, fixture))
    yield if_offered("offloaded_cache", partial(_offloaded, fixture, "offloaded", DEFAULT_CACHE))
    yield if_offered("offloaded_static_cache", partial(_offloaded, fixture, "offloaded_static", STATIC_CACHE))
    yield from drafting(fixture)


def _penalty(fixture: Fixture, option: str) -> Part:
    """Every cache would count the padding alike, so the padded row alone is the reference."""
    need_applicable(fixture, "padding")
    prompt = fixture.prompt(-1)
    row = int(token_inputs(prompt)["attention_mask"].sum(dim=1).argmin())
    call = Call(prompt, FEW_TOKENS, {option: _PENALTIES[option]}, compares_scores=True)
    alone = replace(call, inputs=unpadded(take_rows(prompt, [row])), row=row)
    return Part(option, [replace(call, references=[alone])], drivers=UNCOMPILED)


def _penalties_unpadded(fixture: Fixture, name: str) -> Part:
    """The batch's other row, in which a penalty that counts padding hides no further fault."""
    need_rows_alone(fixture)
    prompt = fixture.prompt(-1)
    row = int(token_inputs(prompt)["attention_mask"].sum(dim=1).argmax())
    # Bans of single tokens would leave the repetition penalties nothing to act on.
    penalties = _PENALTIES | {"no_repeat_ngram_size": 2, "encoder_no_repeat_ngram_size": 2}
    call = Call(prompt, FEW_TOKENS, penalties, compares_scores=True)
    alone = replace(call, inputs=take_rows(prompt, [row]), row=row)
    return Part(name, [replace(call, references=[alone])], drivers=UNCOMPILED)


def _token_rules(fixture: Fixture, name: str) -> Part:
    """Each strikes a token that plain decoding chooses, or the one after it."""
    first, second, third, fourth = fixture.decoded(prompt := fixture.prompt(), FEW_TOKENS).tokens[0].tolist()
    end = fixture.specimen.original.generation_config.pad_token_id + 1  # a special token, which is never chosen
    rules = {
        "sequence_bias": [[[first, second], -1.0]],
        "bad_words_ids": [[first, third]],
        "suppress_tokens": [fourth, *fixture.specimen.recipe.calling.arguments.get("suppress_tokens", [])],
        "begin_suppress_tokens": [second],
        "eos_token_id": end,
        "min_new_tokens": 2,
        "exponential_decay_length_penalty": (2, 1.5),
    }
    return Part(name, [Call(prompt, FEW_TOKENS, rules, compares_scores=True)])


def _forced_tokens(fixture: Fixture, name: str) -> Part:
    first, last = fixture.tokens(2)[0].tolist()
    forced = {"forced_bos_token_id": first, "forced_eos_token_id": last}
    return Part(name, [Call(fixture.prompt(), FEW_TOKENS, forced)], drivers=UNCOMPILED)


def _max_length(fixture: Fixture, name: str) -> Part:
    """It sizes the static cache in place of max_new_tokens."""
    call = Call(fixture.prompt(), FEW_TOKENS, keeps="output")
    if "inputs_embeds" in call.inputs:
        raise Refused("its prompt is embeddings, which count for max_length and are not returned")
    length = _length_of(fixture, call)
    lengths = {"max_new_tokens": None, "max_length": length, "min_length": length}
    return Part(name, [call.varied(options=lengths, rules=[partial(_has_length, length)])])


def _length_of(fixture: Fixture, call: Call) -> int:
    output = fixture.references.run(fixture.specimen, call, fixture.plain).generation.output
    return int(returned(output, "sequences").shape[-1])


def _has_length(length: int, seen: Observation) -> Violation | None:
    if (actual := returned(seen.generation.output, "sequences").shape[-1]) == length:
        return None
    assertion = f"assert output.sequences.shape[-1] == {length}, 'the rows have another length'"
    return Violation("mismatch", "wrong_sequences", f"the rows have {actual} tokens, not {length}", assertion)


def _guidance(fixture: Fixture, name: str) -> Part:
    """The processor calls the model too, between the decode steps and on a cache of its own."""
    if fixture.has_encoder:
        raise Refused("the processor of guidance_scale passes no decoder inputs")
    text_alone(fixture)
    return Part(name, [Call(fixture.prompt(), FEW_TOKENS, {"guidance_scale": 1.5}, compares_scores=True)])


def _watermark(fixture: Fixture, name: str) -> Part:
    call = Call(fixture.prompt(), FEW_TOKENS, {"watermarking_config": {"bias": 2.0}}, compares_scores=True)
    return Part(name, [call], drivers=UNCOMPILED)


def _stop_strings(fixture: Fixture, name: str) -> Part:
    """The string spans two tokens, and ends the row one token early."""
    need_tokenizer(fixture)
    tokens = fixture.decoded(prompt := take_rows(fixture.prompt(), [0]), FEW_TOKENS - 1).tokens[0].tolist()
    shorter = Call(prompt, FEW_TOKENS - 1, keeps="output")
    stop, rule = {"stop_strings": " ".join(map(word, tokens[-2:]))}, partial(_has_length, _length_of(fixture, shorter))
    call = shorter.varied(new_tokens=FEW_TOKENS, options=stop, steps=(Step(pass_tokenizer),), rules=[rule])
    return Part(name, [call], drivers=UNCOMPILED)


def _stop_in_bytes(fixture: Fixture, make_tokenizer: Callable[..., Any], name: str) -> Part:
    """The string is one character, of which each of three tokens holds a byte. It ends the row one token early."""
    need_tokenizer(fixture)
    shorter = Call(take_rows(fixture.prompt(), [0]), FEW_TOKENS - 1, keeps="output")
    tokens = fixture.references.run(fixture.specimen, shorter, fixture.plain).generation.trace.tokens[0].tolist()
    tokenizer, rule = (
        Step(pass_byte_tokenizer, make_tokenizer, tokens),
        partial(_has_length, _length_of(fixture, shorter)),
    )
    call = shorter.varied(new_tokens=FEW_TOKENS, options={"stop_strings": CHARACTER}, steps=(tokenizer,), rules=[rule])
    return Part(name, [call], drivers=[DEFAULT_CACHE])


def _token_healing(fixture: Fixture, name: str) -> Part:
    """It spells the prompt out and reads it again, and calls generate() to choose its last token anew."""
    need_tokenizer(fixture)
    if fixture.has_encoder:
        raise Refused("it would heal the decoder's start token")
    healing = {"token_healing": True, "output_logits": True}
    prompt = text_alone(fixture)
    short_word = torch.full_like(prompt["input_ids"][:, :1], SPECIAL_TOKENS)
    prompt = take_rows(extended(prompt, short_word, decoder=False), [1])
    return Part(
        name, [Call(prompt, FEW_TOKENS, healing, steps=(Step(pass_tokenizer),), is_steered=False)], drivers=UNCOMPILED
    )


def _quantized_cache(fixture: Fixture, name: str) -> Part:
    """Eight bits are as many as bfloat16 has, so it is judged like `half`."""
    need_quantized_cache(fixture)
    part = in_half_precision(name, fixture, torch.bfloat16)
    quantized = {"cache_implementation": "quantized", "cache_config": _QUANTIZATION}
    return replace(part, calls=[part.calls[0].varied(options=quantized, rules=())], drivers=[DEFAULT_CACHE])


def _offloaded(fixture: Fixture, implementation: str, driver: Driver, name: str) -> Part:
    if fixture.specimen.device == "cpu":
        raise Refused("offloading needs a GPU")
    need_cache(fixture)
    call = Call(fixture.prompt(), FEW_TOKENS).varied(options={"cache_implementation": implementation})
    return Part(name, [call], drivers=[driver])
