import unittest

import torch

from transformers import BlipConfig, BlipForConditionalGeneration, GenerationConfig


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = BlipConfig(
        vision_config={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "image_size": 24,
            "patch_size": 6,
        },
        text_config={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "vocab_size": 99,
            "bos_token_id": 1,
            "sep_token_id": 2,
        },
    )
    model = BlipForConditionalGeneration(config).eval()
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


class BlipSharesOneCacheTest(unittest.TestCase):
    def test_static_cache_matches_dynamic_cache(self):
        model = tiny_model()
        inputs = {"input_ids": TOKENS, "pixel_values": torch.randn(2, 3, 24, 24)}
        expected = generated_logits(model, **inputs)
        actual = generated_logits(model, **inputs, cache_implementation="static")
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
