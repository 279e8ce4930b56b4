"""The verdict on the bundled rows, and what those rows must be like."""

from functools import cache
from typing import get_args

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import compilezoo
from compilezoo.catalogue import scenario_named
from compilezoo.registry.bugs import bugs
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case, Environment, Failure, Measurement
from compilezoo.runner.expectations import NOT_MEASURED
from compilezoo.runner.plan import cases_of_cause
from compilezoo.runner.verdict import judge
from compilezoo.terms import BUILT_IN_BACKENDS, STAGES, FailureKind, Symptom
from helpers import TRUE, write_registry
from measurements import failure_of, measurement

ENVIRONMENT = Environment(python="3.11", torch="2.13.0+cpu", transformers="5.27.1")
BACKENDS = {stage: backend for backend, stage in BUILT_IN_BACKENDS.items()}
LLAMA, T5 = "LlamaForCausalLM", "T5ForConditionalGeneration"
DECODER = ("decoder_only", "full_layer")
WRONG = Failure(kind="mismatch", stage="dynamic_cache", symptom="wrong_logits", message="", call=1)
ENCODER_PENALTIES = ("encoder_repetition_penalty", "encoder_no_repeat_ngram_size")
OTHER_VALUES = {
    "part": st.sampled_from(["short_prompts", "chunks", "another_part"]),
    "call": st.integers(1, 9),
    "stage": st.sampled_from(STAGES[:5]),
    "kind": st.sampled_from(get_args(FailureKind)),
    # A GPU's assert stands for a bad index on purpose.
    "symptom": st.sampled_from([None, *(each for each in get_args(Symptom) if each != "device_assert")]),
    "exception": st.sampled_from(["KeyError", "RuntimeError", "OtherError"]),
    "function": st.sampled_from(["StaticLayer.update", "Other.forward"]),
    "in_reference": st.booleans(),
}


@cache
def bundled_rows():
    """No fixture, since Hypothesis would print the whole registry with a failure."""
    registry = load_registry()
    return registry, [(name, row) for name in registry.listings for row in registry.rows(name)]


def case_of(registry, name, scenario, variant="default", **settings):
    """With the backend that its rows were measured with."""
    backend = BACKENDS.get(registry.expected(name, variant).measured[scenario], "none")
    return Case(architecture=name, variant=variant, scenario=scenario, **{"backend": backend} | settings)


def recorded(registry, case):
    """The failures that its rows tell."""
    rows = registry.expected(case.architecture, case.variant).failures
    rows = [row for row in rows if row.scenario == case.scenario and row.dtype in (None, case.dtype)]
    return [failure_of(place) for row in rows if row.stage in case.checked_stages for place in row.split()]


def verdict_on(registry, case, *failures, **details):
    return judge(case, measurement(*failures, **details), registry, ENVIRONMENT)


def test_every_bundled_row_is_exact_and_comes_from_a_measured_scenario():
    bundled, rows = bundled_rows()
    assert [(name, row) for name, row in rows if not row.is_exact or not row.cause] == []
    tables = ((name, row, bundled.expected(name, row.variant)) for name, row in rows)
    assert [(name, row) for name, row, table in tables if not table.has_measured(row.scenario, row.stage)] == []
    assert [
        (name, row)
        for name, row in rows
        if row.by_chance and not all(map(scenario_named(row.scenario).is_by_chance, row.part))
    ] == []


def test_no_bundled_rule_lists_classes(bundled):
    rules = [rule for cause in bundled.cause_tables.values() for rule in cause.known_failures]
    assert rules
    assert [rule for rule in rules if rule.seen_in or rule.spares] == []


@given(st.data())
def test_a_recorded_failure_is_red_once_any_one_field_is_changed(data):
    bundled, rows = bundled_rows()
    name, row = rows[data.draw(st.integers(0, len(rows) - 1))]
    case = case_of(bundled, name, row.scenario, row.variant, dtype=row.dtype or "float32")
    failures = recorded(bundled, case)
    assert verdict_on(bundled, case, *failures).status == "known failure"

    field = data.draw(st.sampled_from(sorted(OTHER_VALUES)))
    changed = data.draw(st.sampled_from(failures)).model_copy(update={field: data.draw(OTHER_VALUES[field])})
    assume(changed.stage in case.checked_stages and changed.pin not in [each.pin for each in failures])
    verdict = verdict_on(bundled, case, *failures, changed)
    assert (verdict.status, verdict.unexpected) == ("unexpected failure", [changed])


@given(st.data())
def test_a_recorded_failure_that_is_gone_from_any_one_part_or_call_is_an_unexpected_pass(data):
    bundled, rows = bundled_rows()
    name, row = rows[data.draw(st.integers(0, len(rows) - 1))]
    assume(not row.by_chance)
    case = case_of(bundled, name, row.scenario, row.variant, dtype=row.dtype or "float32")
    gone = failure_of(data.draw(st.sampled_from(row.split())))
    others = [each for each in recorded(bundled, case) if each != gone]
    verdict = verdict_on(bundled, case, *others, passing=[(gone.part, "static_cache")])
    assert verdict.status == "unexpected pass"
    assert [failure_of(each.row) for each in verdict.missed] == [gone]


def test_a_cause_is_shown_for_exactly_the_classes_in_which_it_is_excused(bundled):
    cause, excused = "processors_read_padding", set()
    failures = [WRONG.model_copy(update={"part": part}) for part in ("no_repeat_ngram_size", *ENCODER_PENALTIES)]
    for name in bundled.listings:
        if "options" in bundled.expected(name).measured:
            verdict = verdict_on(bundled, case_of(bundled, name, "options"), *failures, traits=DECODER)
            excused |= {name for _, expected in verdict.explained if expected.cause == cause}
    assert len(excused) > 100
    (bug,) = (each for each in bugs(bundled) if each.name == cause)
    assert {name for name in bug.names if "." not in name} == excused
    assert {case.architecture for case in cases_of_cause(bundled, cause) if case.variant == "default"} == excused
    by_default = {"cause": cause, "variant": "default"}.items()
    shown = ((each.architecture, row) for each in compilezoo.architectures() for row in each.known_failures)
    assert {name for name, row in shown if by_default <= vars(row).items()} == excused


def test_a_row_of_one_scenario_excuses_nothing_in_another(bundled):
    case = case_of(bundled, T5, "pairs")
    assert any(row.scenario == "chunked_prefill" and row.symptom == WRONG.symptom for row in bundled.rows(T5))
    beams = WRONG.model_copy(update={"part": "beams"})
    assert verdict_on(bundled, case, *recorded(bundled, case), beams).unexpected == [beams]


def test_a_rule_explains_a_failure_only_in_a_class_that_was_not_measured(bundled):
    wrong = WRONG.model_copy(update={"part": "chunks_with_embeds"})
    case = case_of(bundled, LLAMA, "pairs")
    assert verdict_on(bundled, case, wrong, traits=DECODER).status == "unexpected failure"
    verdict = verdict_on(bundled, case.model_copy(update={"architecture": "NewForCausalLM"}), wrong, traits=DECODER)
    assert (verdict.status, verdict.recorded.cause) == ("known failure", "chunks_are_cut_from_ids")
    assert NOT_MEASURED in verdict.recorded.describe()


def test_a_rule_explains_a_failure_only_beyond_the_stage_that_was_measured(bundled):
    never = Failure(kind="never_compiled", stage="dynamo", symptom="no_graph", part="compiled_model", message="")
    case = Case(architecture="GemmaForCausalLM", scenario="context", backend="aot_eager")
    assert bundled.expected(case.architecture).measured["context"] == "static_cache"
    verdict = verdict_on(bundled, case, *recorded(bundled, case), never)
    assert verdict.status == "known failure"
    assert [failure for failure, expected in verdict.explained if not expected.is_measured] == [never]


def test_an_own_entry_leaves_the_bundled_rows_behind(bundled, tmp_path):
    entry = f'[{LLAMA}]\nkind = "decoder-only"\n{TRUE}'
    assert bundled.rows(LLAMA)
    assert load_registry(write_registry(tmp_path, entry, "llama.toml")).rows(LLAMA) == []


def test_a_scenario_that_is_now_refused_misses_its_rows(bundled):
    refused = Measurement.skipped("not_offered", "why").model_copy(update={"traits": list(DECODER)})
    assert judge(case_of(bundled, LLAMA, "pairs"), refused, bundled, ENVIRONMENT).status == "unexpected pass"


@pytest.mark.parametrize(
    ("name", "scenario", "part", "is_expected"),
    [
        (LLAMA, "options", "lookup_near_the_end", True),
        ("ImageGPTForCausalImageModeling", "options", "encoder_repetition_penalty", True),  # a RuntimeError of gather
        (LLAMA, "state", "smaller_batch", False),  # a RuntimeError about shapes, which a GPU raises as the CPU does
    ],
)
def test_a_device_assert_stands_for_a_bad_index_and_for_no_other_error(bundled, name, scenario, part, is_expected):
    case = case_of(bundled, name, scenario, backend="none", device="cuda")
    (raised,) = (each for each in recorded(bundled, case) if (each.part, each.kind) == (part, "exception"))
    late = raised.model_copy(update={"symptom": "device_assert", "exception": "AcceleratorError", "function": "other"})
    assert bool(verdict_on(bundled, case, late).explanation(late)) == is_expected


@pytest.mark.parametrize(("device", "status"), [("cuda", "known failure"), ("cpu", "unexpected failure")])
def test_outputs_that_a_replay_overwrites_are_expected_on_a_gpu_alone(bundled, device, status):
    failure = Failure(
        kind="mismatch", stage="cudagraphs", symptom="overwritten_outputs", part="all_outputs", message=""
    )
    assert verdict_on(bundled, Case(architecture=LLAMA, scenario="outputs", device=device), failure).status == status
