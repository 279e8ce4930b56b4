import unittest

import torch

from transformers import LlamaConfig, LlamaForCausalLM
from transformers.generation.candidate_generator import AssistantToTargetTranslator


class Words:
    """A tokenizer whose vocabulary comes in another order than that of its ids, as a fast tokenizer's does."""

    def __init__(self, vocabulary):
        self.vocabulary = vocabulary

    def get_vocab(self):
        return self.vocabulary

    def __call__(self, text, add_special_tokens):
        return {"input_ids": []}


class PrunedHeadTest(unittest.TestCase):
    def test_each_word_keeps_its_logit(self):
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        assistant = LlamaForCausalLM(LlamaConfig(vocab_size=4, **sizes)).eval()
        states = torch.randn(1, 1, 8)
        expected = assistant.lm_head(states)[..., :3]

        target_words, assistant_words = Words({"a": 0, "b": 1, "c": 2}), Words({"c": 2, "z": 3, "a": 0, "b": 1})
        translator = AssistantToTargetTranslator(
            target_words, assistant_words, 3, assistant, assistant_prune_lm_head=True
        )
        torch.testing.assert_close(translator.get_target_logits(assistant.lm_head(states)), expected)
