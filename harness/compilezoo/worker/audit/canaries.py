"""One healthy model, and three with a fault that only CUDA shows as such. A GPU run begins with them."""

from typing import Any

import torch
from transformers import LlamaForCausalLM

from compilezoo.compat.caches import find_cache, is_static

_SHORT_CACHE = 20  # only `short_prompts` has a shorter one


@torch.library.custom_op("compilezoo::read_back", mutates_args=())
def _read_back(logits: torch.Tensor) -> torch.Tensor:
    """Dynamo cannot see into an operator, so only the capture of a CUDA graph meets the wait."""
    return logits * float(logits.isfinite().all())


_read_back.register_fake(torch.empty_like)


class HealthyCanary(LlamaForCausalLM):  # type: ignore[misc]
    pass


class SyncsWithTheHost(HealthyCanary):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.lm_head.register_forward_hook(lambda _module, _inputs, logits: _read_back(logits))


class MovesACacheBuffer(HealthyCanary):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model.register_forward_hook(_move_keys)


class IndexesOutOfRange(HealthyCanary):
    def prepare_inputs_for_generation(self, input_ids: torch.Tensor, **kwargs: Any) -> Any:
        inputs = super().prepare_inputs_for_generation(input_ids, **kwargs)
        cache = find_cache(inputs.values())
        if is_static(cache) and cache.layers[0].max_cache_len < _SHORT_CACHE and inputs["input_ids"].shape[1] == 1:
            inputs["input_ids"] = inputs["input_ids"] + self.config.vocab_size
        return inputs


def _move_keys(_module: Any, _inputs: Any, outputs: Any) -> None:
    if torch.compiler.is_compiling():
        layer = find_cache(outputs.values()).layers[0]
        layer.keys = layer.keys.clone()
