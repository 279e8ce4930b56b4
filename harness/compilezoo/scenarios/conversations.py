"""Calls that continue on the cache which the call before has filled."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from compilezoo.engine.calls import Call
from compilezoo.engine.fixture import Fixture
from compilezoo.scenarios.needs import need_applicable, need_decoder_prompt
from compilezoo.scenarios.prompts import extended, take_rows, token_inputs, with_third_row
from compilezoo.specimens.media import Prompt

Turn = tuple[int, int]  # tokens from the user, tokens from the model

_ATTENDED = {"image_attention_mask", "protein_attention_mask"}


def conversation(fixture: Fixture, prompt: Prompt, turns: Sequence[Turn]) -> list[Call]:
    """Each turn must give what its whole history gives without a cache."""
    need_applicable(fixture, "multi_turn")
    if fixture.has_encoder:
        need_decoder_prompt(fixture)
    history = fixture.started(prompt)
    calls: list[Call] = []
    for asked, answered in turns:
        history = extended(history, fixture.tokens(asked), decoder=fixture.has_encoder)
        answer = fixture.decoded(history, answered).tokens
        # The cache has seen the media among the text. Those that the text attends to are needed in every turn.
        needs_media = not calls or fixture.has_encoder or history.keys() & _ATTENDED
        calls.append(
            Call(history, answered, follow=answer).varied(inputs=history if needs_media else token_inputs(history))
        )
        history = extended(history, answer, decoder=fixture.has_encoder)
    return calls


def of_rows(turn: Call, rows: Sequence[int]) -> Call:
    assert turn.follow is not None
    references = turn.references and [of_rows(each, rows) for each in turn.references]
    return replace(turn, inputs=take_rows(turn.inputs, rows), follow=turn.follow[list(rows)], references=references)


def of_three_rows(turn: Call, other: Call) -> Call:
    """`other` is the same turn of another conversation, which gives the third row."""
    assert turn.follow is not None
    assert other.follow is not None
    references = turn.references and list(map(of_three_rows, turn.references, other.references or ()))
    follow = torch.cat([turn.follow, other.follow[:1]])
    return replace(turn, inputs=with_third_row(turn.inputs, other.inputs), follow=follow, references=references)
