"""Reads a model's config.json, however an editor saved it."""

from pathlib import Path
from typing import Any

from compilezoo.errors import UsageError
from compilezoo.reading import read_json
from compilezoo.spelling import stripped

CONFIG_NAME = "config.json"
ADAPTER_CONFIG_NAME = "adapter_config.json"
# What a tokenizer or a processor is loaded from.
TOKENIZER_FILES = ["*token*.json", "*processor_config.json", "vocab.*", "merges.txt", "*.model", "*.spm"]
TEMPLATE_FILES = ["chat_template.*", "normalizer.json"]


def read_config(path: Path) -> dict[str, Any]:
    data = stripped(read_json(path))
    if not isinstance(data, dict) or not data.get("model_type") or not isinstance(data["model_type"], str):
        raise UsageError(f"{path}: model_type: is missing, so this is not the config of a transformers model")
    if not _is_names(data.get("architectures") or []):
        raise UsageError(f"{path}: architectures: must be a list of class names")
    if not isinstance(data.get("auto_map") or {}, dict):
        raise UsageError(f"{path}: auto_map: must be an object")
    return data


def read_base_name(path: Path) -> str:
    """Returns the base model that an adapter's config names, or nothing where it names none."""
    data = stripped(read_json(path))
    if not isinstance(data, dict) or not data.get("peft_type"):
        raise UsageError(f"{path}: peft_type: is missing, so this is not the config of a PEFT adapter")
    return str(data.get("base_model_name_or_path") or "")


def remote_classes(config: dict[str, Any]) -> dict[str, str]:
    """Maps each auto class to the model's own class for it: `module.Class`, or `repo--module.Class`."""
    return {auto: where for auto, where in (config.get("auto_map") or {}).items() if isinstance(where, str)}


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)
