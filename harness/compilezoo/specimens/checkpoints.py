"""A model at its full size, with its own weights."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers import PreTrainedConfig

from compilezoo.compat.checkpoints import is_quantized, uncompilable_quantizer
from compilezoo.compat.features import MissingPackage, cast_like_a_checkpoint, need_package
from compilezoo.compat.instances import base_of
from compilezoo.errors import UsageError, error_line
from compilezoo.specimens.sizes import VOCABULARY, WINDOW, is_count

UNQUANTIZED = "quantization was not checked"
_WINDOW_KEYS = ("sliding_window", "attention_chunk_size")


def require_weights(folder: Path) -> None:
    files = sorted(folder.glob("model*.safetensors"))
    if not files and not any(folder.glob("pytorch_model*.bin")):
        raise UsageError(f"{folder}: holds no weights: there is no model.safetensors or pytorch_model.bin")
    for file in files:
        try:
            with safe_open(file, framework="pt"):
                pass
        except (SafetensorError, OSError) as error:
            raise UsageError(f"{file}: damaged, or cut short: {error_line(error)}") from error


def require_adapter(folder: Path) -> None:
    if not any(folder.glob("adapter_model.*")):
        raise UsageError(f"{folder}: holds no weights: there is no adapter_model.safetensors")
    try:
        need_package("peft").PeftConfig.from_pretrained(str(folder))
    except MissingPackage as error:
        raise UsageError(f"{folder}: is an adapter, and {error}: install compilezoo[peft]") from error
    except Exception as error:
        raise UsageError(f"{folder}: PEFT does not take its config: {error_line(error)}") from error


def load_weights(model_class: Any, config: Any, folder: Path, dtype: torch.dtype) -> tuple[Any, list[str]]:
    require_weights(folder)
    was_quantized = bool(getattr(config, "quantization_config", None))
    notes = []
    try:
        model, found = model_class.from_pretrained(folder, config=config, dtype=dtype, output_loading_info=True)
    except Exception as error:
        if was_quantized:
            raise MissingPackage(f"{UNQUANTIZED}, since its library does not run here: {error_line(error)}") from error
        raise
    if was_quantized and not is_quantized(model):
        notes.append(f"{UNQUANTIZED}: on this machine transformers loads the weights as plain floats")
    if quantizer := uncompilable_quantizer(model):
        notes.append(f"{quantizer}.is_compileable is false, so generate() compiles no model that it loaded")
    if missing := sorted(found["missing_keys"]):
        notes.append(f"the checkpoint lacks {len(missing)} weights, such as {missing[0]}; they are random here")
    return model, notes


def load_adapter(model: Any, folder: Path) -> Any:
    try:
        return need_package("peft").PeftModel.from_pretrained(model, folder).eval()
    except (RuntimeError, ValueError, SafetensorError) as error:
        raise UsageError(f"{folder}: the adapter does not fit its base: {error_line(error)}") from error


def in_dtype(model: Any, dtype: torch.dtype) -> Any:
    if base_of(model).dtype == dtype or is_quantized(model):
        return model
    if dtype == torch.float32 or base_of(model) is not model:
        return model.to(dtype)
    return cast_like_a_checkpoint(model, dtype)


def fit_for_checking(model: Any) -> list[str]:
    """Changes what a check of a few tokens could not otherwise reach, and says what it changed."""
    notes = []
    configs = [value for module in model.modules() for value in vars(module).values() if _is_config(value)]
    narrowed = set()
    for owner in (*configs, *model.modules()):  # layers copy the size from their config
        for key in _WINDOW_KEYS:
            if isinstance(size := vars(owner).get(key), int) and size > WINDOW:
                narrowed.add(f"{key} is narrowed from {size} to {WINDOW}, so that it rolls during the check")
                setattr(owner, key, WINDOW)
    vocabulary = getattr(model.config.get_text_config(decoder=True), "vocab_size", 0)
    if is_count(vocabulary) and vocabulary < VOCABULARY:
        model.resize_token_embeddings(VOCABULARY, mean_resizing=False)
        notes.append(f"the vocabulary is padded from {vocabulary} to the {VOCABULARY} tokens that the prompts use")
    return [*sorted(narrowed), *notes]


def _is_config(value: object) -> bool:
    return isinstance(value, PreTrainedConfig)
