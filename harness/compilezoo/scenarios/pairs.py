"""Each feature of a call alone, and every two that can meet."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from compilezoo.compat.features import Refused, has_own_generate
from compilezoo.engine.calls import Call, NotOffered, Pairs, Part
from compilezoo.engine.drivers import DEFAULT_CACHE, LADDER, UNCOMPILED, Driver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Step
from compilezoo.scenarios.conversations import conversation, of_rows
from compilezoo.scenarios.decoding import BEAMS, SAMPLING, against_each_row, embedded
from compilezoo.scenarios.distributions import distributions
from compilezoo.scenarios.drafting import WAYS, Way, looping_text, way_named
from compilezoo.scenarios.endings import ENDINGS, TOKEN_RULES, ended, ruled
from compilezoo.scenarios.needs import (
    FEW_TOKENS,
    need_applicable,
    need_cache,
    need_own_prompt,
    need_quantized_cache,
    need_reusable_cache,
    text_alone,
    with_decoder_prompt,
)
from compilezoo.scenarios.own_caches import own_cache
from compilezoo.scenarios.prompts import extended, take_rows, with_second_image
from compilezoo.scenarios.scripts import draft_along, say
from compilezoo.scenarios.thresholds import limits_of
from compilezoo.specimens.media import Prompt

_STRATEGIES = ("samples", "beams")
_FILLED_CACHES = ("filled_cache", "full_window")
_OWN_CACHES = ("own_cache", *_FILLED_CACHES, "long_cross_cache")
# A call has one feature of each factor at most. Padding and a model's media are in all that do not rule them out.
FACTORS = (
    tuple(WAYS),
    _STRATEGIES,
    ("chunks",),
    (*_OWN_CACHES, "quantized_cache"),
    ("embeds", "two_images"),
    ENDINGS,
    TOKEN_RULES,
)
INVALID = (
    *product(WAYS, ["beams"]),
    *product(["guarded_end"], TOKEN_RULES),  # it is a token rule itself
    *product(_STRATEGIES, _FILLED_CACHES),  # generate() repeats the prompt's rows, and not those of a filled cache
    *product(["other_tokenizer", "finer_tokenizer"], ["embeds", "two_images"]),  # their assistant reads only text
)
# With these, generate() feeds the model as it does with a lookup or without them, so a few classes stand for all.
_ABOUT_GENERATE = ("assistant", "early_exit", "other_tokenizer", "finer_tokenizer", *ENDINGS, *TOKEN_RULES)

_ASKED = 6  # more than a chunk
_CHUNK = 4
_SPARE = 24  # slots that a caller's cache has and never uses
_SCRIPTED = 6  # new tokens of a call with drafts
# A group of two values is its own minimum and maximum, so nothing is lost, and the usual tolerance holds.
_EXACT_QUANTIZATION = {"backend": "hqq", "nbits": 8, "q_group_size": 2, "residual_length": 3}


def pairs(fixture: Fixture) -> Iterator[Pairs | Part | NotOffered]:
    need_own_prompt(fixture)
    factors: Sequence[Sequence[str]] = FACTORS
    if not (fixture.is_own or fixture.specimen.recipe.stands_for_others or has_own_generate(fixture.specimen.original)):
        factors = [[feature for feature in factor if feature not in _ABOUT_GENERATE] for factor in FACTORS]
    yield Pairs(factors, INVALID, _part, dominant=WAYS)  # a call with drafts has one row, no padding and one sample
    yield from distributions(fixture)


def _part(fixture: Fixture, features: Collection[str], name: str) -> Part:
    way = next((way_named(fixture, each) for each in WAYS if each in features), None)
    prompt = _prompt(fixture, features, has_drafts=way is not None)
    set_up = _set_up(fixture, features, prompt, has_drafts=way is not None)
    *earlier, call = _turns(fixture, features, prompt)
    if way:
        earlier, call = [of_rows(turn, [1]) for turn in earlier], _drafted(fixture, features, call, way)
    else:
        call = _undrafted(fixture, features, call)

    options = dict(call.options)
    if "chunks" in features:
        need_cache(fixture)
        options["prefill_chunk_size"] = _CHUNK
    if "quantized_cache" in features:
        need_quantized_cache(fixture)
        options |= {"cache_implementation": "quantized", "cache_config": _EXACT_QUANTIZATION}
    call = replace(call, options=options)
    if "embeds" in features:
        # No token is chosen twice, so a call that chooses by itself must see the prompt's tokens too.
        keeps_tokens = not fixture.has_encoder and not set(features).isdisjoint((*_STRATEGIES, *WAYS))
        call = replace(call, inputs=(call.inputs if keeps_tokens else {}) | embedded(fixture, call.inputs))
    return Part(name, [*earlier, call], set_up, _drivers(features), specimen=way.specimen if way else None)


def _drivers(features: Collection[str]) -> Sequence[Driver]:
    if "quantized_cache" in features:
        return [DEFAULT_CACHE]
    # generate() does not compile beams, and `assisted`, `stopping` and `options` compile the others.
    return LADDER if set(features).isdisjoint(("beams", *WAYS, *ENDINGS, *TOKEN_RULES)) else UNCOMPILED


def _prompt(fixture: Fixture, features: Collection[str], has_drafts: bool) -> Prompt:
    if "two_images" in features:
        prompt = with_second_image(fixture.prompt(), fixture.prompt(other=True))
        if fixture.has_encoder or not fixture.once("two_images", lambda: fixture.generates(prompt)):
            raise Refused("it takes one image in a row")
        return prompt
    if "embeds" in features or (has_drafts and not fixture.has_encoder):
        return text_alone(fixture)
    return fixture.prompt()


def _window(fixture: Fixture, features: Collection[str]) -> int:
    """The tokens that a first turn adds to the prompt, to fill the window."""
    if "full_window" not in features:
        return 0
    limits = limits_of(fixture.specimen.original.config.get_text_config(decoder=True).to_dict())
    if "sliding_layer" not in fixture.traits or "window" not in limits:
        raise Refused("its cache has no window that a short call could fill")
    return limits["window"]


def _set_up(fixture: Fixture, features: Collection[str], prompt: Prompt, has_drafts: bool) -> list[Step]:
    if set(features).isdisjoint(_OWN_CACHES):
        return []
    need_reusable_cache(fixture)
    room = _SPARE + _window(fixture, features)
    if "two_images" in features:
        room += prompt["input_ids"].shape[1]
    if has_drafts:
        room += looping_text(fixture).shape[1]
    cache = own_cache(fixture, room)
    if "long_cross_cache" not in features:
        return [cache.use()]
    if not cache.encoder_length:
        raise Refused("it has no cache for cross-attention")
    return [replace(cache, encoder_length=cache.encoder_length + _SPARE).use()]


def _turns(fixture: Fixture, features: Collection[str], prompt: Prompt) -> list[Call]:
    """Plain calls, of which the last is to get the features. Its one reference holds the whole history."""
    if not set(features).isdisjoint(_FILLED_CACHES):
        return conversation(fixture, prompt, [(_window(fixture, features), 1), (_ASKED, FEW_TOKENS)])
    if fixture.has_encoder and not _starts_bare(fixture, features):
        prompt = with_decoder_prompt(fixture, fixture.tokens(_ASKED), prompt)
    return [Call(prompt, FEW_TOKENS).varied()]


def _starts_bare(fixture: Fixture, features: Collection[str]) -> bool:
    """Whisper takes no decoder prompt beside an assistant, and only some features need one."""
    return fixture.has_encoder and "assistant" in features and set(features).isdisjoint(("chunks", *_FILLED_CACHES))


def _undrafted(fixture: Fixture, features: Collection[str], turn: Call) -> Call:
    (plain,) = turn.references or ()
    options: dict[str, Any] = {}
    if "beams" in features:
        need_applicable(fixture, "beam")
        options = BEAMS
    if "samples" in features:
        need_applicable(fixture, "sample")
        # Every cache would repeat a row's media wrongly alike, so the reference gets its rows repeated beforehand.
        plain = replace(plain, inputs=take_rows(plain.inputs, [0, 0, 1, 1]))
        options = SAMPLING | {"num_return_sequences": 1}
    reference = ruled(fixture, features, replace(plain, options=options, follow=None))
    reference = ended(fixture, features, reference)
    if "samples" in features:
        return reference.varied(inputs=turn.inputs, options={**reference.options, **SAMPLING})
    if "beams" in features:
        try:
            return against_each_row(fixture, reference)
        except Refused:
            return reference.varied()
    return reference.varied(inputs=turn.inputs)


def _drafted(fixture: Fixture, features: Collection[str], turn: Call, way: Way) -> Call:
    text = looping_text(fixture)
    script = text[1, 1 : 1 + _SCRIPTED].tolist()
    (plain,) = turn.references or ()
    options: dict[str, Any] = {"output_logits": True}
    if "samples" in features:
        need_applicable(fixture, "sample")
        options |= SAMPLING | {"num_return_sequences": 1}
    whole, given = plain.inputs, turn.inputs
    if not _starts_bare(fixture, features):
        whole, given = (extended(each, text, decoder=fixture.has_encoder) for each in (whole, given))
    reference = Call(take_rows(whole, [1]), _SCRIPTED, options, (Step(say, script),), is_steered=False)
    reference = ended(fixture, features, ruled(fixture, features, reference))
    return reference.varied(
        inputs=take_rows(given, [1]),
        options={**reference.options, **way.options},
        steps=(*way.steps, *reference.steps, Step(draft_along, script)),
    )
