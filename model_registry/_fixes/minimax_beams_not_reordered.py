import unittest

import torch

from transformers import GenerationConfig, MiniMaxConfig, MiniMaxForCausalLM


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = MiniMaxConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        num_key_value_heads=4,
    )
    model = MiniMaxForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class MinimaxBeamsNotReorderedTest(unittest.TestCase):
    def test_beams_match_those_without_a_cache(self):
        model = tiny_model()
        options = {
            "input_ids": TOKENS,
            "num_beams": 3,
            "max_new_tokens": 8,
            "output_scores": True,
            "return_dict_in_generate": True,
        }
        expected = model.generate(**options, use_cache=False).sequences_scores
        actual = model.generate(**options, use_cache=True).sequences_scores
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
