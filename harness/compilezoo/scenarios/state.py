"""One model through several calls. Each must give what it gives on a fresh model."""

import copy
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.steps import Session, Step
from compilezoo.engine.trace import call_arguments
from compilezoo.scenarios.conversations import conversation, of_rows
from compilezoo.scenarios.needs import FEW_TOKENS, if_offered, need_own_prompt, need_reusable_cache, three_rows
from compilezoo.scenarios.own_caches import OwnCache, copy_first_cache, own_cache, reset_cache
from compilezoo.scenarios.prompts import take_rows
from compilezoo.scenarios.training import change_weights

_ROOM = 16
_TURNS = [(0, 2), (3, 2)]


def state(fixture: Fixture) -> Iterator[Part | NotOffered]:
    plain = Call(fixture.prompt(), FEW_TOKENS)
    trained = replace(plain, steps=(Step(change_weights),))
    yield Part("changed_weights", [plain, trained])
    yield Part("copied_model", [plain, trained.varied(steps=(Step(copy_model), Step(change_weights)))])
    yield if_offered("two_threads", partial(_two_threads, fixture))
    yield if_offered("smaller_batch", partial(_smaller_batch, fixture))
    yield if_offered("two_conversations", partial(_two_conversations, fixture))
    yield if_offered("other_batch_between", partial(_other_batch_between, fixture))
    yield if_offered("lone_row", partial(_lone_row, fixture))
    yield if_offered("copied_cache", partial(_copied_cache, fixture))


def _two_threads(fixture: Fixture, name: str) -> Part:
    need_own_prompt(fixture)
    return Part(name, [Call(fixture.prompt(), FEW_TOKENS).after(meanwhile(fixture, FEW_TOKENS))])


def _smaller_batch(fixture: Fixture, name: str) -> Part:
    three, two = Call(three_rows(fixture), FEW_TOKENS), Call(take_rows(fixture.prompt(), [1, 0]), FEW_TOKENS)
    return Part(name, [three, two.after(Step(reset_cache))], [_own_cache(fixture).use()])


def _two_conversations(fixture: Fixture, name: str) -> Part:
    """They take turns, and differ in padding and media: what the model remembers of one is wrong for the other."""
    need_own_prompt(fixture)
    cache, other = _own_cache(fixture), fixture.prompt(1)
    if not fixture.has_encoder and fixture.generates(text := fixture.prompt(1, media=False)):
        other = text
    first, second = (conversation(fixture, prompt, _TURNS) for prompt in (fixture.prompt(), other))
    return Part(name, _in_turn(cache, first[0], second[0], first[1], second[1]))


def _other_batch_between(fixture: Fixture, name: str) -> Part:
    need_own_prompt(fixture)
    cache, other = _own_cache(fixture), Call(three_rows(fixture, 1), 2)
    first, second = conversation(fixture, fixture.prompt(), _TURNS)
    return Part(name, _in_turn(cache, first, other, second))


def _lone_row(fixture: Fixture, name: str) -> Part:
    """It needs no mask, and what a larger batch leaves behind broadcasts against it without an error."""
    need_own_prompt(fixture)
    cache, other = _own_cache(fixture), Call(fixture.prompt(1), 2)
    first, second = (of_rows(call, [1]) for call in conversation(fixture, fixture.prompt(), _TURNS))
    return Part(name, _in_turn(cache, first, other, second))


def _copied_cache(fixture: Fixture, name: str) -> Part:
    """A prefix is cached once. A copy is continued, and then the original with other tokens."""
    need_own_prompt(fixture)
    cache = _own_cache(fixture)
    (prefix, one), (_, other) = (conversation(fixture, fixture.prompt(), [(0, 1), (asked, 2)]) for asked in (3, 4))
    return Part(name, _in_turn(cache, prefix, one.after(Step(copy_first_cache, 1)), other))


def _own_cache(fixture: Fixture) -> OwnCache:
    need_reusable_cache(fixture)
    return own_cache(fixture, _ROOM)


def _in_turn(cache: OwnCache, *calls: Call) -> list[Call]:
    """The calls alternate between two conversations."""
    return [call.after(cache.use(index % 2)) for index, call in enumerate(calls)]


def meanwhile(fixture: Fixture, new_tokens: int) -> Step:
    """The other thread's call has the same shape, so that a cache kept on the model would fit it."""
    return Step(second_thread, fixture.prompt(1), call_arguments(fixture.specimen.recipe.calling, {}, new_tokens))


@contextmanager
def second_thread(session: Session, inputs: dict[str, Any], arguments: dict[str, Any]) -> Iterator[None]:
    """After prefill the call waits for another thread's whole call, so the order is fixed."""
    # It is not compiled, since CUDA graphs belong to one thread.
    pending = [{**inputs, **session.options, "disable_compile": True, **arguments}]

    def wait(input_ids: torch.Tensor, _scores: Any, **_: Any) -> torch.Tensor:
        if pending:
            with ThreadPoolExecutor() as pool:
                pool.submit(session.model.generate, **pending.pop()).result()
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)

    with patch.dict(session.arguments, stopping_criteria=[wait]):
        yield


def copy_model(session: Session) -> None:
    session.model = copy.deepcopy(session.model)
