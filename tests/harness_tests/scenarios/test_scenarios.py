"""What the scenarios run, where they apply, and how their failures meet the registry."""

import json
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilezoo.catalogue.layouts import Sizes
from compilezoo.errors import UsageError
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner import releases
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import Selection, plan_cases
from helpers import TRUE, broken_entry, configure, scenario_entry, write_registry

# The tests of the tiers speak of these alone, so that a new scenario breaks none.
CHEAP = (
    *("no_cache", "padding", "cache_reuse", "multi_turn", "chunked_prefill", "shapes", "beam", "sample", "stopping"),
    *("assisted", "embeds", "outputs", "attention", "half", "memory", "whole_generate", "experts", "context"),
    *("thresholds", "options", "state", "switches", "media"),
)
DEAR = ("pairs", "search", "life", "prefill", "dynamic", "export", "export_onnx", "export_generate", "capture")
SCENARIOS = (*CHEAP, *DEAR)

UNCOMPILED = dict.fromkeys(CHEAP, "none")
ALL_COMPILED = dict.fromkeys(SCENARIOS, "aot_eager") | {"capture": "eager"}
NIGHTLY_FOR_ANY = UNCOMPILED | {"pairs": "none", "experts": "aot_eager", "export": "aot_eager", "capture": "eager"}


@pytest.fixture
def run(zoo, tmp_path):
    def run(name, scenario, backend="none", entries="", **case):
        zoo.registry = load_registry(write_registry(tmp_path / "registry", entries))
        return run_case(zoo, Case(architecture=name, scenario=scenario, backend=backend, **case))

    return run


@pytest.fixture(scope="module")
def tiers(_shared_zoo):
    return {
        tier: plan_cases(_shared_zoo, Selection(device="cpu", tier=tier, scenarios=None))
        for tier in ("commit", "nightly")
    }


def planned(cases, name):
    return {(case.scenario, case.backend) for case in cases if case.name == name and case.scenario in SCENARIOS}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("LlamaForCausalLM", UNCOMPILED | {"prefill": "aot_eager", "capture": "eager"}),
        ("BloomForCausalLM", UNCOMPILED | {"prefill": "aot_eager", "capture": "eager"}),
        ("LlamaForCausalLM.yarn", {}),
        ("MistralForCausalLM", {"capture": "eager"}),
        ("OPTForCausalLM", {"capture": "eager"}),
        ("RwkvForCausalLM", {}),  # unsupported
        ("BarkCoarseModel", {}),  # out of scope
    ],
)
def test_commit_tier_gains_scenarios_on_the_covering_set_and_capture_on_the_supported(tiers, name, expected):
    assert planned(tiers["commit"], name) == set(expected.items())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("T5ForConditionalGeneration", ALL_COMPILED),
        ("BartForConditionalGeneration", ALL_COMPILED),
        ("WhisperForConditionalGeneration", ALL_COMPILED),
        ("OPTForCausalLM", NIGHTLY_FOR_ANY),
        ("RwkvForCausalLM", NIGHTLY_FOR_ANY),
        ("BarkCoarseModel", {}),
    ],
)
def test_nightly_tier_runs_everything_uncompiled_and_a_covering_set_compiled(tiers, name, expected):
    assert planned(tiers["nightly"], name) == set(expected.items())


def test_nightly_tier_leaves_no_class_out_compiles_few_and_runs_no_case_twice(tiers, bundled):
    cases = tiers["nightly"]
    in_scope = {name for name, listing in bundled.listings.items() if not listing.entry.out_of_scope}
    for scenario in SCENARIOS:
        mine = [case for case in cases if case.scenario == scenario]
        compiled = {case.architecture for case in mine if case.backend != "none"}
        assert compiled == in_scope if scenario in ("capture", "experts", "export") else len(compiled) < 20
        if scenario in (*CHEAP, "pairs"):
            assert {case.architecture for case in mine} >= in_scope
    assert set(Counter(case.key for case in cases).values()) == {1}
    assert {case.dtype for case in cases if case.scenario == "half"} == {"bfloat16", "float16"}


def test_a_backend_compiles_every_scenario(zoo):
    cases = plan_cases(zoo, Selection(["opt"], "cpu", "inductor", "nightly", scenarios=None))
    assert {case.backend for case in cases} == {"inductor"}
    assert {case.scenario for case in cases} >= {"forward", *SCENARIOS}


@pytest.mark.usefixtures("reference_versions")
def test_result_says_which_paths_ran(run):
    result, _ = run("MistralForCausalLM", "assisted")
    assert (result.outcome, result.paths) == ("not_applicable", ["dynamic_cache"])
    assert [part.outcome for part in result.parts] == ["pass", "not_applicable"]
    assert "can be cropped" in result.notes[0]
    result, _ = run("LlamaForCausalLM", "no_cache", "eager")
    assert (result.paths, result.graphs) == (["dynamic_cache", "static_cache", "dynamo"], 1)


@pytest.mark.usefixtures("reference_versions")
def test_each_implementation_of_experts_is_a_part(run):
    result, _ = run("MixtralForCausalLM", "experts")
    assert {part.name for part in result.parts if part.outcome == "pass"} == {
        "eager_experts",
        "batched_mm",
        "grouped_mm",
    }
    assert run("LlamaForCausalLM", "experts")[0].outcome == "not_applicable"


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("name", "reason"),
    [("BlipForConditionalGeneration", "from text alone"), ("HeliumForCausalLM", "none of the layouts")],
)
def test_the_search_blames_no_model_for_a_call_that_it_never_took(run, zoo, name, reason):
    configure(zoo, layout="prompt=2,heads=2,kv_heads=1")
    result, _ = run(name, "search")
    assert (result.outcome, reason in result.skip.reason) == ("not_applicable", True)


def test_scenario_that_compared_nothing_is_no_pass(run):
    result, _ = run("WhisperForConditionalGeneration", "padding")
    assert (result.outcome, result.notes) == ("not_applicable", ["its prompt is not tokens with a padding mask"])


def test_fault_of_every_cache_escapes_the_core_check_only(run):
    entry = broken_entry("WrongDynamicCache")
    assert run("WrongDynamicCache", "forward", entries=entry)[0].outcome == "pass"
    assert str(run("WrongDynamicCache", "no_cache", entries=entry)[0].failure.pin) == "mismatch at dynamic_cache"
    result, _ = run("WrongDynamicCache", "sample", entries=entry)
    assert (result.outcome, result.paths) == ("pass", ["static_cache"])


@pytest.mark.parametrize(("flag", "status"), [(TRUE, "unexpected failure"), (None, "known failure")])
def test_failure_of_the_core_check_is_recorded_once_for_all_scenarios(run, flag, status):
    flag = (
        flag or 'supports_static_cache = false\nreason = "Planted."\nfailure = {kind="mismatch", stage="static_cache"}'
    )
    result, verdict = run("WrongStaticCache", "padding", entries=broken_entry("WrongStaticCache", flag))
    assert (result.failure.is_from_core, verdict.status) == (True, status)


def test_known_failure_of_one_part_hides_no_other(run):
    def entry(*parts):
        failure = f'{{ kind = "mismatch", stage = "static_cache", part = {list(parts)} }}'
        known = f'known_failures = [{{ scenario = ["Beam", " padding"], reason = "Planted.", failure = {failure} }}]'
        return broken_entry("IgnoresPadding") + known

    both = entry("padded_row", "padded_batch_of_one")
    assert run("IgnoresPadding", "padding", entries=both)[1].status == "known failure"
    result, verdict = run("IgnoresPadding", "padding", entries=entry("padded_row"))
    assert (verdict.status, result.failure.part) == ("unexpected failure", "padded_batch_of_one")
    assert run("Healthy", "beam", entries=both.replace("IgnoresPadding", "Healthy"))[1].status == "unexpected pass"


@pytest.mark.usefixtures("reference_versions")
def test_a_shared_cause_hides_no_other_part_or_path(run):
    result, verdict = run(
        "NoEagerAttentionWhenCompiled", "attention", "eager", scenario_entry("NoEagerAttentionWhenCompiled")
    )
    assert [(each.part, each.stage) for each in verdict.unexpected] == [("eager", "dynamo")]
    assert result.failure == verdict.unexpected[0]
    assert ("flex_unpadded", "static_cache") in {(each.part, each.stage) for each in result.failures}


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("name", "variant", "scenario", "backend"),
    [("MistralForCausalLM", "no_window", "attention", "none"), ("Gemma2ForCausalLM", "default", "export", "eager")],
)
def test_a_rule_covers_what_no_tier_runs(run, name, variant, scenario, backend):
    _, verdict = run(name, scenario, backend, variant=variant)
    assert (verdict.status, verdict.recorded.is_measured) == ("known failure", variant == "default")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("HoldsCacheTwice", "pile up beside the cache"),
        ("HoldsStaticCacheTwice", "held throughout, beside the cache"),
        ("KeepsPrefillLogits", "prefill's logits are still held"),
        ("KeepsEveryStep", "pile up beside the cache"),
        ("LeavesBytesBehind", "40,000 bytes stay alive after the call"),
    ],
)
def test_memory_names_each_kind_of_waste(run, name, message):
    result, _ = run(name, "memory", entries=scenario_entry(name))
    assert result.failure.kind == "memory"
    assert message in result.failure.message


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize("name", ["Moshi", "KyutaiSpeechToText"])
def test_a_codecs_lazy_tables_and_buffers_are_no_leak(run, name):
    assert run(f"{name}ForConditionalGeneration", "memory")[0].outcome == "pass"


def test_half_precision_needs_a_cache_of_that_dtype(run):
    result, _ = run("CachesInFloat32", "forward", dtype="bfloat16", entries=scenario_entry("CachesInFloat32"))
    assert result.failure.message == "the cache holds torch.float32, not torch.bfloat16"
    assert run("LlamaForCausalLM", "beam", dtype="bfloat16")[0].outcome == "not_applicable"


@pytest.mark.slow
def test_search_shrinks_a_failure_and_the_command_replays_it(cli, tmp_path):
    check = ("check", "WrongFromFiveTokens", "--scenario=search", "--backend=none")
    code, output = cli(*check, "--json=run.json", entries=scenario_entry("WrongFromFiveTokens"))
    (result,) = json.loads((tmp_path / "run.json").read_text())["results"]
    smallest = "batch=3,prompt=5,new=2,heads=2,kv_heads=1"
    assert (code, result["failure"]["layout"]) == (1, smallest)
    assert f"--layout {smallest}" in output
    assert cli(*check, f"--layout={smallest}")[0] == 1
    assert cli(*check, "--layout=batch=3,prompt=4")[0] == 0


@given(st.builds(Sizes, *[st.integers(2, 48)] * 3, st.integers(0, 1), *[st.integers(0, 48)] * 4))
def test_layout_survives_the_command_line(layout):
    assert Sizes.parse(str(layout)) == layout


@pytest.mark.parametrize(
    ("text", "cause"), [("btach=1", "Did you mean 'batch'"), ("batch=-1", "whole number"), ("padding=1", "longer")]
)
def test_bad_layout_is_one_line(cli, text, cause):
    code, output = cli("check", "llama", "--scenario=search", f"--layout={text}")
    assert (code, output.count("\n")) == (2, 1)
    assert cause in output


@pytest.mark.parametrize(
    ("version", "for_suite", "message"),
    [
        ("5.8.1", False, "needs transformers 5.9 or later"),
        ("5.16.1", True, "works back to 5.9"),
        ("5.17.0.dev0", True, ""),
    ],
)
def test_old_release_gets_a_clear_message(tmp_path, monkeypatch, version, for_suite, message):
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers" / "__init__.py").write_text(f'__version__ = "{version}"\n')
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "transformers", raising=False)
    if message:
        with pytest.raises(UsageError, match=message):
            releases.require_releases(for_suite=for_suite)
    else:
        assert str(releases.installed("transformers")) == "5.17.0"
        releases.require_releases(for_suite=for_suite)
