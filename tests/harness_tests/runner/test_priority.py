"""What runs first after an edit, what a budget leaves, and how a red run ends."""

import re
from dataclasses import replace

import pytest

from compilezoo.reports.text import describe
from compilezoo.reports.triage import likely_causes
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case
from compilezoo.runner.priority import likeliest_first
from compilezoo.runner.reuse import LastRun, ResultCache
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.schedule import Durations
from edited_transformers import edited, importing_from, link_transformers
from helpers import TRUE
from records import BREAK, MISMATCH, record, result

SLIDING = "StaticSlidingWindowLayer.update"


def case(name, scenario="forward", backend="none"):
    return Case(architecture=name, scenario=scenario, backend=backend)


def ordered(seconds, last, registry, edits=()):
    durations = Durations().updated(result(**dict(each), seconds=time) for each, time in seconds.items())
    return likeliest_first(list(seconds), durations, last, registry, edits)


def test_one_cheap_case_for_each_way_through_an_edit_comes_before_a_second(bundled):
    cheap, twin, other_scenario, other_function = case("A"), case("B"), case("B", "beam"), case("C")
    compiled, untouched = case("A", backend="aot_eager"), case("D")
    seconds = {untouched: 0.1, compiled: 0.5, cheap: 1, twin: 2, other_scenario: 3, other_function: 4}
    last = {each: LastRun([SLIDING], ["Cache.update"], result(seconds=time)) for each, time in seconds.items()}
    last[other_function] = replace(last[other_function], shared_functions=["Cache.crop"])
    last[untouched] = replace(last[untouched], edits=[])
    assert ordered(seconds, last, bundled) == [cheap, other_scenario, other_function, compiled, twin, untouched]


def test_without_a_store_the_edited_model_or_else_the_covering_set_comes_first(bundled):
    covering, edited_model, longest = case("LlamaForCausalLM"), case("Qwen3ForCausalLM"), case("PhiForCausalLM")
    seconds = {covering: 1, edited_model: 2, longest: 9}
    assert ordered(seconds, {}, bundled) == [covering, longest, edited_model]
    assert ordered(seconds, {}, bundled, ["src/transformers/models/qwen3/modeling_qwen3.py"])[0] == edited_model


def test_failures_are_grouped_by_their_edit_or_else_their_symptom(bundled):
    results = [
        result("Hybrid", MISMATCH, edited=[SLIDING], traits=["decoder_only", "sliding_layer", "full_layer"]),
        result("Traced", BREAK, edited=[SLIDING]),
        result("Plain", MISMATCH, edited=[SLIDING], traits=["decoder_only", "sliding_layer"]),
        result("Other", BREAK),
    ]
    first, second = likely_causes(results, bundled, record().environment)
    assert first.startswith(f"3 cases: the edit to {SLIDING}\n  simplest   Plain ")
    assert first.endswith("others     2: Hybrid, Traced")
    assert second.startswith("1 case: graph_break at dynamo in Router.forward")


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
def test_a_red_case_names_the_edit_in_every_run_and_no_recorded_failure(bundled, tmp_path, warm_store):
    copy, store = link_transformers(tmp_path / "src" / "transformers"), warm_store(tmp_path / "store")
    mistral = case("MistralForCausalLM", "options")

    def run():
        with importing_from(copy), Run(bundled, RunSettings(retries=0)) as zoo:
            return ResultCache(zoo, store).run_case(mistral)

    assert run()[0].edited == []
    before, class_start, after = (copy / "cache_utils.py").read_text().partition("class StaticSlidingWindowLayer")
    broken = after.replace("current_length >= self.max_cache_len", "current_length >= self.max_cache_len - 1", 1)
    assert broken != after
    with edited(copy / "cache_utils.py", before + class_start + broken):
        for found, verdict in (run(), run()):
            assert found.edited == [SLIDING]
            assert verdict.explained
            assert not re.search("recorded|compilezoo fix|not offered", describe(found, verdict, bundled))


def test_a_budget_says_what_it_left_and_a_resumed_run_finishes_that(run_suite, tmp_path, monkeypatch):
    models = dict.fromkeys(["Healthy", "WrongStaticCache", "WrongOnSecondCall"], TRUE)
    run_case, now = ResultCache.run_case, [0.0]

    def taking_a_minute(cache, *arguments):
        now[0] += 60
        return run_case(cache, *arguments)

    monkeypatch.setattr(ResultCache, "run_case", taking_a_minute)
    for module in ("workflows.suite", "pytest_plugin.session"):
        monkeypatch.setattr(f"compilezoo.{module}.time", type("Clock", (), {"time": lambda: now[0]}))
    options = ("--zoo-report=run.json", "--zoo-retries=0", "--zoo-budget=90")
    _, output = run_suite(*options, models=models, backend="none")
    first = RunRecord.read(tmp_path / "run.json")
    assert (len(first.results), first.complete, "1 of 3 cases were left" in output) == (2, False, True), output

    code, output = run_suite(*options, "--zoo-resume", models=models, backend="none")
    assert (code, "1 ran, 0 reused, 2 kept" in output, "were left" in output) == (1, True, False), output
    assert RunRecord.read(tmp_path / "run.json").complete
    assert "failures by likely cause" in output
