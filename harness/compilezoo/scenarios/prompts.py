"""Cuts and extends a finished prompt, media included."""

import re
from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from compilezoo.compat.features import Refused
from compilezoo.specimens.media import BATCH, Prompt

# A clip may happen to have as many frames as the prompt has tokens.
_MEDIA = re.compile(r"input_features|input_values|feature_attention_mask|padding_mask|pixel_values")


def take_rows(prompt: Prompt, rows: Sequence[int]) -> Prompt:
    """Every row has media of one size, so even flattened patches split evenly."""
    if uneven := [name for name, value in prompt.items() if torch.is_tensor(value) and len(value) % BATCH]:
        raise Refused(f"{uneven[0]} holds the whole batch in one piece, so a row cannot be taken out")
    return {
        name: torch.cat([value.chunk(BATCH)[row] for row in rows]) if torch.is_tensor(value) else value
        for name, value in prompt.items()
    }


def with_third_row(prompt: Prompt, other: Prompt) -> Prompt:
    """The third is the first row of `other`. A repeated row would hide a fault that mixes the rows up."""
    two, third = take_rows(prompt, range(BATCH)), take_rows(other, [0])
    return {name: torch.cat([value, third[name]]) if torch.is_tensor(value) else value for name, value in two.items()}


def token_inputs(prompt: Prompt) -> Prompt:
    """The inputs that have one value for each token."""
    if "input_ids" not in prompt or "attention_mask" not in prompt or prompt["attention_mask"].ndim != 2:
        raise Refused("its prompt is not tokens with a padding mask")
    shape = prompt["attention_mask"].shape
    if prompt["input_ids"].shape != shape:
        raise Refused("its prompt has several codes at each position")
    tensors = {name: value for name, value in prompt.items() if torch.is_tensor(value) and not _MEDIA.search(name)}
    return {name: value for name, value in tensors.items() if value.shape[:2] == shape}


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


def with_second_image(prompt: Prompt, other: Prompt) -> Prompt:
    """Each row goes on with the unpadded row of `other`, image and all."""
    # With more axes, a row's images lie along an axis of their own, or its tiles do.
    if "pixel_values" not in prompt or prompt["pixel_values"].ndim not in (2, 4):
        raise Refused("its images are not one flat list for the batch")
    return collated([[take_rows(prompt, [row]), take_rows(other, [1])] for row in range(BATCH)])


def collated(rows: Sequence[Sequence[Prompt]], pad_token: int = 0) -> Prompt:
    """A batch as a processor makes it: each row's pieces joined and padded left, and their media in one flat list."""
    pieces = [piece for row in rows for piece in row]
    by_token, batch = token_inputs(pieces[0]), dict(pieces[0])
    for name in (name for name, value in pieces[0].items() if torch.is_tensor(value)):
        if name in by_token:
            joined = [torch.cat([piece[name][0] for piece in row]) for row in rows]
            batch[name] = pad_sequence(joined, True, pad_token if name == "input_ids" else 0, "left")
        else:
            items = [piece[name] for piece in pieces]
            sizes = [max(lengths) for lengths in zip(*(item.shape[1:] for item in items), strict=True)]
            batch[name] = torch.cat([_padded_to(sizes, item) for item in items])
    return batch


def _padded_to(sizes: Sequence[int], item: torch.Tensor) -> torch.Tensor:
    padded = item.new_zeros(len(item), *sizes)
    padded[tuple(map(slice, item.shape))] = item
    return padded
