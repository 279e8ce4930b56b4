import unittest

import torch

from transformers import ContinuousBatchingConfig, Gemma2Config, Gemma2ForCausalLM, GenerationConfig


def tiny_model():
    torch.manual_seed(0)
    config = Gemma2Config(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        head_dim=8,
        intermediate_size=40,
        query_pre_attn_scalar=1,
        attn_logit_softcapping=0.1,
        tie_word_embeddings=False,
    )
    model = Gemma2ForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.3)
    model.generation_config = GenerationConfig(pad_token_id=0, eos_token_id=-1, max_new_tokens=6)
    return model


def small_server():
    return ContinuousBatchingConfig(page_size=4, num_blocks=32, max_batch_tokens=32, use_cuda_graph=False)


class PagedSoftCapTest(unittest.TestCase):
    def test_served_requests_keep_the_soft_cap(self):
        model = tiny_model()
        prompts = [[11, 12, 13, 14, 15], [21, 22, 23]]
        served = model.generate_batch(prompts, model.generation_config, small_server(), warmup=False)
        for prompt, result in zip(prompts, served.values()):
            alone = model.generate(torch.tensor([prompt]))
            self.assertEqual(result.generated_tokens, alone[0, len(prompt) :].tolist())
