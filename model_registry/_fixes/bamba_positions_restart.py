import unittest

import torch

from transformers import BambaConfig, BambaForCausalLM, GenerationConfig


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = BambaConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        num_key_value_heads=4,
        attn_layer_indices=[1],
        mamba_n_heads=8,
        mamba_d_state=8,
    )
    model = BambaForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class BambaPositionsRestartTest(unittest.TestCase):
    def test_step_without_position_ids_continues_the_cache(self):
        model = tiny_model()
        with torch.no_grad():
            expected = model(TOKENS).logits[:, -1]
            cache = model(TOKENS[:, :-1], use_cache=True).cache
            actual = model(TOKENS[:, -1:], cache=cache, use_cache=True).logits[:, -1]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
