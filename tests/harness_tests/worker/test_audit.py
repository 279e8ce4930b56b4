"""The audit plants what it says, where it applies, and can itself fail."""

import json

import pytest

from compilezoo.catalogue import all_scenarios
from compilezoo.registry.loading import load_registry
from compilezoo.terms import CORE_FAULTS
from compilezoo.workflows.audit import audit_architecture
from helpers import TRUE, scenario_entry, write_registry

UNCOMPILED = [kind for kind in CORE_FAULTS if kind != "compiled_rounding"]
ATTENTION = {"lost_write", "stale_write", "shifted_positions", "swapped_rows"}


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("architecture", "kinds"),
    [
        ("MistralForCausalLM", ATTENTION | {"ignored_padding", "window_off_by_one"}),
        ("WhisperForConditionalGeneration", ATTENTION | {"stale_cross_attention"}),
        ("MambaForCausalLM", {"ignored_padding", "swapped_rows", "stale_recurrent_state"}),
    ],
)
def test_faults_count_only_where_they_execute_and_are_caught(zoo, architecture, kinds):
    audit = audit_architecture(zoo, architecture, UNCOMPILED, seed=0)
    assert {trial.kind for trial in audit.trials} == kinds
    assert all(trial.caught for trial in audit.trials)


def test_every_scenario_has_a_fault():
    assert [scenario.name for scenario in all_scenarios() if not scenario.fault] == ["forward"]


def is_slow(scenario):
    return scenario.needs_compiler or scenario.parse_layout or scenario.name == "whole_generate"


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(each, id=each.fault_name, marks=pytest.mark.slow if is_slow(each) else ())
        for each in all_scenarios()
        if each.fault
    ],
)
def test_scenario_catches_its_fault(zoo, tmp_path, scenario):
    # The scenario must pass without the fault, and the fault must have something to strike.
    others = {
        "attention": "GPT2LMHeadModel",
        "whole_generate": "T5ForConditionalGeneration",
        "experts": "MixtralForCausalLM",
        "media": "LlavaForConditionalGeneration",
        "export_generate": "TraceableGenerate",
    }
    zoo.registry = load_registry(write_registry(tmp_path, scenario_entry("TraceableGenerate")))
    (trial,) = audit_architecture(
        zoo, others.get(scenario.name, "LlamaForCausalLM"), [scenario.fault_name], seed=0
    ).trials
    assert trial.caught


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("architecture", "kind", "caught"),
    [
        ("WhisperForConditionalGeneration", "random_number_drawn", [True]),  # it ignores do_sample
        ("T5ForConditionalGeneration", "cache_in_float8", [True]),  # in float16
        ("MistralForCausalLM", "first_length_kept", []),  # every layer is as long as its window
        ("WhisperForConditionalGeneration", "eager_attention_unmasked", []),  # it never reads that mask
    ],
)
def test_scenario_fault_is_caught_wherever_it_changes_something(zoo, architecture, kind, caught):
    assert [trial.caught for trial in audit_architecture(zoo, architecture, [kind], seed=0).trials] == caught


def test_rounding_when_compiled_is_caught_but_flips_no_token(zoo):
    (trial,) = audit_architecture(zoo, "LlamaForCausalLM", ["compiled_rounding"], seed=0).trials
    assert (trial.caught, trial.caught_by_tokens) == (True, False)
    assert trial.gap < 0.1


def test_blind_spot_is_named_and_fails_the_audit(cli, tmp_path):
    entry = f'[HasADeadLayer]\nkind = "decoder-only"\n{TRUE}\nmodule = "broken_models"'
    code, output = cli("audit", "HasADeadLayer", "--fault=lost_write", "--json=audit.json", entries=entry)
    assert code == 1
    assert "HasADeadLayer misses lost_write in layer 1 of the cache" in output
    (audit,) = json.loads((tmp_path / "audit.json").read_text())["audits"]
    assert [trial["caught"] for trial in audit["trials"]] == [True, False]


def test_model_that_fails_anyway_catches_nothing(cli):
    code, output = cli("audit", "led", "--fault=lost_write")
    assert code == 3
    assert "the check fails with no fault planted" in output
