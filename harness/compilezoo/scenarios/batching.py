"""Continuous batching: each request gets the tokens and log-probabilities that it gets alone and without a cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import torch
import transformers

from compilezoo.compat.batching import (
    PAGE,
    SERVER,
    generate_batch,
    generate_paged,
    manage_requests,
    need_continuous_batching,
    server_config,
)
from compilezoo.compat.checkpoints import declared_values
from compilezoo.compat.features import Refused
from compilezoo.engine.agreement import uninformative
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.compare import spread
from compilezoo.engine.drivers import CompilingDriver, Driver
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Rule, Violation, runs_a_graph
from compilezoo.engine.steps import Session, Step
from compilezoo.errors import HarnessError
from compilezoo.scenarios.needs import if_offered, need_cache, need_own_prompt, need_rows_alone, text_alone
from compilezoo.scenarios.numerics import use_attention
from compilezoo.scenarios.own_calls import given_calls, given_requests, has_beams
from compilezoo.scenarios.prompts import collated
from compilezoo.scenarios.thresholds import has_positions_for, limits_of
from compilezoo.specimens.build import with_text_config

Request = list[int]

_NEW_TOKENS = 5
_LENGTHS = (3, 6, 11, 20)  # the window of 8 is not met, is crossed in decoding, and is crossed in prefill
_GRAPH_BUDGET = 40  # the graph breaks at each layer's paged cache

BATCHING = Driver("continuous_batching", {"server": {}}, generate=manage_requests, is_opaque=True)


def continuous_batching(fixture: Fixture) -> Iterator[Part | NotOffered]:
    if fixture.has_encoder:
        raise Refused("a request has no source for an encoder")
    need_own_prompt(fixture)
    need_cache(fixture)
    if "recurrent_layer" in fixture.traits:
        raise Refused("the paged cache holds no recurrent states")
    need_continuous_batching(fixture.specimen.original)
    text_alone(fixture)
    need_rows_alone(fixture)
    builders: dict[str, Callable[[Fixture, str], Part]] = {
        "busy_server": _busy_server,
        "eager_attention": _eager_attention,
        "past_the_limits": _past_the_limits,
    }
    if fixture.own_calls:
        builders = {"your_calls": _your_calls}
    elif fixture.is_own or fixture.specimen.recipe.stands_for_others:
        builders |= _ABOUT_THE_SERVER
    for name, build in builders.items():
        part = if_offered(name, partial(build, fixture))
        yield part if isinstance(part, Part) else replace(part, drivers=[BATCHING])


def _busy_server(fixture: Fixture, name: str) -> Part:
    """Prompts of all lengths are split over steps, which they share with others' decoding."""
    reached = _reached("split a prompt beside a decoding request", _has_mixed_step)
    part = _served(fixture, name, _requests(fixture), [reached], server={"max_batch_tokens": 8})
    (driver,) = part.drivers
    compiled = CompilingDriver(
        "compiled",
        driver.options,
        rules=(runs_a_graph, _within_budget),
        generate=manage_requests,
        is_opaque=True,
        passes_compile_config=True,
        cuda_graphs=False,  # the server records its own
        fullgraph=False,  # paged attention is never traced
        dynamic=True,
    )
    return replace(part, drivers=[driver, compiled])


def _your_calls(fixture: Fixture, name: str) -> Part:
    """The rows of all calls that have the same options are served together. No end token stops them."""
    groups: dict[str, tuple[Mapping[str, Any], list[Request]]] = {}
    for call in given_calls(fixture):
        if has_beams(fixture) or call.options.get("num_return_sequences", 1) > 1 or "stop_strings" in call.options:
            raise Refused("of your calls, the server is given neither beams, several sequences nor stop strings")
        _, requests = groups.setdefault(repr(call.options), (call.options, []))
        requests += given_requests(call)
    calls: list[Call] = []
    for options, requests in groups.values():
        pages = sum((len(request) + options["max_new_tokens"]) // PAGE + 1 for request in requests)
        endless = {key: value for key, value in options.items() if key != "eos_token_id"}
        part = _with_options(fixture, name, requests, endless, generate_batch)
        (call,) = part.calls
        calls.append(
            replace(call, options={**call.options, "server": {"num_blocks": SERVER["num_blocks"] + 2 * pages}})
        )
    return replace(part, calls=calls)


def _eager_attention(fixture: Fixture, name: str) -> Part:
    """It has a paged form of its own, and it alone applies a cap on the attention's scores."""
    config = declared_values(fixture.specimen.original.config.get_text_config(decoder=True))
    caps = {key: 0.5 for key, value in config.items() if key.startswith("att") and "cap" in key and value}
    part = _served(fixture, name, _requests(fixture)[::2], generate=generate_batch)
    set_up = [*part.set_up, Step(use_attention, "eager")]
    specimen = with_text_config(fixture.specimen, caps) if caps and not fixture.is_own else None
    return replace(part, set_up=set_up, reference_set_up=set_up, specimen=specimen)


def _past_the_limits(fixture: Fixture, name: str) -> Part:
    """A short request is served beside one that is longer than a limit in the config."""
    config = fixture.specimen.original.config.get_text_config(decoder=True).to_dict()
    limits = limits_of(config)
    if "dynamic" not in repr(config.get("rope_parameters")):  # otherwise nothing changes where the positions end
        limits.pop("positions", None)
    longest = max(limits.values(), default=0)
    if longest < max(_LENGTHS) or not has_positions_for(fixture, longest + 1 + _NEW_TOKENS):
        raise Refused("`busy_server` crosses all of its limits")
    return _served(fixture, name, _requests(fixture, (_LENGTHS[0], longest + 1)))


def _shared_prefix(fixture: Fixture, name: str) -> Part:
    """The second request shares two pages with the first. The third has the same second page after another first."""
    if "sliding_layer" in fixture.traits:
        raise Refused("the server shares no pages of a sliding window")
    first, other = _requests(fixture, (2 * PAGE + 2, 2 * PAGE + 3))
    requests = [first, first[: 2 * PAGE] + other[2 * PAGE :], other[:PAGE] + first[PAGE:]]
    reached = _reached("shared a page", lambda output: _fed(output) < _needed(requests))
    return _served(fixture, name, requests, [reached], arrivals=[0, 2, 2])


def _preemption(fixture: Fixture, name: str) -> Part:
    """The prompts fit, and what they go on to generate does not."""
    requests = _requests(fixture, [PAGE // 2] * 4)
    reached = _reached("preempted a request", lambda output: _fed(output) > _needed(requests))
    return _served(fixture, name, requests, [reached], server={"num_blocks": 6, "safety_margin": 0.0})


def _late_arrival(fixture: Fixture, name: str) -> Part:
    reached = _reached("read a prompt beside a decoding request", _has_mixed_step)
    return _served(fixture, name, _requests(fixture)[1:], [reached], arrivals=[0, 2, 3])


def _cancellation(fixture: Fixture, name: str) -> Part:
    """A later request gets the pages that the cancelled one leaves."""
    first, second, cancelled = _requests(fixture)[:3]
    whole = _needed([first, second, cancelled])
    reached = _reached("dropped a request midway", lambda output: whole - _NEW_TOKENS < _fed(output) < whole)
    return _served(fixture, name, [first, second], [reached], arrivals=[0, 4], cancelled=cancelled)


def _streaming(fixture: Fixture, name: str) -> Part:
    return _served(fixture, name, _requests(fixture)[:2], [_streams_each_token], streaming=True)


def _several_sequences(generate: Callable[..., Any], fixture: Fixture, name: str) -> Part:
    requests = _requests(fixture, (6, 6))
    part = _with_options(fixture, name, requests, {"do_sample": True, "top_k": 0}, generate)
    (call,) = part.calls
    alone = [replace(each, row=2 * row + copy) for row, each in enumerate(call.references or ()) for copy in (0, 1)]
    return replace(part, calls=[replace(call, options={**call.options, "num_return_sequences": 2}, references=alone)])


def _paged_generate(lengths: Sequence[int], fixture: Fixture, name: str) -> Part:
    return _served(fixture, name, _requests(fixture, lengths), generate=generate_paged)


def _plain_call(generate: Callable[..., Any], fixture: Fixture, name: str) -> Part:
    """The server gives the model another implementation of attention, which a plain generate() then meets."""
    eager = [Step(use_attention, "eager")]
    call = Call(text_alone(fixture), _NEW_TOKENS, {"output_logits": True}, is_steered=False)
    return Part(name, [call], eager, [replace(BATCHING, options={}, generate=generate)], reference_set_up=eager)


def generate_afterwards(session: Session, **arguments: Any) -> Any:
    generate_batch(session, arguments["input_ids"], arguments["attention_mask"], {}, max_new_tokens=2)
    return session.model.generate(**arguments)


def generate_meanwhile(session: Session, **arguments: Any) -> Any:
    config = transformers.GenerationConfig(eos_token_id=-1)
    with session.model.continuous_batching_context_manager(config, continuous_batching_config=server_config({}, None)):
        return session.model.generate(**arguments)


def _option(make: Callable[[Request, list[int]], dict[str, Any]], fixture: Fixture, name: str) -> Part:
    """`make` gets the prompt and the tokens that it gives plainly, so that the option can be made to matter."""
    (request,) = _requests(fixture, [6])
    plain = fixture.references.run(fixture.specimen, _alone(fixture, request), fixture.plain).generation.trace
    options = make(request, plain.tokens[0].tolist())
    part = _with_options(fixture, name, [request], options, generate_batch)
    if options.get("do_sample"):
        (alone,) = part.calls[0].references or ()
        if uninformative(fixture.references.run(fixture.specimen, alone, fixture.plain.after(*part.set_up))):
            raise Refused("the model is so sure of one token that the cut leaves no other")
    return part


def _with_options(
    fixture: Fixture, name: str, requests: Sequence[Request], options: Mapping[str, Any], generate: Callable[..., Any]
) -> Part:
    part = _served(fixture, name, requests, [_ends_alike], generate=generate)
    (call,) = part.calls
    changes: dict[str, Any] = {"options": {**call.options, **options}, "steps": (Step(draw_the_likeliest),)}
    alone = [replace(each, **changes) for each in call.references or ()]
    return replace(part, calls=[replace(call, references=alone, **changes)])


def _by_tokens(options: Mapping[str, Any], fixture: Fixture, name: str) -> Part:
    """Beams have no scores of one sequence, and a forced token has no rival. So their tokens alone are compared."""
    for request in _requests(fixture, range(3, 12)):
        greedy = replace(_alone(fixture, request), keeps="output")
        changed = replace(greedy, options=options, compares_scores=False)
        plain, wanted = _new_tokens(fixture, greedy), _new_tokens(fixture, changed)
        if plain != wanted:
            call = replace(changed, references=[], rules=[partial(_has_tokens, wanted)])
            return Part(name, [call], drivers=[replace(BATCHING, generate=generate_batch)])
    raise Refused("the option changes no token")


def _new_tokens(fixture: Fixture, call: Call) -> list[int]:
    output = fixture.references.run(fixture.specimen, call, fixture.plain).generation.output
    tokens: list[int] = output["sequences"][0, call.inputs["input_ids"].shape[1] :].tolist()
    return tokens


_OPTIONS: dict[str, Callable[[Request, list[int]], dict[str, Any]]] = {
    "eos_token_id": lambda _, tokens: {"eos_token_id": tokens[2]},
    "min_new_tokens": lambda _, tokens: {"eos_token_id": tokens[0], "min_new_tokens": 3},
    "min_length": lambda prompt, tokens: {"eos_token_id": tokens[0], "min_length": len(prompt) + 3},
    "repetition_penalty": lambda *_: {"repetition_penalty": 2.0},
    "no_repeat_ngram_size": lambda *_: {"no_repeat_ngram_size": 1},
    "encoder_repetition_penalty": lambda *_: {"encoder_repetition_penalty": 2.0},
    "bad_words_ids": lambda _, tokens: {"bad_words_ids": [tokens[:2]]},
    "sequence_bias": lambda _, tokens: {"sequence_bias": [[tokens[:2], -1.0]]},
    "suppress_tokens": lambda _, tokens: {"suppress_tokens": tokens[:1]},
    "begin_suppress_tokens": lambda _, tokens: {"begin_suppress_tokens": tokens[:1]},
    "length_decay": lambda prompt, _: {"eos_token_id": prompt[0], "exponential_decay_length_penalty": (1, 1.5)},
    "guidance_scale": lambda *_: {"guidance_scale": 1.5},
    "watermark": lambda *_: {"watermarking_config": {"bias": 2.0}},
    "temperature": lambda *_: {"do_sample": True, "temperature": 0.7, "top_k": 0},
    "top_k_and_top_p": lambda *_: {"do_sample": True, "top_k": 20, "top_p": 0.8},
    "other_warpers": lambda *_: {"do_sample": True, "top_k": 0, "min_p": 0.05, "epsilon_cutoff": 0.01},
}
_ABOUT_THE_SERVER: dict[str, Callable[[Fixture, str], Part]] = {
    "shared_prefix": _shared_prefix,
    "preemption": _preemption,
    "late_arrival": _late_arrival,
    "cancellation": _cancellation,
    "streaming": _streaming,
    "several_sequences": partial(_several_sequences, generate_batch),
    "paged_generate": partial(_paged_generate, (6, 6)),
    "paged_generate_padded": partial(_paged_generate, (3, 6)),
    "paged_generate_sequences": partial(_several_sequences, generate_paged),
    "generate_afterwards": partial(_plain_call, generate_afterwards),
    "generate_meanwhile": partial(_plain_call, generate_meanwhile),
    "num_beams": partial(_by_tokens, {"num_beams": 3}),
    "forced_eos_token_id": partial(_by_tokens, {"forced_eos_token_id": 5}),
    **{name: partial(_option, make) for name, make in _OPTIONS.items()},
}


def _requests(fixture: Fixture, lengths: Sequence[int] = _LENGTHS) -> list[Request]:
    return [fixture.tokens(length, salt)[0].tolist() for salt, length in enumerate(lengths)]


def _alone(fixture: Fixture, request: Request) -> Call:
    tokens = fixture.once(("request", *request), lambda: torch.tensor([request], device=fixture.specimen.device))
    inputs = {
        "input_ids": tokens,
        "attention_mask": fixture.once(("mask", len(request)), lambda: torch.ones_like(tokens)),
    }
    return Call(inputs, _NEW_TOKENS, {"output_scores": True}, is_steered=False, compares_scores=True)


def _served(
    fixture: Fixture,
    name: str,
    requests: Sequence[Request],
    rules: Sequence[Rule] = (),
    generate: Callable[..., Any] = manage_requests,
    **serving: Any,
) -> Part:
    """`serving` holds further arguments of the driver's function."""
    alone = [replace(_alone(fixture, request), row=row) for row, request in enumerate(requests)]
    batch = collated([[call.inputs] for call in alone], fixture.specimen.original.generation_config.pad_token_id)
    call = replace(alone[0], inputs=batch, row=None, references=alone, rules=rules, keeps="output")
    # Where one token is nearly certain, its log-probability says nothing of the logits.
    largest = float(spread(fixture.decoded(text_alone(fixture), 1)).max())
    set_up = [Step(scale_logits, round(1 / largest, 3))] if largest > 2 else []
    driver = replace(BATCHING, options={**BATCHING.options, **serving}, generate=generate)
    return Part(name, [call], set_up, [driver], reference_set_up=set_up)


def scale_logits(session: Session, factor: float) -> None:
    def scale(_model: Any, _inputs: Any, output: Any) -> None:
        output.logits = output.logits * factor

    session.model.register_forward_hook(scale)


@contextmanager
def draw_the_likeliest(_session: Session) -> Iterator[None]:
    """A server draws other random numbers than generate(). Its log-probabilities still show what it draws from."""
    with patch.object(torch, "multinomial", lambda weights, num_samples: weights.topk(num_samples).indices):
        yield


def _reached(state: str, shows: Callable[[Mapping[str, Any]], bool]) -> Rule:
    """A part that did not get where it was meant to proves nothing, which is the harness's fault."""

    def rule(seen: Observation) -> None:
        if seen.counter is None and seen.is_right_so_far and not shows(seen.generation.output):
            raise HarnessError(f"the server never {state}")

    return rule


def _has_mixed_step(output: Mapping[str, Any]) -> bool:
    """Whether some step was fed a lone token of one request, and two that follow each other of another."""
    for positions in output["steps"][1:]:
        follows = [later == earlier + 1 for earlier, later in pairwise(positions)]
        if any(follows) and not all(follows):
            return True
    return False


def _fed(output: Mapping[str, Any]) -> int:
    return sum(map(len, output["steps"]))


def _needed(requests: Sequence[Request]) -> int:
    """The last new token is never fed."""
    return sum(len(request) + _NEW_TOKENS - 1 for request in requests)


def _has_tokens(tokens: list[int], seen: Observation) -> Violation | None:
    if (actual := seen.generation.output["sequences"][0].tolist()) == tokens:
        return None
    assertion = f"assert output['sequences'][0].tolist() == {tokens}, 'the tokens differ'"
    return Violation("mismatch", "wrong_sequences", f"the request got {actual}, not {tokens}", assertion)


def _ends_alike(seen: Observation) -> Violation | None:
    assert seen.expected
    return _has_tokens(seen.expected.trace.tokens[0].tolist(), seen) if seen.is_right_so_far else None


def _streams_each_token(seen: Observation) -> Violation | None:
    output = seen.generation.output
    streamed = [tokens for request, tokens in output["updates"] if request == "0"]
    wanted = [output["sequences"][0, :count].tolist() for count in range(1, _NEW_TOKENS + 1)]
    if streamed == wanted:
        return None
    assertion = f"assert [tokens for name, tokens in output['updates'] if name == '0'] == {wanted}, 'the tokens differ'"
    return Violation("mismatch", "wrong_sequences", f"the stream was {streamed}, not {wanted}", assertion)


def _within_budget(seen: Observation) -> Violation | None:
    if seen.counts is None or seen.counts.graphs <= _GRAPH_BUDGET:
        return None
    message = f"the server compiled {seen.counts.graphs} graphs; the budget is {_GRAPH_BUDGET}"
    return Violation("recompile", "over_budget", message, f"assert len(graphs) <= {_GRAPH_BUDGET}, 'too many graphs'")
