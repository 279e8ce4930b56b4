"""What an input builder works from, and what it hands back."""

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from compilezoo.compat.configs import config_value, sub_config_names
from compilezoo.compat.generating import media_features
from compilezoo.errors import HarnessError
from compilezoo.specimens.sizes import SPECIAL_TOKENS
from compilezoo.terms import Modality, ModelKind

Prompt = dict[str, Any]

BATCH = 2
_REQUIRED = object()


@dataclass(frozen=True)
class Media:
    modality: Modality
    inputs: Prompt = field(default_factory=dict)
    span: list[int] = field(default_factory=list)  # the tokens that stand for it in each row
    replaces_text: bool = False
    # Adds what depends on the finished rows, given a mask of the span.
    arrange: Callable[[Prompt, torch.Tensor], Prompt] = lambda _prompt, _span: {}


@dataclass(frozen=True)
class PromptSpec:
    """What one call's inputs are made for, and the random numbers that they are drawn from."""

    model: Any
    kind: ModelKind
    call: int
    length: int
    generator: torch.Generator
    scale: int = 1  # of the media's size

    def noise(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator)

    def integers(self, below: int, *shape: int) -> torch.Tensor:
        return torch.randint(below, shape, generator=self.generator)

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.model.forward).parameters

    def taken(self, **inputs: Any) -> Prompt:
        return {name: value for name, value in inputs.items() if self.takes(name)}

    def setting(self, *keys: str, part: str = "", default: Any = _REQUIRED) -> Any:
        """The first of `keys` that is set, in the sub-configs whose name matches `part` before the others."""
        configs = sorted(_walk(self.model.config, ""), key=lambda item: not re.search(part, item[0]))
        found = (value for _, config in configs for key in keys if (value := config_value(config, key)) is not None)
        if (value := next(found, default)) is _REQUIRED:
            raise HarnessError(f"the inputs need one of the config keys {', '.join(keys)}; name a builder in `inputs`")
        return value

    def padding_mask(self, length: int) -> torch.Tensor:
        """Right-pads one row by a quarter, and another in the next call."""
        mask = torch.ones(BATCH, length, dtype=torch.long)
        mask[self.call % BATCH, -(length // 4) :] = 0
        return mask

    def encoder(self, modality: Modality) -> Any:
        owners = (self.model.base_model, self.model)
        return next(filter(None, (getattr(owner, f"get_{modality}_features", None) for owner in owners)), None)

    def placeholder(self, modality: Modality) -> int:
        keys = (f"{modality}_token_id", f"{modality}_token_index", f"{modality}_patch_id")
        token: int = self.setting("vocabulary_map", default={}).get(f"<{modality}>") or self.setting(*keys)
        return token

    def count_features(self, modality: Modality, inputs: Prompt) -> int:
        """How many placeholders a row needs. Only the model's own encoder knows."""
        if (encoder := self.encoder(modality)) is None:
            raise HarnessError(f"the model has no get_{modality}_features; name a builder in `inputs`")
        accepted = inspect.signature(encoder).parameters
        given = {name: value for name, value in inputs.items() if name in accepted}
        # Older encoders call a video `pixel_values`, or want a key of the config passed in.
        for name, parameter in accepted.items():
            if name not in given and parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD:
                given[name] = inputs[f"{name}_videos"] if f"{name}_videos" in inputs else self.setting(name)
        with torch.no_grad():
            output = encoder(**given)
        features = media_features(output)
        return sum(part.numel() // part.shape[-1] for part in features) // BATCH

    def placeholders(self, modality: Modality, inputs: Prompt, count: int | None = None) -> list[int]:
        span = [self.placeholder(modality)] * (count or self.count_features(modality, inputs))
        # Without token types a model finds its media by the tokens around them; some tell videos from images so.
        if self.takes("mm_token_type_ids"):
            stems = ["video"] if modality == "video" else []
        else:
            stems = ["audio"] if modality == "audio" else [modality, "vision"]
        for stem in stems:
            if (opening := self.setting(f"{stem}_start_token_id", default=None)) is not None:
                return [opening, *span, self.setting(f"{stem}_end_token_id", default=SPECIAL_TOKENS - 1)]
        return span


def _walk(config: Any, path: str) -> Iterator[tuple[str, Any]]:
    yield path, config
    for name in sub_config_names(type(config)):
        if (child := getattr(config, name, None)) is not None:
            yield from _walk(child, f"{path}.{name}")
