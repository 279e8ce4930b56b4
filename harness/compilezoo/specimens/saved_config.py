"""A config.json, as a config and the class that it is for."""

import json
import tempfile
from pathlib import Path
from typing import Any

import transformers
from transformers import CONFIG_MAPPING, AutoConfig

from compilezoo.compat.checkpoints import GENERATING_AUTO_CLASSES, default_class_name, known_words, remote_class
from compilezoo.compat.configs import exported_modules
from compilezoo.errors import UsageError, error_line, near_match
from compilezoo.protocol.config_file import CONFIG_NAME, read_config, remote_classes
from compilezoo.specimens.discovery import load_class
from compilezoo.spelling import spelled

_DTYPE_KEYS = ("dtype", "torch_dtype")
_PLAIN_KERNELS = ("eager", "sdpa", "grouped_mm", "batched_mm")  # the others need a GPU, or are code from the Hub


def load_saved_config(path: Path, *, trust_remote_code: bool) -> tuple[Any, Any, list[str]]:
    """The model class, the config, and notes on any choice that had to be made."""
    data = read_config(path)
    notes: list[str] = []
    remote = remote_classes(data)
    named = next(iter(data.get("architectures") or []), "")
    model_type = spelled(data["model_type"], CONFIG_MAPPING.keys())
    native_name = spelled(named, exported_modules())
    if remote and not trust_remote_code:
        if not model_type or (named and not native_name):
            raise UsageError(f"{path}: auto_map: the model has code of its own, which needs --trust-remote-code to run")
        remote = {}
        notes.append("this is transformers' class. The model's own code runs only with --trust-remote-code")

    if "AutoConfig" in remote:
        config_class = _remote_class(path, remote["AutoConfig"])
        config = _construct(path, config_class.from_json_file, _tidied(data, config_class, notes))
    elif model_type:
        tidy = _tidied(data, CONFIG_MAPPING[model_type], notes)
        config = _construct(path, lambda file: AutoConfig.from_pretrained(file, trust_remote_code=False), tidy)
    else:
        problem = f"transformers {transformers.__version__} has no {data['model_type']!r}"
        raise UsageError(f"{path}: model_type: {problem}.{near_match(data['model_type'], CONFIG_MAPPING.keys())}")

    if locations := [remote[auto] for auto in GENERATING_AUTO_CLASSES if auto in remote]:
        chosen = next((each for each in locations if each.casefold().endswith(f".{named.casefold()}")), locations[0])
        return _remote_class(path, chosen), config, notes
    model_class = load_class(native_name) if native_name else None
    if not isinstance(config, getattr(model_class, "config_class", None) or ()):
        if (default := default_class_name(config.model_type)) is None:
            raise UsageError(f"{path}: architectures: names no class that generates from a {config.model_type} config")
        model_class = load_class(default)
        if named:
            notes.append(f"transformers has no {named} for this config, so this is {default}")
    return model_class, config, notes


def _remote_class(path: Path, location: str) -> Any:
    try:
        return remote_class(location, path.parent)
    except Exception as error:
        raise UsageError(f"{path}: auto_map: cannot load {location}: {error_line(error)}") from error


def _construct(path: Path, load: Any, data: dict[str, Any]) -> Any:
    """Makes a config by way of a file, since transformers' loaders also bring old configs up to date."""
    with tempfile.TemporaryDirectory() as folder:
        (tidy := Path(folder) / CONFIG_NAME).write_text(json.dumps(data))
        try:
            config = load(str(tidy))
        except Exception as error:
            raise UsageError(f"{path}: {error_line(error)}") from error
    config.name_or_path = str(path.parent)  # a model's own code may look for files there
    return config


def _tidied(data: dict[str, Any], config_class: Any, notes: list[str]) -> dict[str, Any]:
    """Puts values in the letter case that the model reads, and drops what the check chooses by itself."""
    words = sorted(known_words(config_class), key=lambda word: (not word.islower(), word))

    def respelled(value: Any) -> Any:
        if isinstance(value, dict):
            model_type = spelled(str(value.get("model_type")), CONFIG_MAPPING.keys())
            if model_type and value is not data:
                return _tidied(value, CONFIG_MAPPING[model_type], notes)
            return {key: respelled(item) for key, item in value.items() if is_kept(key, item)}
        if isinstance(value, list):
            return [respelled(item) for item in value]
        return (spelled(value, words) or value) if isinstance(value, str) else value

    def is_kept(key: str, value: Any) -> bool:
        if key.endswith(("attn_implementation", "experts_implementation")) and value:
            if not (is_plain := str(value).lower() in _PLAIN_KERNELS):
                notes.append(f"{key} {value} is left out: the check uses the model's default")
            return is_plain
        return key not in _DTYPE_KEYS

    tidy: dict[str, Any] = respelled(data)
    return tidy
