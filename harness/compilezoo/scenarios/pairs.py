"""Each feature of a call alone, and every two that can meet."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import LADDER, UNCOMPILED
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Step
from compilezoo.scenarios.conversations import conversation
from compilezoo.scenarios.decoding import BEAMS, SAMPLING, against_each_row, embedded
from compilezoo.scenarios.needs import (
    FEW_TOKENS,
    if_offered,
    need_applicable,
    need_cache,
    need_own_prompt,
    need_reusable_cache,
    text_alone,
    with_decoder_prompt,
)
from compilezoo.scenarios.own_caches import own_cache
from compilezoo.scenarios.prompts import take_rows, with_second_image
from compilezoo.specimens.media import Prompt

# A call has one feature of each factor at most. Padding, and a model's media, are in all of them.
FACTORS = {
    "strategy": ("samples", "beams"),
    "prefill": ("chunks",),
    "cache": ("own_cache", "filled_cache", "long_cross_cache"),
    "input": ("embeds", "two_images"),
}
# generate() repeats the rows of the prompt, and leaves those of a filled cache to the caller.
INVALID = {("samples", "filled_cache"), ("beams", "filled_cache")}

_ASKED = 6  # more than a chunk
_CHUNK = 4
_SPARE = 24  # slots that a caller's cache has and never uses


def pairs(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_own_prompt(fixture)
    features = [feature for factor in FACTORS.values() for feature in factor]
    alone = {feature: if_offered(feature, partial(_part, fixture, {feature})) for feature in features}
    yield from alone.values()
    for pair in (pair for factors in combinations(FACTORS.values(), 2) for pair in product(*factors)):
        if all(isinstance(alone[feature], Part) for feature in pair) and pair not in INVALID:
            yield if_offered("_with_".join(pair), partial(_part, fixture, set(pair)))


def _part(fixture: Fixture, features: set[str], name: str) -> Part:
    prompt = _prompt(fixture, features)
    set_up = _set_up(fixture, features, prompt)
    if "filled_cache" in features:
        *earlier, call = conversation(fixture, prompt, [(0, 1), (_ASKED, FEW_TOKENS)])
    else:
        if fixture.has_encoder:
            prompt = with_decoder_prompt(fixture, fixture.tokens(_ASKED), prompt)
        earlier, call = [], _first_call(fixture, prompt, features)
    if "chunks" in features:
        need_cache(fixture)
        call = replace(call, options={**call.options, "prefill_chunk_size": _CHUNK})
    if "embeds" in features:
        # No token is chosen twice, so a strategy that chooses by itself must see the prompt's tokens too.
        keeps_tokens = not fixture.has_encoder and features & set(FACTORS["strategy"])
        call = replace(call, inputs=(call.inputs if keeps_tokens else {}) | embedded(fixture, call.inputs))
    return Part(name, [*earlier, call], set_up, UNCOMPILED if "beams" in features else LADDER)


def _prompt(fixture: Fixture, features: set[str]) -> Prompt:
    if "embeds" in features:
        return text_alone(fixture)
    if "two_images" not in features:
        return fixture.prompt()
    prompt = with_second_image(fixture.prompt(), fixture.prompt(other=True))
    if fixture.has_encoder or not fixture.once("two_images", lambda: fixture.generates(prompt)):
        raise Refused("it takes one image in a row")
    return prompt


def _set_up(fixture: Fixture, features: set[str], prompt: Prompt) -> list[Step]:
    if not features & set(FACTORS["cache"]):
        return []
    need_reusable_cache(fixture)
    cache = own_cache(fixture, _SPARE + (prompt["input_ids"].shape[1] if "two_images" in features else 0))
    if "long_cross_cache" not in features:
        return [cache.use()]
    if not cache.encoder_length:
        raise Refused("it has no cache for cross-attention")
    return [replace(cache, encoder_length=cache.encoder_length + _SPARE).use()]


def _first_call(fixture: Fixture, prompt: Prompt, features: set[str]) -> Call:
    if "beams" in features:
        need_applicable(fixture, "beam")
        call = Call(prompt, FEW_TOKENS, BEAMS)
        try:
            return against_each_row(fixture, call)
        except Refused:
            return call.varied()
    if "samples" not in features:
        return Call(prompt, FEW_TOKENS).varied()
    need_applicable(fixture, "sample")
    # Every cache would repeat a row's media wrongly alike, so the reference gets its rows repeated beforehand.
    repeated = Call(take_rows(prompt, [0, 0, 1, 1]), FEW_TOKENS, SAMPLING | {"num_return_sequences": 1})
    return repeated.varied(inputs=prompt, options=SAMPLING)
