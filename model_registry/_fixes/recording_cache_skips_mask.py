import unittest

import torch

from transformers import GenerationConfig, Lfm2Config, Lfm2ForCausalLM


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = Lfm2Config(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        num_key_value_heads=4,
        layer_types=["conv", "full_attention"],
    )
    model = Lfm2ForCausalLM(config).eval()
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


class RecordingCacheSkipsMaskTest(unittest.TestCase):
    def test_drafting_masks_the_empty_slots(self):
        model = tiny_model()
        expected = generated_logits(model, input_ids=TOKENS[:1])
        actual = generated_logits(
            model, input_ids=TOKENS[:1], prompt_lookup_num_tokens=1, cache_implementation="static", max_cache_len=32
        )
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
