import unittest

import torch

from transformers import GenerationConfig, Llama4ForCausalLM, Llama4TextConfig


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])
MASK = torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])


def tiny_model():
    torch.manual_seed(0)
    config = Llama4TextConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=40,
        num_key_value_heads=4,
        intermediate_size_mlp=40,
        head_dim=8,
        num_local_experts=2,
        floor_scale=4,
    )
    model = Llama4ForCausalLM(config).eval()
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


class Llama4TemperatureCountsPaddingTest(unittest.TestCase):
    def test_left_padding_changes_nothing(self):
        model = tiny_model()
        expected = generated_logits(model, input_ids=TOKENS[:1, 2:])
        actual = generated_logits(model, input_ids=TOKENS[:1], attention_mask=MASK[:1])
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
