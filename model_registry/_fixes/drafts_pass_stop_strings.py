import unittest

import torch

from transformers import LlamaConfig, LlamaForCausalLM, LogitsProcessorList, StoppingCriteriaList


def count_up(input_ids, scores):
    return scores.masked_fill(torch.arange(scores.shape[-1]) != input_ids[:, -1:] + 1, -torch.inf)


def ends_in_five_six(input_ids, scores):
    """Like a stop string, this is met only while its tokens are the last ones."""
    return (input_ids[:, -2:] == torch.tensor([5, 6])).all(dim=-1)


class StopWithinDraftTest(unittest.TestCase):
    def test_generation_ends_where_the_criterion_is_met(self):
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        model = LlamaForCausalLM(LlamaConfig(vocab_size=32, eos_token_id=None, **sizes)).eval()
        prompt = [3, 4, 5, 6, 7, 8, 9, 3, 4]

        output = model.generate(
            torch.tensor([prompt]),
            prompt_lookup_num_tokens=4,
            max_new_tokens=8,
            logits_processor=LogitsProcessorList([count_up]),
            stopping_criteria=StoppingCriteriaList([ends_in_five_six]),
            return_dict_in_generate=True,
            output_scores=True,
        )
        self.assertEqual(output.sequences[0].tolist(), [*prompt, 5, 6])
        self.assertEqual(len(output.scores), 2)
        self.assertEqual(output.cache.get_seq_length(), len(prompt) + 1)
