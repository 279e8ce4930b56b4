"""A two-layer Llama in which one module goes wrong."""

import torch
from transformers import LlamaForCausalLM

from broken_models import Healthy


class WrongNormWhenCompiled(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.layers[1].post_attention_layernorm.register_forward_hook(self._hook)

    def _hook(self, _module, _inputs, output):
        return output * 1.1 if torch.compiler.is_compiling() else output


class WrongUnlessWatched(Healthy):
    def on_decode(self, inputs, static):
        inputs["position_ids"] = inputs["position_ids"] + (static and not self.model.norm._forward_hooks)


class WrongLowering(Healthy):
    def __init__(self, config):
        from torch._inductor.lowering import lowerings, mul

        super().__init__(config)
        lowerings[torch.ops.aten.asinh.default] = lambda logits: mul(logits, 0.5)

    def on_logits(self, logits):
        return logits.asinh()
