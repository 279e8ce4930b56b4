import unittest
from unittest.mock import patch

import torch
from torch.nn.attention.flex_attention import flex_attention

from transformers import GenerationConfig, MT5Config, MT5ForConditionalGeneration


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = MT5Config(vocab_size=99, d_model=32, d_kv=8, d_ff=40, num_heads=4, num_layers=2)
    model = MT5ForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


def uncompiled_flex_attention():
    """The unfused implementation needs no compiler."""
    return patch("transformers.integrations.flex_attention.compile_friendly_flex_attention", plain_flex_attention)


def plain_flex_attention(*args, training=False, **kwargs):
    return flex_attention(*args, **kwargs)


class FlexBiasOfOneRowTest(unittest.TestCase):
    def test_flex_attention_takes_a_bias_of_one_row(self):
        model = tiny_model()
        with torch.no_grad():
            expected = model.encoder(TOKENS).last_hidden_state
            model.encoder.config._attn_implementation = "flex_attention"
            with uncompiled_flex_attention():
                actual = model.encoder(TOKENS).last_hidden_state
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
