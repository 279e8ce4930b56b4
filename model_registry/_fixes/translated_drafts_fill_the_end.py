import unittest

import torch
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit

from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast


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


def tiny_tokenizer(size):
    tokenizer = Tokenizer(WordLevel({f"w{index}": index for index in range(size)}, unk_token="w0"))
    tokenizer.pre_tokenizer = WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


class TranslatedDraftsFillTheEndTest(unittest.TestCase):
    def test_translated_drafts_fit_a_static_cache(self):
        model, assistant = tiny_model(), tiny_model()
        assistant.resize_token_embeddings(98)
        assistant.generation_config.update(num_assistant_tokens=4, assistant_confidence_threshold=0.0)
        inputs = {"input_ids": TOKENS[:1], "max_new_tokens": 3}
        tokenizers = {"tokenizer": tiny_tokenizer(99), "assistant_tokenizer": tiny_tokenizer(98)}
        actual = model.generate(**inputs, **tokenizers, assistant_model=assistant, cache_implementation="static")
        self.assertEqual(actual.tolist(), model.generate(**inputs).tolist())
