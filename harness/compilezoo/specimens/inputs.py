"""Prompts: all of one shape, with other tokens and other padding in each call."""

from collections.abc import Callable
from typing import Any

import torch

from compilezoo.specimens.sizes import SPECIAL_TOKENS, VOCABULARY, WINDOW
from compilezoo.terms import InputBuilder, ModelKind

Prompt = dict[str, torch.Tensor]

BATCH = 2
NEW_TOKENS = WINDOW + 4  # a window fills and rolls even behind an encoder, where decoding starts from one token
PROMPT_LENGTH = WINDOW - 2  # the window fills during decode, not during prefill
ENCODER_LENGTH = 19  # longer than the decoder's window and cache


def text_prompt(kind: ModelKind, call: int, pad_token: int, generator: torch.Generator) -> Prompt:
    length = ENCODER_LENGTH if kind == "encoder-decoder" else PROMPT_LENGTH
    tokens = torch.randint(SPECIAL_TOKENS, VOCABULARY, (BATCH, length), generator=generator)
    mask = torch.ones_like(tokens)
    row, padding = call % BATCH, 2 + call
    mask[row, slice(-padding, None) if kind == "encoder-decoder" else slice(padding)] = 0
    return {"input_ids": tokens.masked_fill(mask == 0, pad_token), "attention_mask": mask}


def _codebooks(prompt: Prompt, config: Any, generator: torch.Generator) -> Prompt:
    """One row of codes per codebook. None is the pad token, which marks the codebooks' delays."""
    shape = (BATCH * config.num_codebooks, PROMPT_LENGTH)
    return prompt | {"input_ids": torch.randint(SPECIAL_TOKENS, VOCABULARY, shape, generator=generator)}


def _aligned_audio(prompt: Prompt, config: Any, generator: torch.Generator) -> Prompt:
    """Mel frames that run alongside the tokens, the new ones included."""
    frames = (PROMPT_LENGTH + NEW_TOKENS) * config.audio_length_per_tok
    shape = (BATCH, config.audio_config.num_mel_bins, frames)
    return prompt | {"input_features": torch.randn(shape, generator=generator)}


# Each turns a text prompt into what one convention of inputs needs.
BUILDERS: dict[InputBuilder, Callable[[Prompt, Any, torch.Generator], Prompt]] = {
    "text": lambda prompt, _config, _generator: prompt,
    "codebooks": _codebooks,
    "aligned_audio": _aligned_audio,
}


def modalities(prompt: Prompt) -> list[str]:
    return [modality for name, modality in (("input_ids", "text"), ("input_features", "audio")) if name in prompt]
