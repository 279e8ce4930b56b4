"""Llamas that the core check passes on the CPU. A comment marks the line that `capture` must name."""

import torch
from transformers import LlamaForCausalLM

from broken_models import Healthy
from compilezoo.compat.caches import find_cache


@torch.library.custom_op("capture_models::unsafe", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def unsafe(logits: torch.Tensor) -> torch.Tensor:
    return logits.clone()


unsafe.register_fake(torch.empty_like)


class ReadsAnItem(Healthy):
    def on_logits(self, logits):
        return logits + 0 * logits.argmax().item()  # ReadsAnItem


class CountsByValue(Healthy):
    def on_logits(self, logits):
        return logits + 0 * logits[logits > 0].sum()  # CountsByValue


class AssignsThroughAMask(Healthy):
    def on_logits(self, logits):
        logits = logits.clone()
        logits[logits[..., 0] > 1e9] = logits.new_zeros(logits.shape[-1])  # AssignsThroughAMask
        return logits


class UsesAnUnsafeOperator(Healthy):
    def on_logits(self, logits):
        return unsafe(logits)  # UsesAnUnsafeOperator


class AddsAHostTensor(Healthy):
    def on_logits(self, logits):
        ramp = torch.arange(logits.shape[-1])  # AddsAHostTensor
        return logits + (ramp * 0).to(logits.dtype)


class CopiesDataFromTheHost(Healthy):
    def on_logits(self, logits):
        factors = torch.tensor([1.0] * logits.shape[-1])  # CopiesDataFromTheHost
        return logits * factors.to(logits.device)


class VisitsTheHost(Healthy):
    def on_logits(self, logits):
        return logits.cpu().to(logits.device)  # VisitsTheHost


class KeepsAPlainAttribute(Healthy):
    def __init__(self, config):
        super().__init__(config)
        self.bias = torch.zeros(config.vocab_size)

    def on_logits(self, logits):
        return logits + self.bias  # KeepsAPlainAttribute


class ChangesAnInput(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.rotary_emb.register_forward_pre_hook(self.clamp, with_kwargs=True)

    @staticmethod
    def clamp(_module, _arguments, keywords):
        keywords["position_ids"][:, -1:].clamp_(min=0)  # ChangesAnInput


class RebindsItsKeys(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.model.register_forward_hook(self.rebind)

    @staticmethod
    def rebind(_module, _inputs, outputs):
        if torch.compiler.is_compiling():
            layer = find_cache(outputs.values()).layers[0]
            layer.keys = layer.keys * 1  # RebindsItsKeys


class MovesItsKeysBetweenSteps(Healthy):
    def on_decode(self, inputs, static):
        if static:
            layer = find_cache(inputs.values()).layers[0]
            layer.keys = layer.keys.clone()
            torch._dynamo.mark_static_address(layer.keys)


class UsesTheHostHarmlessly(Healthy):
    """Inductor folds the scalar, makes the ranges on the device, and fills through the mask.

    Under vmap a tensor has no storage that could be followed.
    """

    def __init__(self, config):
        super().__init__(config)
        self.register_buffer("steps", torch.zeros(1))

    def on_logits(self, logits):
        self.steps += 1
        logits = logits[..., torch.arange(logits.shape[-1])] * torch.tensor(1.0)
        logits = torch.vmap(lambda row: row.clone().add_(0))(logits)
        logits[logits > 1e9] = 0.0
        return logits + torch.zeros(logits.shape[-1]).to(logits.device) + torch.zeros(1, device=logits.device)


class ReusesItsOutputBuffer(Healthy):
    """As a CUDA graph does, each compiled step returns its hidden state in the same memory."""

    def __init__(self, config):
        super().__init__(config)
        self.register_buffer("last", torch.zeros(2, 1, config.hidden_size))
        self.register_forward_hook(self.reuse)

    @staticmethod
    def reuse(model, _inputs, outputs):
        if torch.compiler.is_compiling():
            outputs["hidden_states"] = (*outputs.hidden_states[:-1], model.last.copy_(outputs.hidden_states[-1]))
