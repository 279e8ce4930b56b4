"""Tokenizers for a tiny model's vocabulary, of the kinds that real ones are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import tokenizers
import transformers

from compilezoo.engine.steps import Session
from compilezoo.specimens.sizes import SPECIAL_TOKENS

# StopStringCriteria puts this word before each token, to see how that is spelled within a text.
PROBE_WORD = {SPECIAL_TOKENS - 1: "abcdef"}
SPARE_TOKEN = SPECIAL_TOKENS - 2  # no prompt has it
PAD = "<pad>"
CHARACTER = "\u6b62"  # a CJK character, of three bytes


def word(token: int) -> str:
    """In binary, so that each word of the lower half begins others, as token healing needs."""
    return f"w{token:b}"


def vocabulary_of(model: Any, special: Mapping[int, str]) -> dict[str, int]:
    size = model.config.get_text_config(decoder=True).vocab_size
    spellings = {token: word(token) for token in range(size)} | PROBE_WORD | {**special}
    return {spelling: token for token, spelling in (spellings | {model.generation_config.pad_token_id: PAD}).items()}


def wrapped(tokenizer: Any) -> Any:
    settings = {"pad_token": PAD, "bos_token": PAD, "padding_side": "left"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **settings)


def word_tokenizer(model: Any, special: Mapping[int, str]) -> Any:
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary_of(model, special), unk_token=PAD))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return wrapped(words)


def tiny_tokenizer(model: Any) -> Any:
    return word_tokenizer(model, {})


def other_tokenizer(model: Any) -> Any:
    """It has a word that the model's tokenizer lacks."""
    return word_tokenizer(model, {SPARE_TOKEN: "other"})


def piece_tokenizer(model: Any) -> Any:
    """It knows the words of up to four digits. It cuts each longer one, as all of a prompt are, in two."""
    endings = [f"##{number:0{digits}b}" for digits in (1, 2, 3) for number in range(2**digits)]
    size = model.config.get_text_config(decoder=True).vocab_size
    spellings = {token: f"unused{token}" for token in range(16, size)} | dict(enumerate(endings, SPECIAL_TOKENS))
    pieces = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary_of(model, spellings), unk_token=PAD))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    pieces.decoder = tokenizers.decoders.WordPiece()
    return wrapped(pieces)


def byte_level_tokenizer(model: Any, tokens: Sequence[int]) -> Any:
    """As GPT-2's, it spells each byte as some letter. `tokens` are the bytes of CHARACTER, and another is all."""
    splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    ((letters, _),) = splitter.pre_tokenize_str(CHARACTER)
    vocabulary = vocabulary_of(model, dict(zip(tokens, letters, strict=True)) | {SPARE_TOKEN: letters})
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=PAD))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, tokenizers.decoders.ByteLevel()
    return wrapped(tokenizer)


def byte_fallback_tokenizer(model: Any, tokens: Sequence[int]) -> Any:
    """As SentencePiece does, it spells a character that it lacks in bytes such as <0xE6>."""
    spellings = {token: f"<0x{byte:02X}>" for token, byte in zip(tokens, CHARACTER.encode(), strict=True)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary_of(model, spellings), unk_token=PAD))
    tokenizer.decoder = tokenizers.decoders.Sequence([tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()])
    return wrapped(tokenizer)


@contextmanager
def pass_tokenizer(session: Session) -> Iterator[None]:
    with patch.dict(session.arguments, tokenizer=tiny_tokenizer(session.model)):
        yield


@contextmanager
def pass_byte_tokenizer(session: Session, make_tokenizer: Callable[..., Any], tokens: Sequence[int]) -> Iterator[None]:
    with patch.dict(session.arguments, tokenizer=make_tokenizer(session.model, tokens)):
        yield
