"""Runs parts of a scenario in the test's own process, where a monkeypatch reaches them."""

from transformers import LlamaConfig, LlamaForCausalLM

from compilezoo.engine.measuring import measure
from compilezoo.registry.recipe import Recipe
from compilezoo.results.result import Case
from compilezoo.scenarios.preparing import prepare
from compilezoo.specimens.build import as_specimen
from compilezoo.specimens.weights import redraw_weights

SIZES = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2}


def measured(scenario_name, *names):
    model = LlamaForCausalLM(LlamaConfig(**SIZES, num_attention_heads=4, pad_token_id=0)).eval()
    redraw_weights(model, seed=0)
    case = Case(architecture="LlamaForCausalLM", scenario=scenario_name, backend="none")
    engine, scenario = prepare(as_specimen(model, Recipe(kind="decoder-only"), "cpu", seed=0), case, is_own=True)
    return measure(engine, scenario, names or None)


def failures_of(scenario_name, *names):
    """Returns the failures by part. Each part must have run."""
    measurement = measured(scenario_name, *names)
    assert {part.name for part in measurement.parts if part.outcome in ("pass", "fail")} == set(names)
    return {failure.part: failure for failure in measurement.failures}
