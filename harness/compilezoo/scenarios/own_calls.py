"""The calls that a user really makes, in their order on one model."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch

from compilezoo.compat.batching import requests_of
from compilezoo.compat.checkpoints import is_quantized
from compilezoo.compat.compiling import without_recompile_limit
from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, Part
from compilezoo.engine.drivers import DEFAULT_CACHE, LADDER, Driver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import compiles_every_step
from compilezoo.engine.steps import Session, Step
from compilezoo.scenarios.own_caches import BY_HAND_WITHOUT_CUDA_GRAPHS
from compilezoo.specimens.generation_config import DRAFTING, NEED_A_CACHE
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.own_calls import OwnCall, OwnCalls


def own_calls(fixture: Fixture) -> Iterator[Part]:
    specimen, calls = fixture.specimen, given_calls(fixture)
    part = partial(
        Part,
        calls=calls,
        set_up=[Step(lift_recompile_limit)],
        drivers=BY_HAND_WITHOUT_CUDA_GRAPHS if has_beams(fixture) else LADDER,
        reference=[_reference(fixture)],
        excuses="nothing",
    )
    if _peft_type(fixture) != "LORA":
        yield part("your_calls")
        return
    yield part("unmerged")
    if not is_quantized(specimen.original):
        yield part("merged", specimen=replace(specimen, original=copy.deepcopy(specimen.original).merge_and_unload()))


def given_calls(fixture: Fixture) -> list[Call]:
    """The user's calls, or none."""
    own = fixture.own_calls
    return [_call(fixture, own, each) for each in own.calls] if own else []


def has_beams(fixture: Fixture) -> bool:
    """Whether a call of the user's searches with beams, which generate() does not compile."""
    own = fixture.own_calls
    return bool(own and any((each.options.get("num_beams") or own.saved.num_beams or 1) > 1 for each in own.calls))


def given_requests(call: Call) -> list[list[int]]:
    """The rows of a user's call without their padding, for a path that takes tokens alone."""
    tensors = {name for name, value in call.inputs.items() if torch.is_tensor(value)}
    if "input_ids" not in tensors or tensors - {"input_ids", "attention_mask", "token_type_ids"}:
        raise Refused(f"this path takes a prompt of tokens alone, and a call has {', '.join(sorted(tensors))}")
    tokens = call.inputs["input_ids"]
    return requests_of(tokens, call.inputs.get("attention_mask", torch.ones_like(tokens)))


def _call(fixture: Fixture, own: OwnCalls, given: OwnCall) -> Call:
    """One that has options alone gets a random prompt."""
    inputs = fixture.specimen.placed(given.inputs) | ({} if given.has_prompt else fixture.prompt())
    options = {**fixture.specimen.saved_options, **given.options}
    if not fixture.specimen.is_real:  # its generation config has been made plain
        options.setdefault("max_new_tokens", own.saved.max_new_tokens or NEW_TOKENS)
    plain = Call(
        {key: value for key, value in inputs.items() if key not in DRAFTING},
        options={key: value for key, value in options.items() if key not in (*DRAFTING, *NEED_A_CACHE)},
        is_verbatim=True,
        decode=own.texts,
    )
    steps = options.get("max_new_tokens") or plain.new_tokens
    if not any((inputs | options).get(key) for key in DRAFTING):
        return plain.varied(options=options, new_tokens=steps, rules=[compiles_every_step])
    kept = {"output_logits": True, "return_dict_in_generate": True}
    return plain.varied(inputs=inputs, options=options | kept, new_tokens=steps, is_steered=False)


def _peft_type(fixture: Fixture) -> str | None:
    config = getattr(fixture.specimen.original, "active_peft_config", None)
    return config and str(config.peft_type.value)


def _reference(fixture: Fixture) -> Driver:
    if _peft_type(fixture) != "PREFIX_TUNING":
        return fixture.checkpoint_reference()
    fixture.references.notes["prefix tuning lives in the cache, so the default cache is the reference"] = None
    return DEFAULT_CACHE


@contextmanager
def lift_recompile_limit(_session: Session) -> Iterator[None]:
    with without_recompile_limit():
        yield
