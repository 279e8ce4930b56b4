"""The check can fail: each planted fault is found, with its kind and its first wrong stage."""

import pytest

from compilezoo.reports import text
from helpers import TRUE


def test_healthy_model_passes_with_one_graph_that_runs_every_decode_step(run_broken):
    result, _ = run_broken("Healthy", "aot_eager")
    assert (result.outcome, result.expected, result.attempts, result.inputs) == ("pass", True, 1, ["text"])
    assert [(call.graphs, call.recompiles, call.executions) for call in result.calls] == [(1, 0, 11), (0, 0, 11)]
    assert result.max_gap < 1e-5
    assert not result.reads_scalars


@pytest.mark.parametrize(
    ("model", "backend", "kind", "stage"),
    [
        ("WrongBothCaches", "eager", "mismatch", "dynamic_cache"),
        ("WrongStaticCache", "aot_eager", "mismatch", "static_cache"),
        ("SlightlyWrongUnderDynamo", "aot_eager", "mismatch", "dynamo"),
        ("NanWhenCompiled", "eager", "mismatch", "dynamo"),
        ("WrongUnderAot", "aot_eager", "mismatch", "aot"),
        ("WrongUnderInductor", "inductor", "mismatch", "inductor"),
        ("BreaksGraph", "aot_eager", "graph_break", "dynamo"),
        ("RecompilesEveryStep", "eager", "recompile", "dynamo"),
        ("CompilesTwice", "eager", "recompile", "dynamo"),
        ("NeverCompiles", "aot_eager", "never_compiled", "dynamo"),
        ("CompilesOnlyTheFirstCall", "eager", "never_compiled", "dynamo"),
        ("Raises", "aot_eager", "exception", "static_cache"),
        ("AsksForTooMuch", "eager", "memory", "static_cache"),
        ("SegfaultsWhenCompiled", "aot_eager", "crash", "dynamo"),
    ],
)
def test_fault_is_found_and_placed(run_broken, model, backend, kind, stage):
    result, verdict = run_broken(model, backend)
    assert (result.outcome, result.failure.kind, result.failure.stage) == ("fail", kind, stage)
    assert verdict.is_red(strict=False)


@pytest.mark.parametrize(
    ("model", "call", "row", "step"),
    [("WrongOnSecondCall", 2, 0, 2), ("IgnoresPadding", 1, 0, 2), ("WrongAfterLongPrompt", 3, 0, 10)],
)
def test_mismatch_names_its_first_step(run_broken, model, call, row, step):
    at = run_broken(model, "none")[0].failure.divergence
    assert (at.call, at.row, at.step) == (call, row, step)


def test_error_too_small_to_flip_a_token_is_found(run_broken):
    at = run_broken("SlightlyWrongUnderDynamo")[0].failure.divergence
    assert at.reference_token == at.candidate_token
    assert 1e-4 < at.gap < 1e-2


def test_no_cache_is_the_reference_where_the_default_cache_is_wrong(run_broken):
    result, _ = run_broken("WrongDynamicCache")
    assert result.outcome == "pass"
    assert "no cache is the reference" in result.notes[0]


def test_recompile_shows_the_failed_guard(run_broken, zoo):
    result, verdict = run_broken("RecompilesOnSecondCall")
    assert [(call.graphs, call.recompiles) for call in result.calls] == [(1, 0), (1, 1)]
    assert not any('File "' in guard for guard in result.calls[1].failed_guards)
    assert "phase == 'call 1'" in text.describe(result, verdict, zoo.registry)


def test_budget_in_the_registry_allows_more_graphs(run_broken):
    result, _ = run_broken("CompilesTwice", flag=TRUE + '\nbudget = { graphs = 2, reason = "Two phases." }')
    assert (result.outcome, result.graphs) == ("pass", 2)


def test_graph_break_points_at_the_branch(run_broken):
    result, _ = run_broken("BreaksGraph")
    assert result.failure.function == "BreaksGraph.on_logits"
    assert result.calls[0].graph_breaks == 1


def test_exception_is_pinned_and_its_text_stays_text(run_broken, zoo):
    result, verdict = run_broken("Raises", "none")
    assert (result.failure.exception, result.failure.function) == ("KeyError", "Raises.on_decode")
    assert "broken_models.py:" in result.failure.where
    assert "\x1b" not in text.describe(result, verdict, zoo.registry)


def test_reading_a_scalar_back_is_recorded(run_broken):
    result, _ = run_broken("ReadsScalar")
    assert (result.outcome, result.reads_scalars) == ("pass", True)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("IgnoresItsCache", "wiping the cache moves"),
        ("NanEvenEagerly", "not finite"),
        ("RaisesEvenEagerly", "bad sizes"),
        ("SegfaultsEvenEagerly", "signal 11"),
    ],
)
def test_model_that_proves_nothing_is_a_harness_error(run_broken, model, message):
    result, verdict = run_broken(model)
    assert (result.outcome, result.failure.stage, verdict.status) == ("error", None, "harness error")
    assert message in result.failure.message
