"""Lays out a prompt, with other tokens and other padding in each call."""

from collections.abc import Sequence
from statistics import mode

import torch

from compilezoo.specimens.media import BATCH, Media, Prompt, PromptSpec
from compilezoo.specimens.sizes import SPECIAL_TOKENS, VOCABULARY, WINDOW
from compilezoo.terms import Modality, ModelKind

NEW_TOKENS = WINDOW + 4  # a window fills and rolls even behind an encoder, where decoding starts from one token
PROMPT_LENGTH = WINDOW - 2  # the window fills during decode, not during prefill
LONG_PROMPT_LENGTH = WINDOW + 3
ENCODER_LENGTH = 19  # longer than the decoder's window and cache

# The first two calls have one shape. A third makes prefill itself outgrow the window.
PROMPT_LENGTHS: dict[ModelKind, tuple[int, ...]] = {
    "decoder-only": (PROMPT_LENGTH, PROMPT_LENGTH, LONG_PROMPT_LENGTH),
    "encoder-decoder": (ENCODER_LENGTH, ENCODER_LENGTH),
}
LONG_CALL = 2

_TOKEN_TYPES: dict[Modality, int] = {"text": 0, "image": 1, "video": 2, "audio": 3}


def lay_out(spec: PromptSpec, media: Sequence[Media], pad_token: int) -> Prompt:
    """The media's spans follow each other, before the last token that is not padding."""
    spans = sum(len(item.span) for item in media)
    # Less padding beside media, so that a small image still leaves room in the window.
    least_padding = 1 if spans else 2
    padding = least_padding + spec.call
    most_padding = least_padding + max(spec.call, 1)
    length = max(spec.length, most_padding + spans + 1)
    is_left_padded = spec.kind == "decoder-only"

    tokens = distinct_tokens(BATCH, length, spec.generator)
    mask, types = torch.ones_like(tokens), torch.zeros_like(tokens)
    mask[spec.call % BATCH, slice(padding) if is_left_padded else slice(-padding, None)] = 0
    start = length - spans - 1 if is_left_padded else 0
    places = []
    for item in media:
        place = torch.zeros_like(tokens, dtype=torch.bool)
        place[:, start : start + len(item.span)] = True
        tokens[place] = torch.tensor(item.span * BATCH, dtype=torch.long)
        if item.span:  # not the tokens that open and close the span
            types[place & (tokens == mode(item.span))] = _TOKEN_TYPES[item.modality]
        start += len(item.span)
        places.append(place)

    prompt: Prompt = {"input_ids": tokens.masked_fill(mask == 0, pad_token), "attention_mask": mask}
    if any(item.replaces_text for item in media):
        prompt = {}
    elif types.any():
        prompt |= spec.taken(token_type_ids=types, mm_token_type_ids=types, moe_mm_token_type_ids=types)
    for item, place in zip(media, places, strict=True):
        prompt |= item.inputs
        prompt |= item.arrange(prompt, place)
    return {name: value for name, value in prompt.items() if value is not None}


def distinct_tokens(rows: int, length: int, generator: torch.Generator) -> torch.Tensor:
    """A repeated token can tie exactly in sparse attention, and top-k breaks ties by the cache's length."""
    shuffled = torch.rand(rows, VOCABULARY - SPECIAL_TOKENS, generator=generator).argsort() + SPECIAL_TOKENS
    return shuffled[:, torch.arange(length) % shuffled.shape[1]]  # only placeholders make a row that long
