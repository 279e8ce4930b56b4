"""Prompts, with other tokens and other padding in each call."""

from collections.abc import Callable
from typing import Any

import torch

from compilezoo.specimens.sizes import SPECIAL_TOKENS, VOCABULARY, WINDOW
from compilezoo.terms import InputBuilder, ModelKind

Prompt = dict[str, Any]

BATCH = 2
NEW_TOKENS = WINDOW + 4  # a window fills and rolls even behind an encoder, where decoding starts from one token
PROMPT_LENGTH = WINDOW - 2  # the window fills during decode, not during prefill
LONG_PROMPT_LENGTH = WINDOW + 3
ENCODER_LENGTH = 19  # longer than the decoder's window and cache

# The first two calls have one shape. A third makes prefill itself outgrow the window.
PROMPT_LENGTHS: dict[ModelKind, tuple[int, ...]] = {
    "decoder-only": (PROMPT_LENGTH, PROMPT_LENGTH, LONG_PROMPT_LENGTH),
    "encoder-decoder": (ENCODER_LENGTH, ENCODER_LENGTH),
}


def text_prompt(kind: ModelKind, call: int, length: int, pad_token: int, generator: torch.Generator) -> Prompt:
    tokens = _distinct_tokens(BATCH, length, generator)
    mask = torch.ones_like(tokens)
    row, padding = call % BATCH, 2 + call
    mask[row, slice(-padding, None) if kind == "encoder-decoder" else slice(padding)] = 0
    return {"input_ids": tokens.masked_fill(mask == 0, pad_token), "attention_mask": mask}


def _distinct_tokens(rows: int, length: int, generator: torch.Generator) -> torch.Tensor:
    """A repeated token can tie exactly in sparse attention, and top-k breaks ties by the cache's length."""
    return torch.rand(rows, VOCABULARY - SPECIAL_TOKENS, generator=generator).argsort()[:, :length] + SPECIAL_TOKENS


def _codebooks(prompt: Prompt, config: Any, generator: torch.Generator) -> Prompt:
    """One row of codes per codebook. None is the pad token, which marks the codebooks' delays."""
    rows, length = prompt["input_ids"].shape
    return prompt | {"input_ids": _distinct_tokens(rows * config.num_codebooks, length, generator)}


def _aligned_audio(prompt: Prompt, config: Any, generator: torch.Generator) -> Prompt:
    """Mel frames that run alongside the tokens, the new ones included."""
    frames = (prompt["input_ids"].shape[1] + NEW_TOKENS) * config.audio_length_per_tok
    shape = (BATCH, config.audio_config.num_mel_bins, frames)
    features = torch.randn(shape, generator=generator)
    return prompt | {"input_features": features, "num_delay_tokens": config.default_num_delay_tokens}


# Each turns a text prompt into what one convention of inputs needs.
BUILDERS: dict[InputBuilder, Callable[[Prompt, Any, torch.Generator], Prompt]] = {
    "text": lambda prompt, _config, _generator: prompt,
    "codebooks": _codebooks,
    "aligned_audio": _aligned_audio,
}


def modalities(prompt: Prompt) -> list[str]:
    return [modality for name, modality in (("input_ids", "text"), ("input_features", "audio")) if name in prompt]
