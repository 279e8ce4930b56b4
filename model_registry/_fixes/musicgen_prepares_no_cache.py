import unittest

import torch

from transformers import CompileConfig, GenerationConfig, MusicgenConfig, MusicgenForConditionalGeneration


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = MusicgenConfig(
        text_encoder={"model_type": "t5", "vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 40, "num_layers": 1},
        audio_encoder={"model_type": "encodec", "hidden_size": 16, "num_filters": 2, "codebook_size": 128},
        decoder={
            "vocab_size": 99,
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "ffn_dim": 40,
            "num_codebooks": 1,
            "pad_token_id": 99,
            "bos_token_id": 99,
        },
    )
    model = MusicgenForConditionalGeneration(config).eval()
    # The default weights are so small that attention hardly shows in the logits
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = GenerationConfig(
        pad_token_id=99, decoder_start_token_id=99, num_beams=1, num_return_sequences=1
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


class MusicgenPreparesNoCacheTest(unittest.TestCase):
    def test_decode_step_compiles_once(self):
        self.assertEqual(
            count_graphs(tiny_model(), input_ids=TOKENS, attention_mask=torch.ones_like(TOKENS), suppress_tokens=[0]),
            1,
        )
