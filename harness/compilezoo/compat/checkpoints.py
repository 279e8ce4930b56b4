"""Configs as checkpoints and their own code have them."""

import ast
import inspect
from pathlib import Path
from typing import Any

import transformers
from transformers.activations import ACT2CLS
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.auto import modeling_auto

from compilezoo.compat.configs import config_defaults, config_values
from compilezoo.compat.sources import model_sources, syntax_nodes

# Each task's auto class and table. For a config that several serve, the first one holds most of the model.
_TASKS = {
    "AutoModelForImageTextToText": "IMAGE_TEXT_TO_TEXT",
    "AutoModelForSeq2SeqLM": "SEQ_TO_SEQ_CAUSAL_LM",
    "AutoModelForSpeechSeq2Seq": "SPEECH_SEQ_2_SEQ",
    "AutoModelForCausalLM": "CAUSAL_LM",
}
GENERATING_AUTO_CLASSES = (*_TASKS, "AutoModel")


def is_native(cls: type) -> bool:
    return cls.__module__.startswith("transformers.")


def is_quantized(model: Any) -> bool:
    return bool(getattr(model, "is_quantized", False))


def uncompilable_quantizer(model: Any) -> str | None:
    """The name of the model's quantizer, if generate() declines to compile on its account."""
    quantizer = getattr(model, "hf_quantizer", None)
    return None if quantizer is None or quantizer.is_compileable else type(quantizer).__name__


def declared_keys(config_class: Any) -> dict[str, Any]:
    """Like `config_defaults`, also for the configs outside transformers that declare their keys in __init__."""
    keys = config_defaults(config_class)
    for base in reversed(config_class.__mro__[:-1]):
        if not is_native(base) and "__init__" in vars(base) and not hasattr(base.__init__, "__wrapped__"):
            parameters = inspect.signature(base.__init__).parameters.values()
            keys |= {each.name: each.default for each in parameters if each.default is not each.empty}
    return keys


def declared_values(config: Any) -> dict[str, Any]:
    stored = vars(config)
    values = {key: stored.get(key, default) for key, default in declared_keys(type(config)).items()}
    return values | config_values(config)


def configured_attention(config: Any) -> str | None:
    return getattr(config, "_attn_implementation_internal", None)


def default_class_name(model_type: str) -> str | None:
    tables = (getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in _TASKS.values())
    return next((table[model_type] for table in tables if model_type in table), None)


def remote_class(location: str, folder: Path) -> Any:
    """Runs the code that `location` names."""
    return get_class_from_dynamic_module(location, str(folder))


def known_words(config_class: Any) -> set[str]:
    """The strings that mean something as a value in this config: in transformers' tables, or in the model's source."""
    sources = [*model_sources(config_class), Path(inspect.getfile(transformers.PreTrainedConfig))]
    constants = (node.value for source in sources for node in syntax_nodes(source) if isinstance(node, ast.Constant))
    quoted = {word for word in constants if isinstance(word, str) and word.replace("-", "_").isidentifier()}
    words = quoted | {*ACT2CLS, *ROPE_INIT_FUNCTIONS, *transformers.CONFIG_MAPPING.keys()}
    return words | {f"gated-{name}" for name in ACT2CLS}
