"""Each part of `continuous_batching` catches a fault of the server that the others miss."""

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.generation.continuous_batching import model_runner, requests
from transformers.generation.continuous_batching.cache_allocators import cache_allocator

from compilezoo.compat import batching
from compilezoo.engine.measuring import measure
from compilezoo.errors import HarnessError
from compilezoo.registry.recipe import Recipe
from compilezoo.results.result import Case
from compilezoo.scenarios.preparing import prepare
from compilezoo.specimens.build import as_specimen
from compilezoo.specimens.weights import redraw_weights

pytestmark = pytest.mark.usefixtures("reference_versions")

SIZES = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2}


def failures_of(*names):
    model = LlamaForCausalLM(LlamaConfig(**SIZES, num_attention_heads=4, pad_token_id=0)).eval()
    redraw_weights(model, seed=0)
    case = Case(architecture="LlamaForCausalLM", scenario="continuous_batching", backend="none")
    engine, scenario = prepare(as_specimen(model, Recipe(kind="decoder-only"), "cpu", seed=0), case, is_own=True)
    measurement = measure(engine, lambda fixture: (part for part in scenario(fixture) if part.name in names))
    assert {part.name for part in measurement.parts if part.outcome in ("pass", "fail")} == set(names)
    return {failure.part: failure for failure in measurement.failures}


def test_pages_that_only_look_shared(monkeypatch):
    real = cache_allocator.compute_block_hash

    def by_own_tokens(_parent, tokens):
        return real(None, tokens)

    monkeypatch.setattr(cache_allocator, "compute_block_hash", by_own_tokens)
    assert failures_of("shared_prefix", "late_arrival").keys() == {"shared_prefix"}


def test_preempted_request_that_forgets_a_token(monkeypatch):
    real = requests.RequestState.create_equivalent_initial_request

    def forgetting(state):
        restarted = real(state)
        restarted.remaining_prefill_tokens[0] = 1
        return restarted

    monkeypatch.setattr(requests.RequestState, "create_equivalent_initial_request", forgetting)
    assert failures_of("preemption", "late_arrival").keys() == {"preemption"}


def test_wrong_token_with_its_true_log_probability(monkeypatch):
    real = model_runner.ModelRunner._sample

    def second_best(runner, scores, output_ids):
        with monkeypatch.context() as patch:
            patch.setattr(torch, "argmax", lambda probs, **_: probs.topk(2).indices[:, 1:])
            real(runner, scores, output_ids)

    monkeypatch.setattr(model_runner.ModelRunner, "_sample", second_best)
    assert failures_of("busy_server")["busy_server"].kind == "mismatch"


def test_error_in_the_servers_thread_is_the_failure(monkeypatch):
    def raising(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(model_runner.ModelRunner, "_sample", raising)
    assert failures_of("busy_server")["busy_server"].exception == "ZeroDivisionError"


def test_part_that_misses_its_state_is_no_pass(monkeypatch):
    monkeypatch.setitem(batching.SERVER, "allow_block_sharing", False)
    with pytest.raises(HarnessError, match="never shared a page"):
        failures_of("shared_prefix")
