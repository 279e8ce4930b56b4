"""Steps that give generate() a tiny draft model for one call."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers

from compilezoo.engine.steps import Session
from compilezoo.scenarios.tokenizer import tiny_tokenizer

DRAFTS = 3
SIZES = {"num_hidden_layers": 1, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2}


def head_type(model: Any) -> str:
    """A draft head is made for one family, and its model type is named after that."""
    return f"{model.config.get_text_config().model_type.removesuffix('_text')}_assistant"


def placed_beside(model: Any, drafter: Any) -> Any:
    return drafter.to(model.device, model.dtype).eval()


@contextmanager
def erring_assistant(session: Session, banned: Sequence[int]) -> Iterator[None]:
    """It is the same model, but never drafts the banned tokens."""

    def ban(_module: Any, _inputs: Any, output: Any) -> None:
        output.logits[..., banned] = -1e4

    assistant = session.build()
    assistant.generation_config.update(num_assistant_tokens=DRAFTS, assistant_confidence_threshold=0.0)
    assistant.register_forward_hook(ban)
    with patch.dict(session.arguments, assistant_model=assistant):
        yield


@contextmanager
def assistant_with_other_tokenizer(session: Session, make_tokenizer: Callable[[Any], Any]) -> Iterator[None]:
    """It lacks the last word, so drafts reach the model as text."""
    model = session.model
    torch.manual_seed(0)
    words = model.config.get_text_config(decoder=True).vocab_size - 1
    config = transformers.LlamaConfig(**SIZES, hidden_size=16, vocab_size=words, pad_token_id=0, eos_token_id=None)
    assistant = placed_beside(model, transformers.LlamaForCausalLM(config))
    assistant.generation_config.update(num_assistant_tokens=DRAFTS, assistant_confidence_threshold=0.0)
    tokenizers = {"tokenizer": tiny_tokenizer(model), "assistant_tokenizer": make_tokenizer(assistant)}
    with patch.dict(session.arguments, tokenizers, assistant_model=assistant):
        yield


@contextmanager
def mtp_layers(session: Session) -> Iterator[None]:
    """generate() would load them from the model's checkpoint, and there is none."""
    model = session.model
    torch.manual_seed(0)
    mtp = transformers.modeling_layers.MtpModel
    layers = placed_beside(model, mtp(copy.deepcopy(model), model.config.get_text_config().num_mtp_layers))
    for weight in layers.parameters():  # those of experts are left empty, for the checkpoint to fill
        torch.nn.init.normal_(weight, std=0.1)
    with patch.object(mtp, "from_pretrained", return_value=layers), patch.dict(session.arguments, use_mtp=True):
        yield


@contextmanager
def dflash_head(session: Session) -> Iterator[None]:
    """It drafts a block at once, from the hidden states of the model's first layer."""
    model = session.model
    torch.manual_seed(0)
    width, tokens = model.config.get_text_config().hidden_size, {"mask_token_id": 1, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        head_type(model), **SIZES, **tokens, hidden_size=width, head_dim=8, block_size=DRAFTS, target_layer_ids=[0]
    )
    head = placed_beside(model, transformers.AutoModel.from_config(config))
    with patch.dict(session.arguments, assistant_model=head, speculation_type="dflash"):
        yield


@contextmanager
def shared_kv_head(session: Session) -> Iterator[None]:
    """It has no cache, and attends to the keys and values of the model's last layers."""
    model = session.model
    torch.manual_seed(0)
    text = copy.deepcopy(model.config.get_text_config())
    text.update({"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "num_kv_shared_layers": 0})
    text.update({"enable_moe_block": False, "use_double_wide_mlp": False})
    config = transformers.AutoConfig.for_model(
        head_type(model), text_config=text, backbone_hidden_size=text.hidden_size
    )
    head = placed_beside(model, transformers.AutoModelForCausalLM.from_config(config))
    head.generation_config.update(num_assistant_tokens=DRAFTS)
    with patch.dict(session.arguments, assistant_model=head):
        yield
