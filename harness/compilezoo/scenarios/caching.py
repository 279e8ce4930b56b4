"""Scenarios about what the cache holds."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import LADDER, NO_CACHE, UNCOMPILED
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import adds_no_graph, within_budget
from compilezoo.engine.steps import Step
from compilezoo.scenarios.conversations import conversation
from compilezoo.scenarios.needs import (
    FEW_TOKENS,
    if_offered,
    need_cache,
    need_one_loop,
    need_own_prompt,
    need_plain_tokens,
    three_rows,
)
from compilezoo.scenarios.own_caches import own_cache, reset_cache, shape_of_keys
from compilezoo.scenarios.prompts import extended, take_rows, token_inputs, unpadded
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt

_CHUNK = 4
_TURNS = [(0, 2), (5, 4), (3, 2)]  # tokens from the user, tokens from the model


def no_cache(fixture: Fixture) -> Iterator[Part]:
    yield Part("short_prompt", [Call(fixture.prompt())], reference=[NO_CACHE])
    # Another length only adds graphs, and prefill is not compiled.
    yield Part("long_prompt", [Call(fixture.prompt(-1))], reference=[NO_CACHE], drivers=UNCOMPILED)


def padding(fixture: Fixture) -> Iterator[Part]:
    prompt = fixture.prompt(-1)
    row = int(token_inputs(prompt)["attention_mask"].sum(dim=1).argmin())
    alone = take_rows(prompt, [row])
    without_padding = Call(unpadded(alone))
    yield Part("padded_row", [Call(prompt, references=[replace(without_padding, row=row)])])
    yield Part("padded_batch_of_one", [without_padding.varied(inputs=alone)])


def cache_reuse(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_one_loop(fixture)
    cache = own_cache(fixture, NEW_TOKENS)
    calls = [Call(fixture.prompt(0)), Call(fixture.prompt(1), rules=[adds_no_graph]).after(Step(reset_cache))]

    def early(name: str) -> Part:
        allocated = replace(cache, early_shapes=(shape_of_keys(fixture),))
        return Part(name, calls, [allocated.use()], drivers=LADDER[1:])

    yield Part("lazy_cache", calls, [cache.use()])
    yield if_offered("early_cache", early)


def multi_turn(fixture: Fixture) -> Iterator[Part]:
    """The second turn crosses the window, and the third meets a full one."""
    need_own_prompt(fixture)
    cache = own_cache(fixture, sum(map(sum, _TURNS)))
    yield Part("three_turns", conversation(fixture, fixture.prompt(), _TURNS), [cache.use()])


def chunked_prefill(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_cache(fixture)
    prompts = [fixture.started(fixture.prompt(-1, other=other)) for other in (False, True)]
    if fixture.has_encoder:
        need_plain_tokens(fixture)
        prompts = [extended(prompt, fixture.tokens(6, salt), decoder=True) for salt, prompt in enumerate(prompts)]
    tokens = prompts[0]["decoder_input_ids"] if fixture.has_encoder else token_inputs(prompts[0])["input_ids"]
    length = tokens.shape[1]
    for name, size in (("one_chunk", length), ("several_chunks", max(_CHUNK, math.ceil(length / 3)))):
        first, second = (Call(prompt, FEW_TOKENS).varied(options={"prefill_chunk_size": size}) for prompt in prompts)
        yield Part(name, [first, replace(second, rules=[adds_no_graph])])
    if fixture.has_encoder:
        yield if_offered("short_source", partial(_short_source, prompts[0]))


def _short_source(prompt: Prompt, name: str) -> Part:
    """generate() cuts the encoder's mask to the chunks so far, which hides other faults unless the source fits one."""
    source = {key: value for key, value in prompt.items() if not key.startswith("decoder_")}
    if source.keys() != token_inputs(source).keys():
        raise Refused("its source is not text alone")
    prompt = prompt | {key: value[:, :_CHUNK] for key, value in source.items()}
    return Part(name, [Call(prompt, FEW_TOKENS).varied(options={"prefill_chunk_size": _CHUNK})], drivers=UNCOMPILED)


def shapes(fixture: Fixture) -> Iterator[Part]:
    """Only a call that needs a cache of another size may compile, and no more than a first call may."""
    short, long = fixture.prompt(0), fixture.prompt(-1)
    if fixture.has_encoder and "input_ids" in long and set(long) == set(token_inputs(long)):
        short = {name: value[:, :-2] for name, value in short.items()}
    calls = [
        Call(take_rows(short, [0, 1]), 4, rules=[within_budget]),
        Call(take_rows(long, [0, 1]), 6, rules=[within_budget]),  # a longer prompt and more new tokens
        Call(take_rows(long, [1, 0]), 3, rules=[adds_no_graph]),  # fewer new tokens
        Call(three_rows(fixture, -1), 6, rules=[within_budget]),  # a larger batch
        Call(take_rows(long, [1]), 6, rules=[within_budget]),  # a batch of one
        Call(take_rows(long, [1, 0]), 6, rules=[adds_no_graph]),  # an earlier batch size
    ]
    yield Part("changing_shapes", calls)
