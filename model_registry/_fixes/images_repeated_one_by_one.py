import unittest

import torch

from transformers import GenerationConfig, Glm4vConfig, Glm4vForConditionalGeneration


def tiny_model():
    torch.manual_seed(0)
    config = Glm4vConfig(
        image_token_id=5,
        video_token_id=6,
        image_start_token_id=7,
        image_end_token_id=8,
        video_start_token_id=9,
        video_end_token_id=10,
        text_config={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "vocab_size": 99,
            "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 1, 1]},
            "num_key_value_heads": 2,
        },
        vision_config={
            "depth": 1,
            "hidden_size": 32,
            "num_heads": 4,
            "intermediate_size": 40,
            "patch_size": 4,
            "out_hidden_size": 32,
            "image_size": 16,
        },
    )
    model = Glm4vForConditionalGeneration(config).eval()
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


class ImagesRepeatedOneByOneTest(unittest.TestCase):
    def test_each_sample_sees_all_the_images_of_its_row(self):
        model = tiny_model()
        input_ids = torch.tensor([[11, 7, 5, 8, 7, 5, 8, 12]])
        inputs = {
            "input_ids": input_ids,
            "mm_token_type_ids": (input_ids == 5).int(),
            "pixel_values": torch.randn(8, 96),
            "image_grid_thw": torch.tensor([[1, 2, 2], [1, 2, 2]]),
        }
        expected = generated_logits(model, **inputs)[:, 0].expand(2, -1)
        actual = generated_logits(model, **inputs, num_beams=2)[:, 0]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
