"""What a caller brings beside the model: an adapter, a tokenizer, a second thread."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from compilezoo.compat.features import need_package
from compilezoo.specimens.sizes import SPECIAL_TOKENS

PeftMethod = Literal["Lora", "PromptTuning", "PrefixTuning"]  # as in the names of PEFT's configs

_PEFT_SETTINGS: dict[PeftMethod, dict[str, Any]] = {
    "Lora": {"r": 2, "target_modules": "all-linear", "init_lora_weights": False},  # by default it starts as a no-op
    "PromptTuning": {"num_virtual_tokens": 4},
    "PrefixTuning": {"num_virtual_tokens": 4},
}
# StopStringCriteria puts this word before each token, to see how that is spelled within a text.
PROBE_WORD = {"abcdef": SPECIAL_TOKENS - 1}


def peft_settings(model: Any, method: PeftMethod) -> dict[str, Any]:
    return _PEFT_SETTINGS[method] | {"task_type": "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"}


def with_adapter(model: Any, method: PeftMethod) -> Any:
    peft = need_package("peft")
    torch.manual_seed(0)
    return peft.get_peft_model(model, getattr(peft, f"{method}Config")(**peft_settings(model, method))).eval()


def word(token: int) -> str:
    """One word may begin another, as token healing needs."""
    return f"w{token}"


def tiny_tokenizer(model: Any) -> Any:
    size, pad = model.config.get_text_config(decoder=True).vocab_size, word(model.generation_config.pad_token_id)
    vocabulary = {word(token): token for token in range(size) if token not in PROBE_WORD.values()} | PROBE_WORD
    words = Tokenizer(models.WordLevel(vocabulary, unk_token=pad))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token=pad, bos_token=pad, padding_side="left")


def interruption(other_call: Callable[[], Any]) -> Callable[..., torch.Tensor]:
    """A stopping criterion that stops nothing. After prefill it waits for another thread, so the order is fixed."""
    pending = [other_call]

    def wait(input_ids: torch.Tensor, _scores: Any, **_: Any) -> torch.Tensor:
        if pending:
            with ThreadPoolExecutor() as pool:
                pool.submit(pending.pop()).result()
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)

    return wait
