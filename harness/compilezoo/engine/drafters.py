"""Tiny draft models with random weights. Each function yields the arguments with which generate() uses its model.

`repro` copies them into its scripts.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers

from compilezoo.engine.extras import tiny_tokenizer

DRAFTS = 3
SIZES = {"num_hidden_layers": 1, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}


def head_type(model: Any) -> str:
    """A draft head is made for one family, and its model type is named after that."""
    return f"{model.config.get_text_config().model_type.removesuffix('_text')}_assistant"


def placed_beside(model: Any, drafter: Any) -> Any:
    return drafter.to(model.device, model.dtype).eval()


@contextmanager
def assistant_with_other_tokenizer(model: Any) -> Iterator[dict[str, Any]]:
    """It lacks the last word, so drafts reach the model as text."""
    torch.manual_seed(0)
    words = model.config.get_text_config(decoder=True).vocab_size - 1
    config = transformers.LlamaConfig(**SIZES, hidden_size=16, vocab_size=words, pad_token_id=0, eos_token_id=None)
    assistant = placed_beside(model, transformers.LlamaForCausalLM(config))
    assistant.generation_config.update(num_assistant_tokens=DRAFTS, assistant_confidence_threshold=0.0)
    yield {
        "assistant_model": assistant,
        "tokenizer": tiny_tokenizer(model),
        "assistant_tokenizer": tiny_tokenizer(assistant),
    }


@contextmanager
def mtp_layers(model: Any) -> Iterator[dict[str, Any]]:
    """generate() would load them from the model's checkpoint, and there is none."""
    torch.manual_seed(0)
    mtp = transformers.modeling_layers.MtpModel
    layers = placed_beside(model, mtp(copy.deepcopy(model), model.config.get_text_config().num_mtp_layers))
    with patch.object(mtp, "from_pretrained", return_value=layers):
        yield {"use_mtp": True}


@contextmanager
def dflash_head(model: Any) -> Iterator[dict[str, Any]]:
    """It drafts a block at once, from the hidden states of the model's first layer."""
    torch.manual_seed(0)
    width, tokens = model.config.get_text_config().hidden_size, {"mask_token_id": 1, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        head_type(model), **SIZES, **tokens, hidden_size=width, head_dim=8, block_size=DRAFTS, target_layer_ids=[0]
    )
    head = placed_beside(model, transformers.AutoModel.from_config(config))
    yield {"assistant_model": head, "speculation_type": "dflash"}


@contextmanager
def shared_kv_head(model: Any) -> Iterator[dict[str, Any]]:
    """It has no cache, and attends to the keys and values of the model's last layers."""
    torch.manual_seed(0)
    text = copy.deepcopy(model.config.get_text_config())
    text.update({"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "num_kv_shared_layers": 0})
    text.update({"enable_moe_block": False, "use_double_wide_mlp": False})
    config = transformers.AutoConfig.for_model(
        head_type(model), text_config=text, backbone_hidden_size=text.hidden_size
    )
    head = placed_beside(model, transformers.AutoModelForCausalLM.from_config(config))
    head.generation_config.update(num_assistant_tokens=DRAFTS)
    yield {"assistant_model": head}
