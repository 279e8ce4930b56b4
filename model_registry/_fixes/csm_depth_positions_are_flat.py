import unittest

import torch

from transformers import CsmDepthDecoderConfig, CsmDepthDecoderForCausalLM, GenerationConfig


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = CsmDepthDecoderConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        vocab_size=99,
        num_key_value_heads=2,
        head_dim=8,
        num_codebooks=9,
        backbone_hidden_size=32,
    )
    model = CsmDepthDecoderForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class CsmDepthPositionsAreFlatTest(unittest.TestCase):
    def test_generates_alike_without_a_cache(self):
        model = tiny_model()
        inputs = {"input_ids": TOKENS[:, :2], "backbone_last_hidden_state": torch.randn(2, 32), "max_new_tokens": 4}
        expected = model.generate(**inputs, use_cache=True)
        self.assertEqual(model.generate(**inputs, use_cache=False).tolist(), expected.tolist())
