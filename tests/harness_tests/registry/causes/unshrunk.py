"""Runs a model whose config is written out in full: no shrinker, no input builder, no runner."""

from unittest.mock import patch

import pytest
import torch
import transformers
from transformers import StaticCache

from compilezoo.engine.blame import failure_from

TOKENS = torch.tensor([[11, 12, 13, 14, 15], [21, 22, 23, 24, 25]])
TEXT = {"input_ids": TOKENS, "attention_mask": torch.ones_like(TOKENS)}
GREEDY = {"max_new_tokens": 6, "do_sample": False, "use_cache": True}


def create(architecture, config, start=0):
    model_class = getattr(transformers, architecture)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**config)).eval()
    for weight in model.parameters():
        if weight.ndim > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config = transformers.GenerationConfig(
        pad_token_id=start, decoder_start_token_id=start, num_beams=1, num_return_sequences=1
    )
    return model


def logits(model, inputs=TEXT, **options):
    output = model.generate(output_logits=True, return_dict_in_generate=True, **GREEDY | inputs | options)
    return torch.stack(output.logits)


def static_gap(model, inputs=TEXT, **options):
    expected, actual = logits(model, inputs), logits(model, inputs, cache_implementation="static", **options)
    return ((expected - actual).abs().max() / expected.std()).item()


def compile_config(**options):
    torch.compiler.reset()
    config = transformers.CompileConfig(fullgraph=True, mode=None, **options)
    config._compile_all_devices = True
    return config


def compiled_graphs(model, inputs=TEXT):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    model.generate(**GREEDY | inputs, cache_implementation="static", compile_config=compile_config(backend=backend))
    return len(graphs)


def assert_shows(failure, model, inputs=TEXT, budget=1):
    """The very symptom that the pin names."""
    if failure.kind == "mismatch":
        assert failure.symptom == "wrong_logits"
        assert 1e-2 < static_gap(model, inputs) < torch.inf
    elif failure.kind == "never_compiled":
        with patch.object(StaticCache, "update", autospec=True, side_effect=StaticCache.update) as update:
            model.generate(**GREEDY | inputs, cache_implementation="static")
        assert update.called == (failure.symptom != "no_static_cache")
        assert failure.symptom == "no_static_cache" or compiled_graphs(model, inputs) == 0
    elif failure.kind == "recompile":
        assert compiled_graphs(model, inputs) > budget
    else:
        with pytest.raises(Exception, match=r".") as raised:
            compiled_graphs(model, inputs)
        found = failure_from(raised.value, failure.stage)
        assert (found.exception, found.function) == (failure.exception, failure.function), raised.value
