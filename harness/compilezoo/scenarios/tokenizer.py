"""A tokenizer for a tiny model's vocabulary."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import tokenizers
import transformers

from compilezoo.engine.steps import Session
from compilezoo.specimens.sizes import SPECIAL_TOKENS

# StopStringCriteria puts this word before each token, to see how that is spelled within a text.
PROBE_WORD = {SPECIAL_TOKENS - 1: "abcdef"}


def word(token: int) -> str:
    """In binary, so that each word of the lower half begins others, as token healing needs."""
    return f"w{token:b}"


def tiny_tokenizer(model: Any) -> Any:
    size, pad = model.config.get_text_config(decoder=True).vocab_size, "<pad>"
    spellings = {token: word(token) for token in range(size)} | PROBE_WORD | {model.generation_config.pad_token_id: pad}
    vocabulary = {spelling: token for token, spelling in spellings.items()}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=pad))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    settings = {"pad_token": pad, "bos_token": pad, "padding_side": "left"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **settings)


@contextmanager
def pass_tokenizer(session: Session) -> Iterator[None]:
    with patch.dict(session.arguments, tokenizer=tiny_tokenizer(session.model)):
        yield
