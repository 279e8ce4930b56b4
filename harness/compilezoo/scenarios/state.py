"""One model through several calls. Each must give what it gives on a fresh model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compilezoo.engine.calls import Call, Context, NotOffered, Part
from compilezoo.engine.fixture import Fixture
from compilezoo.scenarios.conversations import conversation, of_rows
from compilezoo.scenarios.needs import if_offered, need_own_prompt, need_reusable_cache, three_rows
from compilezoo.scenarios.own_caches import own_cache
from compilezoo.scenarios.prompts import take_rows

_NEW_TOKENS = 4
_ROOM = 16


def state(fixture: Fixture) -> Iterator[Part | NotOffered]:
    plain = Call(fixture.prompt(), _NEW_TOKENS)
    trained = replace(plain, after=("change_weights",))
    yield Part("changed_weights", [plain, trained])
    yield Part("copied_model", [plain, trained.varied(after=("copy_model", "change_weights"))])
    for build in (_two_threads, _smaller_batch, _two_conversations, _other_batch_between, _lone_row, _copied_cache):
        yield if_offered(build.__name__.removeprefix("_"), partial(build, fixture))


def _two_threads(fixture: Fixture, name: str) -> Part:
    """The other call has the same shape, so that a cache kept on the model would fit it."""
    need_own_prompt(fixture)
    return Part(name, [Call(fixture.prompt(), _NEW_TOKENS).varied(meanwhile=fixture.prompt(1))])


def _smaller_batch(fixture: Fixture, name: str) -> Part:
    three, two = Call(three_rows(fixture), _NEW_TOKENS), Call(take_rows(fixture.prompt(), [1, 0]), _NEW_TOKENS)
    return Part(name, [three, two.varied(after=("reset_cache",))], _own_caches(fixture))


def _two_conversations(fixture: Fixture, name: str) -> Part:
    """They take turns, and differ in padding and media: what the model remembers of one is wrong for the other."""
    need_own_prompt(fixture)
    context, other = _own_caches(fixture), fixture.prompt(1)
    if not fixture.has_encoder and fixture.generates(text := fixture.prompt(1, media=False)):
        other = text
    first, second = (conversation(fixture, prompt, [(0, 2), (3, 2)]) for prompt in (fixture.prompt(), other))
    second = [replace(call, conversation=1) for call in second]
    return Part(name, [first[0], second[0], first[1], second[1]], context)


def _other_batch_between(fixture: Fixture, name: str) -> Part:
    need_own_prompt(fixture)
    context, other = _own_caches(fixture), Call(three_rows(fixture, 1), 2, conversation=1)
    first, second = conversation(fixture, fixture.prompt(), [(0, 2), (3, 2)])
    return Part(name, [first, other, second], context)


def _lone_row(fixture: Fixture, name: str) -> Part:
    """It needs no mask, and what a larger batch leaves behind broadcasts against it without an error."""
    need_own_prompt(fixture)
    context, other = _own_caches(fixture), Call(fixture.prompt(1), 2, conversation=1)
    first, second = (of_rows(call, [1]) for call in conversation(fixture, fixture.prompt(), [(0, 2), (3, 2)]))
    return Part(name, [first, other, second], context)


def _copied_cache(fixture: Fixture, name: str) -> Part:
    """A prefix is cached once. A copy is continued, and then the original with other tokens."""
    need_own_prompt(fixture)
    context = _own_caches(fixture)
    (prefix, one), (_, other) = (conversation(fixture, fixture.prompt(), [(0, 1), (asked, 2)]) for asked in (3, 4))
    return Part(name, [prefix, replace(one, conversation=1, after=("copy_cache",)), other], context)


def _own_caches(fixture: Fixture) -> Context:
    need_reusable_cache(fixture)
    return Context(cache=own_cache(fixture, _ROOM))
