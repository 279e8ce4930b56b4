import unittest

import torch

from transformers import CompileConfig, GenerationConfig, UnlimitedOcrConfig, UnlimitedOcrForConditionalGeneration


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])
MASK = torch.tensor([[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]])


def tiny_model():
    torch.manual_seed(0)
    config = UnlimitedOcrConfig(
        text_config={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "vocab_size": 99,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "moe_intermediate_size": 16,
            "num_experts_per_tok": 2,
            "sliding_window": 32,
            "mlp_layer_types": ["dense", "dense"],
        },
        vision_config={
            "sam_config": {
                "hidden_size": 32,
                "num_hidden_layers": 1,
                "num_attention_heads": 4,
                "mlp_dim": 40,
                "output_channels": 8,
                "downsample_channels": [8, 32],
            },
            "encoder_config": {
                "hidden_size": 32,
                "num_hidden_layers": 2,
                "num_attention_heads": 4,
                "intermediate_size": 40,
            },
        },
        image_token_id=5,
    )
    model = UnlimitedOcrForConditionalGeneration(config).eval()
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


class OcrMaskGrowsTest(unittest.TestCase):
    def test_padding_costs_no_further_graph(self):
        unpadded = count_graphs(tiny_model(), input_ids=TOKENS)
        self.assertEqual(count_graphs(tiny_model(), input_ids=TOKENS, attention_mask=MASK), unpadded)
