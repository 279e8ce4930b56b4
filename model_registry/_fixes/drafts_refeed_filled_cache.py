import unittest

import torch

from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM


class DraftsOnFilledCacheTest(unittest.TestCase):
    @torch.no_grad()
    def test_history_is_cached_once(self):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = LlamaConfig(vocab_size=16, eos_token_id=None, attn_implementation="eager", **sizes)
        model = LlamaForCausalLM(config).eval()
        prompt = torch.tensor([[3, 4, 5, 6, 7, 3, 4]])
        wanted = {"output_logits": True, "output_attentions": True, "output_hidden_states": True}

        def resume(**options):
            cache = DynamicCache(config=config)
            model(prompt[:, :4], cache=cache)
            return model.generate(
                prompt, cache=cache, max_new_tokens=5, return_dict_in_generate=True, **wanted, **options
            )

        expected = resume()
        for options in ({"prompt_lookup_num_tokens": 2}, {"assistant_model": model}):
            output = resume(**options)
            self.assertEqual(output.cache.get_seq_length(), expected.cache.get_seq_length())
            torch.testing.assert_close(output.logits, expected.logits)
            self.assertEqual(len(output.hidden_states), len(expected.hidden_states))
            torch.testing.assert_close(output.hidden_states[0], expected.hidden_states[0])
            torch.testing.assert_close(output.attentions[0], expected.attentions[0])
