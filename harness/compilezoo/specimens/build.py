"""Puts a tiny config, its weights and its prompts together."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from transformers import GenerationMixin

from compilezoo.compat.instances import base_of, copy_of
from compilezoo.errors import HarnessError
from compilezoo.registry.recipe import Recipe
from compilezoo.registry.schema import Calling
from compilezoo.specimens.builders import builders_for
from compilezoo.specimens.config import tiny_config
from compilezoo.specimens.inputs import PROMPT_LENGTHS, lay_out
from compilezoo.specimens.media import Media, Prompt, PromptSpec
from compilezoo.specimens.weights import redraw_weights
from compilezoo.terms import Device, Modality

MAX_PARAMETERS = 20_000_000


@dataclass(frozen=True)
class Subject:
    """A model, and how its generate() is called."""

    model: Any
    calling: Calling

    @property
    def decoder_names(self) -> list[str]:
        return ["" if path == "self" else path for path in self.calling.decoders]

    @property
    def decoders(self) -> list[Any]:
        return [self.model.get_submodule(name) for name in self.decoder_names]


@dataclass(frozen=True)
class Specimen:
    original: Any
    recipe: Recipe
    device: Device
    seed: int
    media_scale: int = 1  # how many times as large, where an input builder has a choice
    is_real: bool = False  # a checkpoint as it is shipped: deep, and in its own dtype, so rounding decides
    saved_options: Mapping[str, Any] = field(default_factory=dict)  # taken out of a user's generation config

    @property
    def calls(self) -> range:
        return range(len(PROMPT_LENGTHS[self.recipe.kind]))

    def subject(self) -> Subject:
        """A copy that nothing has run on: models keep state between calls."""
        return Subject(copy_of(self.original).to(self.device), self.recipe.calling)

    def prompt(self, call: int, draw: int = 0, redrawn: Modality | None = None) -> Prompt:
        """Draws a call's prompt. With `redrawn` it is the same prompt, but for the media of that modality."""
        media = self._media(call, draw)
        if redrawn:
            others = self._media(call, draw, salt=1)
            media = [other if item.modality == redrawn else item for item, other in zip(media, others, strict=True)]
        prompt = lay_out(self._spec(call, draw), media, self.original.generation_config.pad_token_id)
        return self.placed(prompt)

    def placed(self, prompt: Prompt) -> Prompt:
        def place(value: Any) -> Any:
            if self.is_real and torch.is_tensor(value) and value.is_floating_point():
                return value.to(self.device, self.original.dtype)
            return value.to(self.device) if isinstance(value, torch.Tensor | torch.nn.Module) else value

        return {name: place(value) for name, value in prompt.items()}

    def modalities(self, call: int) -> list[Modality]:
        media = self._media(call, draw=0)
        text: list[Modality] = [] if any(item.replaces_text for item in media) else ["text"]
        return list(dict.fromkeys([*text, *(item.modality for item in media if item.modality != "text")]))

    def _media(self, call: int, draw: int, salt: int = 0) -> list[Media]:
        spec = self._spec(call, draw)
        spec = replace(spec, generator=torch.Generator().manual_seed(hash((self.seed, call, draw, salt))))
        return [builder(spec) for builder in builders_for(spec, self.recipe.inputs)]

    def _spec(self, call: int, draw: int) -> PromptSpec:
        model, kind = base_of(self.original), self.recipe.kind
        if "input" in inspect.signature(model.forward).parameters and self.recipe.calling.decoders:
            model = Subject(model, self.recipe.calling).decoders[0]  # a pipeline of models has no forward()
        generator = torch.Generator().manual_seed(hash((self.seed, call, draw)))
        return PromptSpec(model, kind, call, PROMPT_LENGTHS[kind][call], generator, self.media_scale)


def build_specimen(
    model_class: Any,
    recipe: Recipe,
    device: Device = "cpu",
    seed: int = 0,
    *,
    default_weights: bool = False,
    full_size: Any = None,
    config_class: Any = None,
) -> Specimen:
    """Builds a tiny model. `full_size` is a config to shrink in place of the class's default one."""
    config = tiny_config(config_class or model_class.config_class, recipe.kind, recipe.config, full_size)
    torch.manual_seed(seed)
    model = model_class(config).eval()
    _require_tiny(model)
    if not default_weights:
        redraw_weights(model, seed)
    return as_specimen(model, recipe, device, seed)


def with_text_config(specimen: Specimen, settings: Mapping[str, Any]) -> Specimen:
    """Builds the specimen anew, with these settings in the config of its decoder."""
    config, overrides = specimen.original.config, specimen.recipe.config
    decoder = config.get_text_config(decoder=True)
    if name := next((name for name, part in vars(config).items() if part is decoder), None):
        settings = {name: overrides.get(name, {}) | dict(settings)}
    recipe = replace(specimen.recipe, config={**overrides, **settings})
    return build_specimen(type(specimen.original), recipe, specimen.device, specimen.seed)


def as_specimen(model: Any, recipe: Recipe, device: Device, seed: int) -> Specimen:
    """Takes `model` over, and sets it to plain greedy decoding."""
    for module in model.modules():
        if isinstance(module, GenerationMixin) and module.can_generate():
            module.generation_config = _plain_greedy(module.generation_config)
    _set_attributes(model, recipe.calling)
    return Specimen(model, recipe, device, seed)


def _require_tiny(model: Any) -> None:
    """Refuses a large model, or a size that the shrinker missed would pass for a timeout or a memory failure."""
    if (total := sum(weight.numel() for weight in model.parameters())) > MAX_PARAMETERS:
        name, weight = max(model.named_parameters(), key=lambda item: item[1].numel())
        raise HarnessError(f"the tiny model has {total:,} parameters; the largest is {name}, {list(weight.shape)}")


def _plain_greedy(defaults: Any) -> Any:
    """Returns a generation config without beams, forced tokens or an end token, so that every step runs."""
    pad = defaults.pad_token_id if defaults.pad_token_id is not None and defaults.pad_token_id >= 0 else 0
    starts = (defaults.decoder_start_token_id, defaults.bos_token_id, pad)
    start = next(token for token in starts if token is not None)
    return type(defaults)(
        pad_token_id=pad,
        bos_token_id=defaults.bos_token_id,
        decoder_start_token_id=start,
        num_beams=1,
        num_return_sequences=1,
    )


def _set_attributes(model: Any, calling: Calling) -> None:
    for path, value in calling.attributes.items():
        *owners, name = path.split(".")
        owner = model
        for step in owners:
            owner = getattr(owner, step)
        setattr(owner, name, copy.deepcopy(value))
