"""A model at its full size, with its own weights."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from transformers import PreTrainedConfig

from compilezoo.errors import UsageError, cause_of
from compilezoo.specimens.sizes import VOCABULARY, WINDOW, is_count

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
            raise UsageError(f"{file}: damaged, or cut short: {cause_of(error)}") from error


def load_weights(model_class: Any, config: Any, folder: Path) -> tuple[Any, list[str]]:
    require_weights(folder)
    model, found = model_class.from_pretrained(folder, config=config, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(found["missing_keys"]):
        return model, [f"the checkpoint lacks {len(missing)} weights, such as {missing[0]}; they are random here"]
    return model, []


def fit_for_checking(model: Any) -> list[str]:
    """Changes what a check of a few tokens could not otherwise reach, and says what it changed."""
    model.eval().to(torch.float32)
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
