import unittest

import torch

from transformers import GenerationConfig, PPFormulaNetConfig, PPFormulaNetForConditionalGeneration


def tiny_model():
    torch.manual_seed(0)
    config = PPFormulaNetConfig(
        vision_config={
            "hidden_size": 32,
            "num_hidden_layers": 1,
            "num_attention_heads": 4,
            "mlp_dim": 40,
            "post_conv_mid_channels": 16,
            "post_conv_out_channels": 16,
            "decoder_hidden_size": 32,
            "image_size": 128,
        },
        text_config={
            "vocab_size": 99,
            "d_model": 32,
            "decoder_layers": 2,
            "decoder_attention_heads": 4,
            "decoder_ffn_dim": 40,
        },
    )
    model = PPFormulaNetForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


def generated_logits(model, **kwargs):
    output = model.generate(
        max_new_tokens=6, do_sample=False, use_cache=True, output_logits=True, return_dict_in_generate=True, **kwargs
    )
    return torch.stack(output.logits, dim=1)


class CrossCacheSizedByChannelsTest(unittest.TestCase):
    def test_static_cache_matches_dynamic_cache(self):
        model = tiny_model()
        inputs = {"pixel_values": torch.randn(2, 3, 128, 128)}
        expected = generated_logits(model, **inputs)
        actual = generated_logits(model, **inputs, cache_implementation="static")
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
