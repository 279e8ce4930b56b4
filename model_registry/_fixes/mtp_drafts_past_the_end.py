import unittest
from unittest.mock import patch

import torch

from transformers import GenerationConfig, Glm4MoeConfig, Glm4MoeForCausalLM
from transformers.modeling_layers import MtpModel


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = Glm4MoeConfig(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        vocab_size=99,
        num_key_value_heads=2,
        head_dim=8,
        moe_intermediate_size=16,
        num_experts_per_tok=2,
        n_routed_experts=4,
        num_mtp_layers=1,
    )
    model = Glm4MoeForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


class MtpDraftsPastTheEndTest(unittest.TestCase):
    def test_drafts_fit_a_static_cache(self):
        model = tiny_model()
        inputs = {"input_ids": TOKENS[:1], "max_new_tokens": 2}
        # generate() would load these layers from the model's checkpoint
        with patch.object(MtpModel, "from_pretrained", return_value=MtpModel(tiny_model(), 1).eval()):
            actual = model.generate(**inputs, use_mtp=True, cache_implementation="static")
        self.assertEqual(actual.tolist(), model.generate(**inputs).tolist())
