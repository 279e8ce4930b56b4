import unittest

import torch

from transformers import GenerationConfig, GenerationMixin, WhisperConfig, WhisperForConditionalGeneration


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = WhisperConfig(
        vocab_size=99,
        d_model=32,
        decoder_layers=2,
        decoder_attention_heads=4,
        decoder_ffn_dim=40,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=40,
        max_source_positions=24,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    )
    model = WhisperForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class ChunksGetLastDecoderPositionsTest(unittest.TestCase):
    def test_each_chunk_gets_its_own_positions(self):
        model = tiny_model()
        inputs = {
            "input_features": torch.randn(2, 80, 48),
            "decoder_input_ids": TOKENS,
            "decoder_position_ids": torch.arange(5)[None],
        }
        # Whisper's own generate() makes these positions, and then calls the shared one
        options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
        expected = GenerationMixin.generate(model, **inputs, **options).logits
        actual = GenerationMixin.generate(model, **inputs, **options, prefill_chunk_size=2).logits
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
