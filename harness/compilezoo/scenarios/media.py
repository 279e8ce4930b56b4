"""Rows whose images and clips differ in number and size, and speech that is longer than the encoder's window."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import (
    DEFAULT_CACHE,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Violation
from compilezoo.engine.steps import Step
from compilezoo.engine.trace import returned
from compilezoo.scenarios.needs import FEW_TOKENS, if_offered, need_applicable, need_own_prompt
from compilezoo.scenarios.prompts import collated, take_rows, token_inputs, unpadded
from compilezoo.scenarios.tracing import configure
from compilezoo.specimens.media import Prompt

_WINDOWS = (3.5, 1.5)  # of each row, so that one ends while the other goes on
_SPEECH_OPTIONS: dict[str, dict[str, Any]] = {
    "long_audio": {},
    "previous_text": {"condition_on_prev_tokens": True},
    "token_timestamps": {"return_token_timestamps": True},
}


def media(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_own_prompt(fixture)
    if "return_timestamps" in inspect.signature(fixture.specimen.original.generate).parameters:
        yield from (_long_speech(fixture, name) for name in _SPEECH_OPTIONS)
    elif fixture.has_encoder or fixture.modalities(0) == ["text"]:
        raise Refused("it takes no images or clips among its text")
    else:
        yield if_offered("uneven_counts", partial(_uneven_counts, fixture))
        yield if_offered("uneven_sizes", partial(_uneven_sizes, fixture))


def _uneven_counts(fixture: Fixture, name: str) -> Part:
    """Every cache would hand a row its neighbour's image alike, so each row alone is the reference."""
    for scenario in ("no_cache", "padding"):  # an encoder that draws noise rules one out
        need_applicable(fixture, scenario)
    first, second = _pieces(fixture.prompt())
    rows = [[first, second], _pieces(fixture.prompt(other=True))[:1]]
    alone = [Call(_taken(fixture, [pieces]), FEW_TOKENS, row=row) for row, pieces in enumerate(rows)]
    return Part(name, [Call(_taken(fixture, rows), FEW_TOKENS, references=alone)])


def _uneven_sizes(fixture: Fixture, name: str) -> Part:
    """Not against the rows alone: an encoder's convolutions read the zeros that pad a short clip."""
    small = _pieces(fixture.prompt())
    try:
        large = _pieces(replace(fixture.specimen, media_scale=2).prompt(0, 2 * fixture.draw + 1))
    except (RuntimeError, ValueError, IndexError) as error:  # the model's encoder counts the placeholders
        raise Refused("its encoder takes one size only") from error
    if large[0]["input_ids"].shape == small[0]["input_ids"].shape:
        raise Refused("its input builder makes one size only")
    return Part(name, [Call(_taken(fixture, [[small[0], large[0]], [large[1], small[1]]]), FEW_TOKENS)])


def _pieces(prompt: Prompt) -> list[Prompt]:
    return [unpadded(take_rows(prompt, [row])) for row in range(len(token_inputs(prompt)["input_ids"]))]


def _taken(fixture: Fixture, rows: Sequence[Sequence[Prompt]]) -> Prompt:
    prompt = collated(rows, fixture.specimen.original.generation_config.pad_token_id)
    if not fixture.generates(prompt, new_tokens=1):
        raise Refused("it takes no flat list of media, or only one in a row")
    return prompt


def _long_speech(fixture: Fixture, name: str) -> Part:
    """generate() decodes window after window. The first is compared by its logits, and all by their tokens."""
    clip = fixture.prompt()["input_features"]
    frames = torch.tensor(_WINDOWS, device=clip.device)[:, None] * clip.shape[-1]
    mask = torch.arange(int(frames.max()), device=clip.device) < frames
    noise = torch.randn(*clip.shape[:2], mask.shape[1], generator=torch.Generator().manual_seed(fixture.specimen.seed))
    prompt = {"input_features": noise.to(clip) * mask[:, None], "attention_mask": mask.long()}
    # With one timestamp token, no segment can end within a window: random ones could keep the audio from advancing.
    last_word = fixture.specimen.original.config.vocab_size - 2
    checkpoint = [Step(configure, {"no_timestamps_token_id": last_word, "alignment_heads": ((1, 0),)})]
    options = {"return_timestamps": True, **_SPEECH_OPTIONS[name]}
    call = Call(prompt, FEW_TOKENS, options, rules=[_has_same_transcript], keeps="output")
    return Part(name, [call], checkpoint, reference=[DEFAULT_CACHE], reference_set_up=checkpoint)


def _has_same_transcript(seen: Observation) -> Violation | None:
    assert seen.expected
    actual, expected = (returned(each.output, "sequences").tolist() for each in (seen.generation, seen.expected))
    if actual == expected:
        return None
    assertion = f"assert output['sequences'].tolist() == {expected}, 'the transcripts differ'"
    return Violation("mismatch", "wrong_sequences", f"the transcripts are {actual}, not {expected}", assertion)
