"""A toy compiler with a bug, and a scenario of its vendor's."""

import torch

from compilezoo.engine.calls import Call, Part


def hasty(graph, _example_inputs):
    """Takes SiLU for ReLU, which is close and not equal."""
    for node in graph.graph.find_nodes(op="call_function", target=torch.nn.functional.silu):
        node.target = torch.nn.functional.relu
    graph.recompile()
    return graph.forward


def two_penalties(fixture):
    options = {"repetition_penalty": 2.0, "no_repeat_ngram_size": 2}
    yield Part("both_at_once", [Call(fixture.prompt(), options=options)])
