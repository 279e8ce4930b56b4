"""What a caller brings beside the model: an adapter, a tokenizer, a second thread.

`repro` copies the functions for the last two into its scripts.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Literal

import tokenizers
import torch
import transformers

from compilezoo.compat.features import need_package
from compilezoo.specimens.sizes import SPECIAL_TOKENS

PeftMethod = Literal["Lora", "PromptTuning", "PrefixTuning"]  # as in the names of PEFT's configs

_PEFT_SETTINGS: dict[PeftMethod, dict[str, Any]] = {
    "Lora": {"r": 2, "target_modules": "all-linear", "init_lora_weights": False},  # by default it starts as a no-op
    "PromptTuning": {"num_virtual_tokens": 4},
    "PrefixTuning": {"num_virtual_tokens": 4},
}
# StopStringCriteria puts this word before each token, to see how that is spelled within a text.
PROBE_WORD = {SPECIAL_TOKENS - 1: "abcdef"}


def peft_settings(model: Any, method: PeftMethod) -> dict[str, Any]:
    return _PEFT_SETTINGS[method] | {"task_type": "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"}


def with_adapter(model: Any, method: PeftMethod) -> Any:
    peft = need_package("peft")
    torch.manual_seed(0)
    return peft.get_peft_model(model, getattr(peft, f"{method}Config")(**peft_settings(model, method))).eval()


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
def own_tokenizer(model: Any) -> Iterator[dict[str, Any]]:
    yield {"tokenizer": tiny_tokenizer(model)}


def interruption(other_call: Callable[[], Any]) -> Callable[..., torch.Tensor]:
    """A stopping criterion that stops nothing. After prefill it waits for another thread, so the order is fixed."""
    pending = [other_call]

    def wait(input_ids: torch.Tensor, _scores: Any, **_: Any) -> torch.Tensor:
        if pending:
            with ThreadPoolExecutor() as pool:
                pool.submit(pending.pop()).result()
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)

    return wait
