import unittest

import torch

from transformers import LlamaConfig, LlamaForCausalLM


class DraftsAfterEmbeddingsTest(unittest.TestCase):
    @torch.no_grad()
    def test_drafts_do_not_change_the_logits(self):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        model = LlamaForCausalLM(LlamaConfig(vocab_size=16, eos_token_id=None, **sizes)).eval()
        ids = torch.tensor([[3, 4, 5, 6, 7, 3, 4]])
        common = {"max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}
        common["inputs_embeds"] = model.get_input_embeddings()(ids)

        padded = {"attention_mask": torch.tensor([[0, 0, 1, 1, 1, 1, 1]])}
        lookup, assistant = {"prompt_lookup_num_tokens": 2}, {"assistant_model": model}
        for prompt in ({"input_ids": ids}, {"input_ids": ids, **padded}, {}, padded):
            expected = model.generate(**prompt, **common)
            # An assistant cannot resume from its own cache without the prompt's ids
            for drafts in (lookup, assistant) if "input_ids" in prompt else (lookup,):
                output = model.generate(**prompt, **common, **drafts)
                torch.testing.assert_close(output.logits, expected.logits)
