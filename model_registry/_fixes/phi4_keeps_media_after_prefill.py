import unittest

import torch

from transformers import CompileConfig, GenerationConfig, Phi4MultimodalConfig, Phi4MultimodalForCausalLM


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = Phi4MultimodalConfig(
        vocab_size=99,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=40,
        num_key_value_heads=4,
        pad_token_id=0,
        vision_config={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "image_size": 24,
            "patch_size": 6,
            "crop_size": 24,
            "image_token_id": 6,
        },
        audio_config={
            "hidden_size": 32,
            "intermediate_size": 40,
            "num_blocks": 1,
            "num_attention_heads": 4,
            "ext_pw_out_channel": 32,
            "depthwise_separable_out_channel": 32,
            "nemo_conv_channels": 8,
            "audio_token_id": 5,
        },
        original_max_position_embeddings=32,
    )
    model = Phi4MultimodalForCausalLM(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=0, decoder_start_token_id=0, num_beams=1, num_return_sequences=1
    )
    return model


def count_graphs(model, **kwargs):
    """Generates with a static cache and a decode step that must compile whole."""
    graphs = []

    def backend(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    compile_config = CompileConfig(fullgraph=True, backend=backend, mode=None)
    compile_config._compile_all_devices = True
    model.generate(
        max_new_tokens=6,
        do_sample=False,
        use_cache=True,
        cache_implementation="static",
        compile_config=compile_config,
        **kwargs,
    )
    return len(graphs)


class Phi4KeepsMediaAfterPrefillTest(unittest.TestCase):
    def test_decode_step_compiles_once(self):
        self.assertEqual(
            count_graphs(
                tiny_model(),
                input_ids=torch.cat([torch.full((2, 2), 5), TOKENS], dim=1),
                audio_input_features=torch.randn(2, 16, 80),
                audio_embed_sizes=torch.tensor([2, 2]),
            ),
            1,
        )
