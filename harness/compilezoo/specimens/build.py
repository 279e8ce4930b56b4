"""Puts a tiny config, its weights and its prompts together."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig

from compilezoo.errors import HarnessError
from compilezoo.specimens.config import tiny_config
from compilezoo.specimens.inputs import BUILDERS, Prompt, text_prompt
from compilezoo.specimens.weights import redraw_weights
from compilezoo.terms import Device, InputBuilder, ModelKind

MAX_PARAMETERS = 20_000_000


@dataclass(frozen=True)
class Specimen:
    original: Any
    kind: ModelKind
    device: Device
    seed: int
    builder: InputBuilder

    def model(self) -> Any:
        """A copy that nothing has run on: models keep state between calls."""
        return copy.deepcopy(self.original).to(self.device)

    def prompt(self, call: int, length: int, draw: int = 0) -> Prompt:
        generator = torch.Generator().manual_seed(hash((self.seed, call, draw)))
        prompt = text_prompt(self.kind, call, length, self.original.generation_config.pad_token_id, generator)
        prompt = BUILDERS[self.builder](prompt, self.original.config, generator)
        return {name: value.to(self.device) if torch.is_tensor(value) else value for name, value in prompt.items()}


def build_specimen(
    model_class: Any,
    kind: ModelKind,
    overrides: Mapping[str, Any],
    device: Device = "cpu",
    seed: int = 0,
    builder: InputBuilder = "text",
) -> Specimen:
    config = tiny_config(model_class.config_class, kind, overrides)
    torch.manual_seed(seed)
    model = model_class(config).eval()
    _require_tiny(model)
    redraw_weights(model, seed)
    model.generation_config = _plain_greedy(model.generation_config)
    return Specimen(model, kind, device, seed, builder)


def _require_tiny(model: Any) -> None:
    """Or a size that the shrinker missed would pass for the model's own timeout or memory failure."""
    if (total := sum(weight.numel() for weight in model.parameters())) > MAX_PARAMETERS:
        name, weight = max(model.named_parameters(), key=lambda item: item[1].numel())
        raise HarnessError(f"the tiny model has {total:,} parameters; the largest is {name}, {list(weight.shape)}")


def _plain_greedy(defaults: Any) -> Any:
    """Without the architecture's beams, forced tokens and end-of-sequence token, so that every step runs."""
    pad = defaults.pad_token_id if defaults.pad_token_id is not None and defaults.pad_token_id >= 0 else 0
    starts = (defaults.decoder_start_token_id, defaults.bos_token_id, pad)
    start = next(token for token in starts if token is not None)
    return GenerationConfig(
        pad_token_id=pad,
        bos_token_id=defaults.bos_token_id,
        decoder_start_token_id=start,
        num_beams=1,
        num_return_sequences=1,
    )
