import unittest

import torch

from transformers import CompileConfig, GenerationConfig, RagConfig, RagTokenForGeneration


TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])


def tiny_model():
    torch.manual_seed(0)
    config = RagConfig(
        question_encoder={
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "vocab_size": 99,
        },
        generator={
            "vocab_size": 99,
            "d_model": 32,
            "decoder_layers": 2,
            "decoder_attention_heads": 4,
            "decoder_ffn_dim": 40,
            "encoder_layers": 2,
            "encoder_attention_heads": 4,
            "encoder_ffn_dim": 40,
        },
        n_docs=1,
    )
    model = RagTokenForGeneration(config).eval()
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


class RagPassesAStridedSliceTest(unittest.TestCase):
    def test_decode_step_compiles_once(self):
        self.assertEqual(
            count_graphs(
                tiny_model(),
                context_input_ids=TOKENS,
                context_attention_mask=torch.ones_like(TOKENS),
                doc_scores=torch.ones(2, 1),
            ),
            1,
        )
