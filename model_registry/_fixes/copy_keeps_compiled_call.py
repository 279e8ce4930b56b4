import copy
import unittest

import torch

from transformers import CompileConfig, GenerationConfig, LlamaConfig, LlamaForCausalLM


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        num_key_value_heads=4,
    )
    model = LlamaForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class CopyKeepsCompiledCallTest(unittest.TestCase):
    def test_copy_does_not_run_the_original(self):
        model = tiny_model()
        compile_config = CompileConfig(backend="eager", mode=None)
        model.get_compiled_call(compile_config)
        copied = copy.deepcopy(model)
        with torch.no_grad():
            copied.lm_head.weight.zero_()
            logits = copied.get_compiled_call(compile_config)(TOKENS).logits
        self.assertEqual(logits.count_nonzero(), 0)
