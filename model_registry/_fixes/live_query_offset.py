import unittest

import torch

from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM, StaticCache


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        num_key_value_heads=4,
    )
    model = LlamaForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class LiveQueryOffsetTest(unittest.TestCase):
    def test_query_offset_stays_as_it_was_handed_out(self):
        model = tiny_model()
        cache = StaticCache(config=model.config, max_cache_len=8)
        with torch.no_grad():
            model(TOKENS, cache=cache)
            # A flex attention mask holds on to this until after the layers have updated the cache
            offset = cache.get_query_offset(0)
            model(TOKENS[:, :1], cache=cache)
        self.assertEqual(offset, 5)
