"""Two models that cap their logits. One compiles; the other does not, and the registry says why."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


class CappedConfig(LlamaConfig):
    model_type = "capped"
    logit_cap: float | None = 30.0


class CappedForCausalLM(LlamaForCausalLM):
    config: CappedConfig

    def __init__(self, config):
        super().__init__(config)
        self.lm_head.register_forward_hook(self.cap)

    def cap(self, _head, _inputs, logits):
        limit = self.config.logit_cap
        return logits if limit is None else limit * torch.tanh(logits / limit)


class CheckedForCausalLM(CappedForCausalLM):
    def cap(self, head, inputs, logits):
        if logits.abs().max() > self.config.logit_cap:
            return super().cap(head, inputs, logits)
        return logits
