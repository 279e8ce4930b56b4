import unittest

import torch

from transformers import Florence2Config, Florence2ForConditionalGeneration, GenerationConfig


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = Florence2Config(
        text_config={
            "vocab_size": 99,
            "d_model": 32,
            "decoder_layers": 2,
            "decoder_attention_heads": 4,
            "decoder_ffn_dim": 40,
            "encoder_layers": 2,
            "encoder_attention_heads": 4,
            "encoder_ffn_dim": 40,
        },
        vision_config={
            "depths": [1],
            "patch_size": [7],
            "patch_stride": [4],
            "patch_padding": [3],
            "patch_prenorm": [False],
            "embed_dim": [16],
            "num_heads": [2],
            "num_groups": [2],
            "projection_dim": 32,
        },
        image_token_id=5,
    )
    model = Florence2ForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


def generated_logits(model, **kwargs):
    output = model.generate(
        max_new_tokens=6, do_sample=False, use_cache=True, output_logits=True, return_dict_in_generate=True, **kwargs
    )
    return torch.stack(output.logits, dim=1)


class Florence2OverwritesEmbeddingsTest(unittest.TestCase):
    def test_embeddings_give_what_their_ids_give(self):
        model = tiny_model()
        expected = generated_logits(model, input_ids=TOKENS)
        actual = generated_logits(model, inputs_embeds=model.get_input_embeddings()(TOKENS))
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
