import unittest

import torch

from transformers import GenerationConfig, MambaConfig, MambaForCausalLM


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = MambaConfig(vocab_size=99, hidden_size=32, num_hidden_layers=2)
    model = MambaForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class ScanStartsFromZeroTest(unittest.TestCase):
    def test_several_tokens_continue_a_cache(self):
        model = tiny_model()
        expected = model(TOKENS).logits[:, 2:]
        with torch.no_grad():
            cache = model(TOKENS[:, :2], use_cache=True).cache
        actual = model(TOKENS[:, 2:], cache=cache, use_cache=True).logits
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        actual.sum().backward()
