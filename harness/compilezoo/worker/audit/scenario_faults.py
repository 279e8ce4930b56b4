"""For each scenario, a fault of the kind that it is for, planted in what every model shares."""

import functools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value
from transformers import GenerationMixin, RepetitionPenaltyLogitsProcessor, StaticCache
from transformers.cache_utils import Cache
from transformers.generation.continuous_batching.cache import PagedAttentionCache
from transformers.integrations.moe import ExpertsInterface

from compilezoo.compat.caches import cache_parts, find_cache, holds_keys, is_static
from compilezoo.compat.features import attention_of
from compilezoo.engine.planting import Method, PlantedFault

_BEYOND_OTHER_SCENARIOS = 48  # tokens


def _on_write(
    strikes: Callable[[Any, torch.Tensor, int], Any], change: Callable[[torch.Tensor], torch.Tensor]
) -> Method:
    def update(fault: PlantedFault, real: Method, cache: Any, keys: Any, values: Any, *rest: Any, **named: Any) -> Any:
        if strikes(cache, keys, rest[0] if rest else named["layer_idx"]):
            fault.struck, values = True, change(values)
        return real(cache, keys, values, *rest, **named)

    return update


def _on_inputs(change: Callable[[Any, dict[str, Any]], bool]) -> Method:
    def prepare(fault: PlantedFault, real: Method, model: Any, *arguments: Any, **keywords: Any) -> Any:
        fault.struck |= change(model, keywords)
        return real(model, *arguments, **keywords)

    return prepare


def _on_output(change: Callable[[Any, Any], bool]) -> Method:
    def generate(fault: PlantedFault, real: Method, model: Any, *arguments: Any, **keywords: Any) -> Any:
        output = real(model, *arguments, **keywords)
        fault.struck |= isinstance(output, dict) and change(model, output)
        return output

    return generate


def _skipped(fault: PlantedFault, *_: Any, **__: Any) -> None:
    fault.struck = True


def _rounded(states: torch.Tensor) -> torch.Tensor:
    return states.bfloat16().to(states.dtype)


def _reversed(states: torch.Tensor) -> torch.Tensor:
    return states.flip(-2)


def _is_continuation(cache: Any, keys: torch.Tensor, layer: int) -> bool:
    return bool(keys.shape[-2] > 1 and cache.get_seq_length(layer) > 0)


def _is_late(cache: Any, keys: torch.Tensor, layer: int) -> bool:
    return bool(cache.get_seq_length(layer) + keys.shape[-2] > _BEYOND_OTHER_SCENARIOS)


def _unmask(keywords: dict[str, Any]) -> bool:
    if (mask := keywords.get("attention_mask")) is None or mask.ndim != 2 or mask.all():
        return False
    keywords["attention_mask"] = torch.ones_like(mask)
    return True


def _unmask_lone_row(_model: Any, keywords: dict[str, Any]) -> bool:
    return (mask := keywords.get("attention_mask")) is not None and len(mask) == 1 and _unmask(keywords)


def _unmask_eager(model: Any, keywords: dict[str, Any]) -> bool:
    return is_static(find_cache(keywords.values())) and attention_of(model) == "eager" and _unmask(keywords)


def _unmask_biased(model: Any, keywords: dict[str, Any]) -> bool:
    is_biased = getattr(model.config.get_text_config(), "attention_bias", False)
    return is_biased and is_static(find_cache(keywords.values())) and _unmask(keywords)


def _round_third_cache(fault: PlantedFault, real: Method, model: Any, *arguments: Any, **keywords: Any) -> Any:
    """As when a model has room to remember two conversations."""
    if is_static(cache := find_cache(keywords.values())):
        seen = vars(model).setdefault("_caches_seen", {})
        if seen.setdefault(cache, len(seen)) >= 2:
            fault.struck = True
            with patch.object(cache_parts(cache)["cache"], "update", functools.partial(_rounding_update, cache)):
                return real(model, *arguments, **keywords)
    return real(model, *arguments, **keywords)


def _rounding_update(cache: Any, keys: Any, values: Any, *rest: Any, **named: Any) -> Any:
    return Cache.update(cache_parts(cache)["cache"], keys, _rounded(values), *rest, **named)


def _reverse_uneven_media(fault: PlantedFault, real: Method, model: Any, *arguments: Any, **keywords: Any) -> Any:
    images, tokens = keywords.get("pixel_values"), keywords.get("input_ids")
    if images is not None and tokens is not None and len(images) % len(tokens):
        fault.struck, keywords["pixel_values"] = True, images.flip(0)
    return real(model, *arguments, **keywords)


def _draw_a_number(_model: Any, keywords: dict[str, Any]) -> bool:
    return is_static(find_cache(keywords.values())) and bool(torch.rand(1) >= 0)


def _roll_embeddings(fault: PlantedFault, real: Method, model: Any, *arguments: Any, **keywords: Any) -> Any:
    if (embedded := keywords.get("inputs_embeds")) is not None:
        fault.struck, keywords["inputs_embeds"] = True, embedded.roll(1, dims=1)
    return real(model, *arguments, **keywords)


def _roll_beam_embeddings(fault: PlantedFault, real: Method, model: Any, *arguments: Any, **keywords: Any) -> Any:
    generate = functools.partial(_roll_embeddings, fault, real) if keywords.get("num_beams", 1) > 1 else real
    return generate(model, *arguments, **keywords)


def _penalize_padding(fault: PlantedFault, real: Method, processor: Any, *arguments: Any) -> Any:
    if torch.is_tensor(padding := processor.prompt_ignore_length) and padding.any():
        fault.struck, processor.prompt_ignore_length = True, None
    return real(processor, *arguments)


def _reduce_to_itself(fault: PlantedFault, _real: Method, cache: Any, _protocol: int) -> Any:
    fault.struck = True
    return lambda: cache, ()


def _lose_start_token(fault: PlantedFault, real: Method, model: Any, *arguments: Any, **keywords: Any) -> Any:
    config = keywords.get("generation_config")
    if config and model.config.is_encoder_decoder and config.decoder_start_token_id is None:
        fault.struck, config.decoder_start_token_id = True, model.generation_config.pad_token_id
    return real(model, *arguments, **keywords)


def _keep_first_length(fault: PlantedFault, real: Method, cache: Any, *arguments: Any, **keywords: Any) -> None:
    first = vars(keywords["config"]).setdefault("_first_cache_length", keywords["max_cache_len"])
    real(cache, *arguments, **keywords)
    if not keywords["config"].is_encoder_decoder:
        # A sliding layer is no longer than its window, whatever is asked for.
        fault.struck |= any(getattr(layer, "max_cache_len", 0) > first for layer in cache.layers)
        real(cache, *arguments, **keywords | {"max_cache_len": first})


def _damage_returned_cache(_model: Any, output: Any) -> bool:
    cache = find_cache(output.values())
    layers = [layer for layer in cache_parts(cache)["cache"].layers if holds_keys(layer)] if cache else []
    for layer in layers:
        layer.values[:, :, 0] = 0
    return bool(layers)


def _alias_hidden_states(_model: Any, output: Any) -> bool:
    """As when each step's outputs are views of one buffer, which the next step overwrites."""
    name = next((name for name in ("decoder_hidden_states", "hidden_states") if output.get(name)), None)
    if name is None or not is_static(find_cache(output.values())):
        return False
    output[name] = (output[name][0], *[output[name][-1]] * (len(output[name]) - 1))
    return True


def _keep_cache(model: Any, output: Any) -> bool:
    model.kept_cache = find_cache(output.values())
    return model.kept_cache is not None


def _read_back(states: torch.Tensor) -> torch.Tensor:
    return states + 0 * states.argmax().item()


def _round_batched(fault: PlantedFault, real: Method, interface: Any, name: str, default: Method) -> Method:
    forward: Method = real(interface, name, default)
    if name != "batched_mm":
        return forward
    fault.struck = True
    return lambda *arguments, **keywords: _rounded(forward(*arguments, **keywords))


def _is_symbolic(_cache: Any, keys: torch.Tensor, _layer: int) -> bool:
    return not has_static_value(len(keys))


def _round_paged(fault: PlantedFault, real: Method, cache: Any, *arguments: Any, **keywords: Any) -> Any:
    keys, values = real(cache, *arguments, **keywords)
    fault.struck = True
    return keys, _rounded(values)


def _round_weights(fault: PlantedFault, real: Method, module: Any, *arguments: Any, **keywords: Any) -> Any:
    fault.struck = True
    for weight in module.parameters():
        weight.data = _rounded(weight.data)
    return real(module, *arguments, **keywords)


_PREPARE = "prepare_inputs_for_generation"
_LOSE_EXPORTED_WRITE = _on_write(lambda *_: torch.compiler.is_exporting(), torch.zeros_like)

every_cache_rounds = PlantedFault(Cache, "update", _on_write(lambda *_: True, _rounded))
lone_row_unmasked = PlantedFault(GenerationMixin, _PREPARE, _on_inputs(_unmask_lone_row))
reset_skipped = PlantedFault(Cache, "reset", _skipped)
turn_reversed = PlantedFault(Cache, "update", _on_write(_is_continuation, _reversed))
chunk_reversed = PlantedFault(Cache, "update", _on_write(_is_continuation, _reversed))
first_length_kept = PlantedFault(StaticCache, "__init__", _keep_first_length)
compiled_prefill_rounds = PlantedFault(
    Cache,
    "update",
    _on_write(lambda _cache, keys, _layer: torch.compiler.is_compiling() and keys.shape[-2] > 1, _rounded),
    needs_compiler=True,
)
reorder_skipped = PlantedFault(Cache, "reorder_cache", _skipped)
random_number_drawn = PlantedFault(GenerationMixin, _PREPARE, _on_inputs(_draw_a_number))
returned_cache_damaged = PlantedFault(GenerationMixin, "generate", _on_output(_damage_returned_cache))
crop_skipped = PlantedFault(StaticCache, "crop", _skipped)
embeddings_rolled = PlantedFault(GenerationMixin, "generate", _roll_embeddings)
outputs_overwritten = PlantedFault(GenerationMixin, "generate", _on_output(_alias_hidden_states))
eager_attention_unmasked = PlantedFault(GenerationMixin, _PREPARE, _on_inputs(_unmask_eager), may_go_unread=True)
cache_in_float8 = PlantedFault(
    StaticCache, "update", _on_write(lambda *_: True, lambda x: x.to(torch.float8_e5m2).to(x.dtype))
)
cache_kept = PlantedFault(GenerationMixin, "generate", _on_output(_keep_cache))
start_token_lost = PlantedFault(GenerationMixin, "generate", _lose_start_token)
exported_write_lost = PlantedFault(Cache, "update", _LOSE_EXPORTED_WRITE, needs_compiler=True)
onnx_write_lost = PlantedFault(Cache, "update", _LOSE_EXPORTED_WRITE, needs_compiler=True)
exported_generate_write_lost = PlantedFault(Cache, "update", _LOSE_EXPORTED_WRITE, needs_compiler=True)
third_row_rounds = PlantedFault(Cache, "update", _on_write(lambda _cache, keys, _layer: len(keys) > 2, _rounded))
scalar_read_back = PlantedFault(Cache, "update", _on_write(lambda *_: True, _read_back), needs_compiler=True)
batched_experts_round = PlantedFault(ExpertsInterface, "get_interface", _round_batched)
symbolic_write_lost = PlantedFault(Cache, "update", _on_write(_is_symbolic, torch.zeros_like), needs_compiler=True)
inference_mode_rounds = PlantedFault(Cache, "update", _on_write(lambda *_: torch.is_inference_mode_enabled(), _rounded))
late_write_rounds = PlantedFault(StaticCache, "update", _on_write(_is_late, _rounded))
penalty_counts_padding = PlantedFault(RepetitionPenaltyLogitsProcessor, "__call__", _penalize_padding)
beam_embeddings_rolled = PlantedFault(GenerationMixin, "generate", _roll_beam_embeddings)
cache_not_copied = PlantedFault(Cache, "__reduce_ex__", _reduce_to_itself)
third_cache_rounds = PlantedFault(GenerationMixin, "generate", _round_third_cache)
biased_attention_unmasked = PlantedFault(GenerationMixin, _PREPARE, _on_inputs(_unmask_biased), may_go_unread=True)
uneven_media_reversed = PlantedFault(GenerationMixin, "generate", _reverse_uneven_media)
paged_cache_rounds = PlantedFault(PagedAttentionCache, "update", _round_paged)
shards_not_summed = PlantedFault(torch.distributed, "all_reduce", _skipped)
packaged_weights_round = PlantedFault(torch.export, "export", _round_weights, needs_compiler=True)
artifacts_not_loaded = PlantedFault(torch.compiler, "load_cache_artifacts", _skipped, needs_compiler=True)
