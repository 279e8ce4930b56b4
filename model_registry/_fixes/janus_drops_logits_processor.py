import unittest

import torch

from transformers import JanusConfig, JanusForConditionalGeneration, LogitsProcessorList


def only_seven(input_ids, scores):
    return scores.masked_fill(torch.arange(scores.shape[-1]) != 7, -torch.inf)


class JanusLogitsProcessorTest(unittest.TestCase):
    def test_text_obeys_the_callers_processor(self):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = JanusConfig(
            text_config={"model_type": "llama", "vocab_size": 32, "intermediate_size": 16, **sizes},
            vision_config={"image_size": 8, "patch_size": 4, "projection_dim": 16, **sizes},
            vq_config={
                "base_channels": 32,
                "channel_multiplier": [1],
                "num_res_blocks": 1,
                "num_embeddings": 8,
                "projection_dim": 16,
                "image_token_embed_dim": 16,
            },
        )
        model = JanusForConditionalGeneration(config).eval()

        processors = LogitsProcessorList([only_seven])
        output = model.generate(torch.tensor([[3, 4, 5]]), logits_processor=processors, max_new_tokens=3)
        self.assertEqual(output[0, 3:].tolist(), [7, 7, 7])
