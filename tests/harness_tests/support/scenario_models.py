"""Llamas that only a scenario can tell from a healthy one."""

import torch
from transformers import DynamicCache, GenerationMixin, LlamaForCausalLM
from transformers.generation.utils import GenerateDecoderOnlyOutput

from compilezoo.compat.caches import cache_tensors, find_cache, is_static
from compilezoo.compat.features import CACHE_ARGUMENT


class TraceableGenerate(LlamaForCausalLM):
    """Under export its generate() is a loop without a branch on data, which transformers' own is not."""

    def generate(self, input_ids, attention_mask, **options):
        if not torch.compiler.is_exporting():
            return super().generate(input_ids=input_ids, attention_mask=attention_mask, **options)
        config, cache, steps = options["generation_config"], DynamicCache(config=self.config), []
        tokens = sequences = input_ids
        for _ in range(config.max_new_tokens):
            positions = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            inputs = {"attention_mask": attention_mask, "position_ids": positions, CACHE_ARGUMENT: cache}
            steps.append(self(tokens, **inputs).logits[:, -1])
            first_allowed = len(config.suppress_tokens)
            tokens = steps[-1][:, first_allowed:].argmax(dim=1, keepdim=True) + first_allowed
            attention_mask = torch.cat([attention_mask, torch.ones_like(tokens)], dim=1)
            sequences = torch.cat([sequences, tokens], dim=1)
        return GenerateDecoderOnlyOutput(sequences=sequences, logits=tuple(steps))


class Hoarder(LlamaForCausalLM):
    """Keeps what `hoard` returns until the call ends."""

    def generate(self, **options):
        self.kept = []
        try:
            return super().generate(**options)
        finally:
            self.kept = []

    def _update_model_kwargs_for_generation(self, outputs, model_kwargs, *arguments, **keywords):
        self.kept = self.hoard(outputs, find_cache(outputs.values()))
        return GenerationMixin._update_model_kwargs_for_generation(self, outputs, model_kwargs, *arguments, **keywords)


class HoldsCacheTwice(Hoarder):
    def hoard(self, outputs, cache):
        return [state.clone() for state in cache_tensors(cache)]


class HoldsStaticCacheTwice(HoldsCacheTwice):
    def hoard(self, outputs, cache):
        return super().hoard(outputs, cache) if is_static(cache) else []


class KeepsPrefillLogits(Hoarder):
    def hoard(self, outputs, cache):
        return self.kept or [outputs.logits]


class KeepsEveryStep(Hoarder):
    def hoard(self, outputs, cache):
        return [*self.kept, outputs.logits.clone()]


class LeavesBytesBehind(Hoarder):
    def hoard(self, outputs, cache):
        self.left = torch.zeros(10_000)


class CachesInFloat32(LlamaForCausalLM):
    def _update_model_kwargs_for_generation(self, outputs, model_kwargs, *arguments, **keywords):
        if cache := find_cache(outputs.values()):
            cache.layers.append(spare := DynamicCache(config=self.config).layers[0])
            spare.update(*torch.zeros(2, 2, 2, 1, 16))
        return super()._update_model_kwargs_for_generation(outputs, model_kwargs, *arguments, **keywords)


class WrongFromFiveTokens(LlamaForCausalLM):
    """Only in a batch of three, and only with a prompt of five tokens or more."""

    def prepare_inputs_for_generation(self, input_ids, **kwargs):  # generate() looks for this name
        inputs = super().prepare_inputs_for_generation(input_ids, **kwargs)
        if kwargs.get("use_cache") and len(input_ids) == 3 and inputs["input_ids"].shape[1] >= 5:
            inputs["input_ids"] = inputs["input_ids"].flip(0)
        return inputs


class NoEagerAttentionWhenCompiled(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.layers[0].self_attn.register_forward_hook(self.silence)

    @staticmethod
    def silence(attention, _inputs, output):
        is_struck = torch.compiler.is_compiling() and attention.config._attn_implementation == "eager"
        return (output[0] * 0, *output[1:]) if is_struck else output


class ForgetsCrop(LlamaForCausalLM):
    """Wrong on a cache that holds less than when it last saw it."""

    def generate(self, **options):
        cache = options.get("cache")
        if cache is not None and 0 < cache.get_seq_length() < getattr(cache, "length_when_seen", 0):
            options["attention_mask"] = torch.ones_like(options["attention_mask"])
        output = super().generate(**options)
        if cache is not None:
            cache.length_when_seen = int(cache.get_seq_length())
        return output


class KeepsPaddingOnItself(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.lm_head.register_forward_hook(self.shift)

    def generate(self, **options):
        self.padding = int((options["attention_mask"] == 0).sum())
        return super().generate(**options)

    def shift(self, _head, _inputs, logits):
        return logits + self.padding


class WrongInChunksOfBeams(LlamaForCausalLM):
    def generate(self, **options):
        if "prefill_chunk_size" in options and "num_beams" in options:
            options["attention_mask"] = torch.ones_like(options["attention_mask"])
        return super().generate(**options)
