import unittest

import torch

from transformers import GenerationConfig, MoonshineStreamingConfig, MoonshineStreamingForConditionalGeneration


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = MoonshineStreamingConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        vocab_size=99,
        num_key_value_heads=4,
        encoder_config={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "num_key_value_heads": 4,
            "sliding_windows": [[16, 4], [16, 4]],
        },
    )
    model = MoonshineStreamingForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class MoonshineAddsPositionsInPlaceTest(unittest.TestCase):
    def test_decoder_leaves_the_encoder_states_alone(self):
        states = torch.randn(2, 7, 32)
        given = states.clone()
        with torch.no_grad():
            tiny_model().model.decoder(input_ids=TOKENS, encoder_hidden_states=given)
        torch.testing.assert_close(given, states)
