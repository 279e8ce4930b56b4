"""Cuts and extends a finished prompt, media included."""

from collections.abc import Sequence

import torch

from compilezoo.compat.features import Refused
from compilezoo.specimens.media import BATCH, Prompt


def take_rows(prompt: Prompt, rows: Sequence[int]) -> Prompt:
    """Every row has media of one size, so even flattened patches split evenly."""
    if uneven := [name for name, value in prompt.items() if torch.is_tensor(value) and len(value) % BATCH]:
        raise Refused(f"{uneven[0]} holds the whole batch in one piece, so a row cannot be taken out")
    return {
        name: torch.cat([value.chunk(BATCH)[row] for row in rows]) if torch.is_tensor(value) else value
        for name, value in prompt.items()
    }


def token_inputs(prompt: Prompt) -> Prompt:
    """The inputs that have one value for each token."""
    if "input_ids" not in prompt or "attention_mask" not in prompt or prompt["attention_mask"].ndim != 2:
        raise Refused("its prompt is not tokens with a padding mask")
    shape = prompt["attention_mask"].shape
    if prompt["input_ids"].shape != shape:
        raise Refused("its prompt has several codes at each position")
    return {name: value for name, value in prompt.items() if torch.is_tensor(value) and value.shape[:2] == shape}


def unpadded(row: Prompt) -> Prompt:
    tokens = token_inputs(row)
    return row | {name: value[:, row["attention_mask"][0].bool()] for name, value in tokens.items()}


def extended(prompt: Prompt, tokens: torch.Tensor, *, decoder: bool) -> Prompt:
    """With `tokens` after the prompt, or after the decoder's prompt. They are text, like the last token before them."""
    if decoder:
        tokens = torch.cat([prompt["decoder_input_ids"], tokens.to(prompt["decoder_input_ids"])], dim=1)
        return prompt | {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
    longer = {
        name: torch.cat([value, *[value[:, -1:]] * tokens.shape[1]], dim=1)
        for name, value in token_inputs(prompt).items()
    }
    return prompt | longer | {"input_ids": torch.cat([prompt["input_ids"], tokens.to(prompt["input_ids"])], dim=1)}
