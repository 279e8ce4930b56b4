import unittest

import torch

from transformers import ContinuousBatchingConfig, GenerationConfig, LlamaConfig, LlamaForCausalLM


def tiny_model():
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
    )
    model = LlamaForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.3)
    model.generation_config = GenerationConfig(pad_token_id=0, eos_token_id=-1, max_new_tokens=6)
    return model


def small_server():
    return ContinuousBatchingConfig(page_size=4, num_blocks=32, max_batch_tokens=32, use_cuda_graph=False)


class GenerateBesideServerTest(unittest.TestCase):
    def test_eager_model_generates_the_same_while_a_manager_lives(self):
        model = tiny_model()
        model.set_attn_implementation("eager")
        tokens = torch.tensor([[11, 12, 13, 14, 15], [0, 0, 0, 24, 25]])
        inputs = {"input_ids": tokens, "attention_mask": (tokens != 0).long()}
        before = model.generate(**inputs)
        with model.continuous_batching_context_manager(continuous_batching_config=small_server(), warmup=False):
            meanwhile = model.generate(**inputs)
        self.assertEqual(meanwhile.tolist(), before.tolist())
