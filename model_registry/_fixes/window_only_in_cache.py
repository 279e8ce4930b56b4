import unittest

import torch

from transformers import GenerationConfig, MoshiConfig, MoshiForCausalLM


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = MoshiConfig(
        vocab_size=99, hidden_size=32, num_hidden_layers=2, num_attention_heads=4, ffn_dim=40, sliding_window=3
    )
    model = MoshiForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class WindowOnlyInCacheTest(unittest.TestCase):
    def test_window_holds_for_tokens_fed_together(self):
        model = tiny_model()
        with torch.no_grad():
            cache = model(TOKENS[:, :1], use_cache=True).cache
            for index in range(1, 5):
                expected = model(TOKENS[:, index : index + 1], cache=cache, use_cache=True).logits[:, -1]
            actual = model(TOKENS).logits[:, -1]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
