import unittest

import torch

from transformers import GenerationConfig, Speech2TextConfig, Speech2TextForConditionalGeneration


def tiny_model():
    torch.manual_seed(0)
    config = Speech2TextConfig(
        vocab_size=99,
        d_model=32,
        decoder_layers=2,
        decoder_attention_heads=4,
        decoder_ffn_dim=40,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=40,
        conv_channels=16,
        max_target_positions=8,
    )
    model = Speech2TextForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class SinusoidsGrowByNewTokensTest(unittest.TestCase):
    def test_decodes_past_the_end_of_the_table(self):
        output = tiny_model().generate(input_features=torch.randn(1, 16, 80), max_new_tokens=12, suppress_tokens=[1])
        self.assertEqual(output.shape[1], 13)
