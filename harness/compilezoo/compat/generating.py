"""Ways into generate()'s decoding loop."""

import functools
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
import torch._dynamo
from transformers import GenerationMixin, StaticCache
from transformers.cache_utils import Cache
from transformers.utils import ModelOutput

from compilezoo.compat.caches import find_cache, is_static


def media_features(output: Any) -> list[torch.Tensor]:
    """What get_image_features() and its like computed, as tensors with one row per placeholder."""
    if isinstance(output, ModelOutput):
        pooled = getattr(output, "pooler_output", None)  # in older releases a field that was set late is no key
        if pooled is None and "deepstack_features" in output:
            return list(output["deepstack_features"][0][1])  # added to several layers; the first one's will do
        output = output["last_hidden_state"] if pooled is None else pooled
    return [output] if isinstance(output, torch.Tensor) else list(output)


@dataclass(frozen=True)
class Step:
    """One forward call of a decoding loop."""

    decoder: Any
    outputs: Any
    values: list[Any]  # its outputs and its arguments, the caches among them

    @property
    def cache(self) -> Any:
        return find_cache(self.values)

    @property
    def last_logits(self) -> torch.Tensor:
        # A model of continuous frames has one logit, for stopping; the frame comes from its hidden state.
        states: torch.Tensor = (
            self.outputs.logits if self.outputs.logits.shape[-1] > 1 else self.outputs.last_hidden_state
        )
        return states[:, -1]


def generating_modules(model: Any) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, GenerationMixin)]


@contextmanager
def tap_decoding(decoder: Any, start: Callable[[Any], Any], step: Callable[[Step], None]) -> Iterator[None]:
    """`start` gets the decoder, and may return a last logits processor for its loop.

    Every loop, a model's own included, calls the two methods tapped here, and outside the compiled step.
    """
    get_processors, update = decoder._get_logits_processor, decoder._update_model_kwargs_for_generation

    @functools.wraps(get_processors)
    def with_ours(*arguments: Any, **keywords: Any) -> Any:
        processors = get_processors(*arguments, **keywords)
        return type(processors)([*processors, *filter(None, [start(decoder)])])

    @functools.wraps(update)
    def after_step(outputs: Any, model_kwargs: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        step(Step(decoder, outputs, [*outputs.values(), *model_kwargs.values()]))
        return update(outputs, model_kwargs, *arguments, **keywords)

    with patch.multiple(decoder, _get_logits_processor=with_ours, _update_model_kwargs_for_generation=after_step):
        yield


def output_before(error: BaseException) -> dict[str, Any] | None:
    """What the outermost decoding loop had collected for `output_logits` when it raised."""
    scopes = (frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__))
    loop = next((scope for scope in scopes if "raw_logits" in scope), {})
    if not loop.get("raw_logits") or "input_ids" not in loop:
        return None
    if len({step.shape for step in loop["raw_logits"]}) > 1:  # a transducer without its cache scores more at each step
        return None
    return {"sequences": loop["input_ids"], "logits": loop["raw_logits"]}


class StaticPathListener:
    """Can change what generate() does with a static cache. These methods change nothing."""

    length_error = 0  # added to the length that the cache reports to the model

    def before_step(self, cache: Any, keywords: dict[str, Any]) -> None:
        """`keywords` are about to be turned into the step's inputs."""

    def edit_inputs(self, inputs: dict[str, Any]) -> None:
        pass

    def write(self, layer: Any, states: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        return states

    def read(self, layer: Any, states: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        return states

    def remember(self, state: torch.Tensor) -> torch.Tensor:
        """`state` is a recurrent or convolution state on its way into the cache."""
        return state

    def after_step(self, cache: Any) -> None:
        pass


@contextmanager
def listening(listener: StaticPathListener) -> Iterator[None]:
    prepare, finish = GenerationMixin.prepare_inputs_for_generation, GenerationMixin._update_model_kwargs_for_generation
    update, length = Cache.update, Cache.get_seq_length

    @functools.wraps(prepare)
    def prepare_step(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_static(cache := find_cache([*arguments, *keywords.values()])):
            return prepare(model, *arguments, **keywords)
        listener.before_step(cache, keywords)
        listener.edit_inputs(inputs := prepare(model, *arguments, **keywords))
        return inputs

    def finish_step(model: Any, outputs: Any, model_kwargs: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        if is_static(cache := find_cache(model_kwargs.values())):
            listener.after_step(cache)
        return finish(model, outputs, model_kwargs, *arguments, **keywords)

    def update_keys(cache: Any, key_states: Any, value_states: Any, layer_idx: int, *rest: Any, **keywords: Any) -> Any:
        layer = cache.layers[layer_idx]
        states = listener.write(layer, (key_states, value_states))
        return listener.read(layer, update(cache, *states, layer_idx, *rest, **keywords))

    def remembering(method: Callable[..., Any]) -> Callable[..., Any]:
        def update_state(cache: Any, state: Any, *rest: Any, **keywords: Any) -> Any:
            return method(cache, listener.remember(state) if torch.is_tensor(state) else state, *rest, **keywords)

        return update_state

    on_cache: dict[str, Any] = {
        "update": update_keys,
        "get_seq_length": lambda cache, layer_idx=0: length(cache, layer_idx) + listener.length_error,
        "get_query_offset": length,  # masks stay right
        "update_conv_state": remembering(Cache.update_conv_state),
        "update_recurrent_state": remembering(Cache.update_recurrent_state),
    }
    on_model: dict[str, Any] = {
        "prepare_inputs_for_generation": prepare_step,
        "_update_model_kwargs_for_generation": finish_step,
    }
    with (
        patch.multiple(StaticCache, create=True, **on_cache),
        patch.multiple(GenerationMixin, create=False, **on_model),
    ):
        yield


@contextmanager
def tap_drafts(edit: Callable[[torch.Tensor, torch.Tensor, Any], Any], hidden: Collection[Any]) -> Iterator[None]:
    """`edit` gets the tokens so far, those with the draft, and the draft's logits, and returns the last two anew.

    The drafter shares the call's logits processors, but for the `hidden` ones.
    """
    original = GenerationMixin._get_candidate_generator

    def tapped(model: Any, logits_processor: Any, **arguments: Any) -> Any:
        shared = type(logits_processor)(each for each in logits_processor if each not in hidden)
        drafter = original(model, logits_processor=shared, **arguments)
        draft = drafter.get_candidates
        drafter.get_candidates = lambda input_ids, **further: edit(input_ids, *draft(input_ids, **further))
        return drafter

    with patch.object(GenerationMixin, "_get_candidate_generator", tapped):
        yield
