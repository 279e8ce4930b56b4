"""Steps that give a model and its drafts one text to say. Left alone, random drafts would never be accepted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers

from compilezoo.compat.generating import tap_drafts
from compilezoo.engine.steps import Session

FAVOUR = 100.0  # finite, so that the other tokens' scores still show what was done to them


@contextmanager
def say(session: Session, script: Sequence[int]) -> Iterator[None]:
    lengths: list[int] = []

    def favour(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        lengths.append(input_ids.shape[1])
        step, favoured = lengths[-1] - lengths[0], scores.clone()
        favoured[:, script[step : step + 1]] += FAVOUR
        return favoured

    with patch.dict(session.arguments, logits_processor=transformers.LogitsProcessorList([favour])):
        yield


@contextmanager
def draft_along(session: Session, script: Sequence[int]) -> Iterator[None]:
    """The drafter runs as ever, but its tokens are replaced: by the script's, and its second by a wrong one."""
    lengths: list[int] = []
    drafted: list[int] = []

    def replaced(input_ids: torch.Tensor, candidates: torch.Tensor, logits: Any) -> tuple[torch.Tensor, Any]:
        lengths.append(input_ids.shape[1])
        first = lengths[-1] - lengths[0]
        for step in range(first, min(first + candidates.shape[1] - lengths[-1], len(script) - 1)):
            drafted.append(script[step + 1] if len(drafted) == 1 else script[step])
            input_ids = torch.cat([input_ids, input_ids.new_tensor([drafted[-1:]])], dim=1)
        tokens = input_ids[:, lengths[-1] :]
        if logits is None or not tokens.numel():
            return input_ids, None
        return input_ids, torch.nn.functional.one_hot(tokens, logits.shape[-1]).to(logits).log()

    with tap_drafts(replaced, hidden=session.arguments["logits_processor"]):
        yield
