"""Every part runs on every path, and a failure excuses only itself."""

import pytest

from compilezoo.reports.text import describe
from compilezoo.results.result import Result
from helpers import TRUE, false

WRONG = false("mismatch", "static_cache").replace(" }", ', symptom = "wrong_logits" }')


def outcomes(result):
    return {(part.name, part.path): [(each.kind, each.stage) for each in part.failures] for part in result.parts}


def test_a_failure_is_placed_at_the_first_path_that_has_it(run_broken):
    result, verdict = run_broken("WrongStaticCache", flag=WRONG)
    assert verdict.status == "known failure"
    calls = {("short_prompts", "static_cache"): 2, ("short_prompts", "compiled"): 2, ("long_prompt", "static_cache"): 1}
    assert outcomes(result) == {run: [("mismatch", "static_cache")] * count for run, count in calls.items()}


@pytest.mark.parametrize(
    ("name", "kind", "stage", "symptom"),
    [
        ("NanWithStaticCache", "mismatch", "static_cache", "not_finite"),
        ("WrongTwice", "mismatch", "dynamo", "wrong_logits"),
        ("WrongAndBreaksGraph", "graph_break", "dynamo", None),
    ],
)
def test_a_known_failure_excuses_no_other_symptom_and_no_later_path(run_broken, name, kind, stage, symptom):
    result, verdict = run_broken(name, flag=WRONG)
    assert (verdict.status, result.expected) == ("unexpected failure", False)
    assert (result.failure.kind, result.failure.stage, result.failure.symptom) == (kind, stage, symptom)


def test_a_death_stops_no_other_part(run_broken):
    result, _ = run_broken("SegfaultsAfterShortPrompts", "none")
    assert outcomes(result) == {
        ("short_prompts", "static_cache"): [("crash", "static_cache")],
        ("long_prompt", "static_cache"): [],
    }


def test_a_model_that_ignores_the_static_cache_fails_without_a_compiler(run_broken, zoo):
    result, verdict = run_broken("IgnoresStaticCache", "none")
    assert (result.outcome, result.failure.symptom) == ("fail", "no_static_cache")
    assert "does not use the static cache" in describe(result, verdict, zoo.registry)


def test_no_headline_says_compiled_where_nothing_is(run_broken, zoo):
    for name in ("Healthy", "WrongStaticCache"):
        assert "compiled" not in describe(*run_broken(name, "none"), zoo.registry, advise=False)


def test_an_error_that_is_not_utf_8_is_an_exception_like_any_other(run_broken):
    result, _ = run_broken("RaisesBytes", "none")
    assert (result.failure.exception, result.failure.message) == ("ValueError", "no file \\udcff")
    assert Result.model_validate_json(result.model_dump_json()) == result


@pytest.mark.parametrize("flag", [TRUE, 'reason = "Does not build."'])
def test_a_users_class_that_is_gone_is_red(run_broken, flag):
    result, verdict = run_broken("Vanished", flag=flag)
    assert (verdict.is_red(strict=False), result.skip.kind) == (True, "no_such_class")
