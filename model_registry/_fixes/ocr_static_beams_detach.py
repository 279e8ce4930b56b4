import unittest

import torch

from transformers import GenerationConfig, UnlimitedOcrConfig, UnlimitedOcrForConditionalGeneration


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = UnlimitedOcrConfig(
        text_config={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "vocab_size": 99,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "moe_intermediate_size": 16,
            "num_experts_per_tok": 2,
            "sliding_window": 8,
            "mlp_layer_types": ["dense", "dense"],
        },
        vision_config={
            "sam_config": {
                "hidden_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 4,
                "mlp_dim": 40,
                "output_channels": 8,
                "downsample_channels": [8, 32],
            },
            "encoder_config": {
                "hidden_size": 32,
                "num_hidden_layers": 2,
                "num_attention_heads": 4,
                "intermediate_size": 40,
            },
        },
        image_token_id=5,
    )
    model = UnlimitedOcrForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class OcrStaticBeamsDetachTest(unittest.TestCase):
    def test_static_beams_match_dynamic_ones(self):
        model = tiny_model()
        options = {
            "input_ids": TOKENS,
            "num_beams": 3,
            "max_new_tokens": 8,
            "output_scores": True,
            "return_dict_in_generate": True,
        }
        expected = model.generate(**options, use_cache=True).sequences_scores
        actual = model.generate(**options, use_cache=True, cache_implementation="static").sequences_scores
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
