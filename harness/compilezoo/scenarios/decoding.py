"""Scenarios about how tokens go in, and how they are chosen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from compilezoo.compat.caches import cache_content, find_cache
from compilezoo.compat.features import CACHE_ARGUMENT, has_own_loop
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import (
    UNCOMPILED,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Rule, Violation
from compilezoo.engine.steps import Step
from compilezoo.engine.trace import returned
from compilezoo.scenarios.drafters import erring_assistant
from compilezoo.scenarios.needs import (
    if_offered,
    need_cache,
    need_one_loop,
    need_own_prompt,
    need_rows_alone,
    text_alone,
)
from compilezoo.scenarios.own_caches import compiled_by_hand
from compilezoo.scenarios.prompts import take_rows, token_inputs
from compilezoo.specimens.media import BATCH, Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS

BEAMS: dict[str, Any] = {"num_beams": 3}
# Whisper samples only where a temperature is given.
SAMPLING: dict[str, Any] = {"do_sample": True, "temperature": 1.0, "top_k": 0, "num_return_sequences": 2}
_ROW_TOKENS = 6
_ENDS = (3, 8)  # the new tokens with which the two rows end
_WRONG_DRAFTS = (1, 2, 8)


def beam(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_one_loop(fixture)
    yield compiled_by_hand(fixture, "three_beams", [Call(fixture.prompt(), options=BEAMS)], BEAMS["num_beams"])
    yield if_offered("beams_of_each_row", partial(_of_each_row, fixture, BEAMS))


def sample(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_one_loop(fixture)
    yield Part("seeded_sampling", [Call(fixture.prompt(), options=SAMPLING)])
    greedy = SAMPLING | {"top_k": 1}  # a row alone would draw other random numbers
    if not has_own_loop(fixture.specimen.original):
        greedy["suppress_tokens"] = list(range(SPECIAL_TOKENS))  # or the one token left might be a placeholder
    yield if_offered("samples_of_each_row", partial(_of_each_row, fixture, greedy))


def _of_each_row(fixture: Fixture, options: dict[str, Any], name: str) -> Part:
    """It is about how generate() repeats the inputs, which is never compiled."""
    return Part(name, [against_each_row(fixture, Call(fixture.prompt(), _ROW_TOKENS, options))], drivers=UNCOMPILED)


def against_each_row(fixture: Fixture, call: Call) -> Call:
    """Where generate() hands a beam or a sample another row's input, it does so without a cache too."""
    need_rows_alone(fixture, call.options if call.options.get("do_sample") else None)
    alone = [replace(call, inputs=take_rows(call.inputs, [row]), row=row) for row in range(BATCH)]
    return replace(call, references=alone)


def stopping(fixture: Fixture) -> Iterator[Part]:
    need_own_prompt(fixture)
    tokens = fixture.decoded(prompt := fixture.prompt()).tokens
    ending = [int(tokens[row, end - 1]) for row, end in enumerate(_ENDS)]
    ends = [1 + next(step for step, token in enumerate(row) if token in ending) for row in tokens.tolist()]
    padded = tokens[:, : max(ends)].clone()
    for row, end in enumerate(ends):
        padded[row, end:] = fixture.specimen.original.generation_config.pad_token_id
    rules: list[Rule] = [partial(_ends_in, padded), _returns_what_was_fed]
    options = {"eos_token_id": ending}
    yield Part(
        "early_ends",
        [Call(prompt, follow=tokens).varied(options=options, ends=ends, rules=rules, keeps="cache_contents")],
    )


def _ends_in(tokens: torch.Tensor, seen: Observation) -> Violation | None:
    length = tokens.shape[1]
    if torch.equal(actual := returned(seen.generation.output, "sequences")[:, -length:].cpu(), tokens):
        return None
    message = f"the rows should end in {tokens.tolist()}, not {actual.tolist()}"
    assertion = f"assert output.sequences[:, -{length}:].tolist() == {tokens.tolist()}, output.sequences"
    return Violation("mismatch", "wrong_sequences", message, assertion)


def _returns_what_was_fed(seen: Observation) -> Violation | None:
    """On a GPU, generate() runs a step too many and undoes it."""
    contents, last = seen.generation.cache_contents, max(seen.call.ends)
    if (cache := find_cache(seen.generation.output.values())) is None or len(contents) < last:
        return None
    (length, states), (actual_length, actual_states) = contents[last - 1], cache_content(cache)
    if actual_length != length:
        message = f"the returned cache holds {actual_length} tokens, not the {length} that were fed"
    elif len(states) != len(actual_states) or not all(map(torch.equal, states, actual_states)):
        message = "the returned cache is not what the cache held after the last token that was fed"
    else:
        return None
    return Violation(
        "mismatch",
        "wrong_cache",
        message,
        f"assert int(output.{CACHE_ARGUMENT}.get_seq_length()) == {length}, {message!r}",
    )


def assisted(fixture: Fixture) -> Iterator[Part]:
    call = assisted_call(fixture)
    yield Part("wrong_drafts", [replace(call, options={**call.options, "output_logits": True})])


def assisted_call(fixture: Fixture) -> Call:
    """The assistant cannot draft three of the right tokens, so that some drafts fail."""
    prompt = take_rows(fixture.prompt(), [1])
    need_own_prompt(fixture)
    need_cache(fixture)
    if not fixture.has_encoder:
        token_inputs(prompt)
    tokens = fixture.decoded(prompt).tokens[0]
    # Nothing steers the call, so these options keep it from the tokens that the reference is kept from.
    banned = [*range(SPECIAL_TOKENS), *fixture.specimen.recipe.calling.arguments.get("suppress_tokens", [])]
    options = {"no_repeat_ngram_size": 1, "suppress_tokens": banned}
    assistant = Step(erring_assistant, [int(tokens[step]) for step in _WRONG_DRAFTS])
    return Call(prompt).varied(options=options, steps=(assistant,), is_steered=False)


def embeds(fixture: Fixture) -> Iterator[Part]:
    """Text alone: beside embeddings a model cannot find the placeholders of its media."""
    need_own_prompt(fixture)
    prompt = text_alone(fixture)
    yield Part("embedded_prompt", [Call(prompt).varied(inputs=embedded(fixture, prompt))])


@torch.no_grad()
def embedded(fixture: Fixture, prompt: Prompt) -> Prompt:
    embeddings = fixture.specimen.subject().model.get_input_embeddings()(prompt["input_ids"])
    return {name: value for name, value in prompt.items() if name != "input_ids"} | {"inputs_embeds": embeddings}
