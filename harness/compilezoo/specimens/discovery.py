"""Finds the architectures of the installed transformers."""

import importlib
from typing import Any

from transformers.models.auto import modeling_auto

from compilezoo import compat
from compilezoo.terms import ModelKind


def text_architectures() -> dict[str, list[str]]:
    """The classes of the causal-LM and seq2seq-LM auto mappings, with the model types that name them."""
    mappings = (
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    )
    found: dict[str, list[str]] = {}
    for mapping in mappings:
        for model_type, architecture in mapping.items():
            found.setdefault(architecture, []).append(model_type)
    return found


def load_class(architecture: str, module: str = "transformers") -> Any:
    """The class, or None where the module has none of that name."""
    source = importlib.import_module(module)
    # A lazy module also raises AttributeError for a broken import, which must not read as an absent class.
    # Its dir() is quadratic in the number of names.
    is_present = architecture in getattr(source, "__all__", ()) or hasattr(source, architecture)
    return getattr(source, architecture) if is_present else None


def kind_of(model_class: Any) -> ModelKind:
    """The seq2seq mapping also holds decoder-only audio models, and causal heads share encoder-decoder configs."""
    is_causal = model_class.__name__ in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values()
    has_encoder = compat.config_defaults(model_class.config_class).get("is_encoder_decoder")
    return "encoder-decoder" if has_encoder and not is_causal else "decoder-only"
