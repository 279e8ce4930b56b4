"""Each part of `continuous_batching` catches a fault of the server that the others miss."""

from functools import partial

import pytest
import torch
from transformers.generation.continuous_batching import model_runner, requests
from transformers.generation.continuous_batching.cache_allocators import cache_allocator

from compilezoo.compat import batching
from compilezoo.errors import HarnessError
from compilezoo.scenarios import batching as scenario
from tiny_llama import failures_of, measured

pytestmark = pytest.mark.usefixtures("reference_versions")


def test_pages_that_only_look_shared(monkeypatch):
    real = cache_allocator.compute_block_hash

    def by_own_tokens(_parent, tokens):
        return real(None, tokens)

    monkeypatch.setattr(cache_allocator, "compute_block_hash", by_own_tokens)
    assert failures_of("continuous_batching", "shared_prefix", "late_arrival").keys() == {"shared_prefix"}


def test_preempted_request_that_forgets_a_token(monkeypatch):
    real = requests.RequestState.create_equivalent_initial_request

    def forgetting(state):
        restarted = real(state)
        restarted.remaining_prefill_tokens[0] = 1
        return restarted

    monkeypatch.setattr(requests.RequestState, "create_equivalent_initial_request", forgetting)
    assert failures_of("continuous_batching", "preemption", "late_arrival").keys() == {"preemption"}


def test_wrong_token_with_its_true_log_probability(monkeypatch):
    real = model_runner.ModelRunner._sample

    def second_best(runner, scores, output_ids):
        with monkeypatch.context() as patch:
            patch.setattr(torch, "argmax", lambda probs, **_: probs.topk(2).indices[:, 1:])
            real(runner, scores, output_ids)

    monkeypatch.setattr(model_runner.ModelRunner, "_sample", second_best)
    assert failures_of("continuous_batching", "busy_server")["busy_server"].kind == "mismatch"


def test_error_in_the_servers_thread_is_the_failure(monkeypatch):
    def raising(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(model_runner.ModelRunner, "_sample", raising)
    assert failures_of("continuous_batching", "busy_server")["busy_server"].exception == "ZeroDivisionError"


def test_part_that_misses_its_state_is_no_pass(monkeypatch):
    monkeypatch.setitem(batching.SERVER, "allow_block_sharing", False)
    with pytest.raises(HarnessError, match="never shared a page"):
        failures_of("continuous_batching", "shared_prefix")


def test_cut_that_leaves_one_token_is_no_failure(monkeypatch):
    only_the_best = {"do_sample": True, "top_k": 0, "min_p": 1.0}
    part = partial(scenario._option, lambda *_: only_the_best)
    monkeypatch.setitem(scenario._ABOUT_THE_SERVER, "other_warpers", part)
    (result,) = measured("continuous_batching", "other_warpers").parts
    assert result.outcome == "not_applicable"
