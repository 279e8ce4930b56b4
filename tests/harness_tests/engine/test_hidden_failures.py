"""A recorded failure, an exception or a shared reference must not hide a second fault."""

import pytest
import torch
import transformers
from transformers import GenerationMixin

from compilezoo.catalogue.layouts import Life
from compilezoo.engine.calls import Part
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.measuring import measure
from compilezoo.engine.run import Engine
from compilezoo.results.result import Case, Environment
from compilezoo.runner.cases import run_case
from compilezoo.runner.verdict import judge
from compilezoo.scenarios.lives import part_for
from compilezoo.scenarios.preparing import scenario_function
from compilezoo.specimens.build import build_specimen

pytestmark = pytest.mark.usefixtures("reference_versions")

LLAMA, T5 = "LlamaForCausalLM", "T5ForConditionalGeneration"
ENVIRONMENT = Environment(python="3.11", torch="2.13.0", transformers="5.27.1")


@pytest.fixture
def fixture_of(bundled):
    def fixture_of(name, variant="default"):
        return Fixture(build_specimen(getattr(transformers, name), bundled.recipe(name, variant)))

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield fixture_of
    torch.set_num_threads(threads)


@pytest.fixture
def check(fixture_of, bundled):
    """In this process, so that a test can plant its fault in transformers. The bundled rows judge."""

    def check(name, scenario, *parts, variant="default"):
        fixture = fixture_of(name, variant)
        found = measure(Engine(fixture), scenario_function(scenario), parts)
        assert {part.name for part in found.parts} == set(parts)
        case = Case(architecture=name, variant=variant, scenario=scenario, backend="none")
        return found, judge(case, found.model_copy(update={"traits": fixture.traits}), bundled, ENVIRONMENT)

    return check


def new(verdict):
    return {(failure.part, failure.symptom or failure.exception) for failure in verdict.unexpected}


def flip_repeated_rows(monkeypatch):
    expand = GenerationMixin._expand_inputs_for_generation

    def flipping(*arguments, **keywords):
        tokens, others = expand(*arguments, **keywords)
        if "encoder_outputs" not in others:
            return tokens.flip(0), others
        others["encoder_outputs"]["last_hidden_state"] = others["encoder_outputs"]["last_hidden_state"].flip(0)
        return tokens, others

    monkeypatch.setattr(GenerationMixin, "_expand_inputs_for_generation", flipping)


@pytest.mark.parametrize("name", [T5, LLAMA])
@pytest.mark.parametrize(
    ("scenario", "part"), [("beam", "beams_of_each_row"), ("sample", "samples_of_each_row"), ("pairs", "beams")]
)
def test_beams_and_samples_that_read_another_row_are_red(check, monkeypatch, name, scenario, part):
    assert not new(check(name, scenario, part)[1])
    flip_repeated_rows(monkeypatch)
    assert new(check(name, scenario, part)[1]) == {(part, "wrong_logits")}


def test_a_recorded_exception_that_turns_into_wrong_logits_is_red(check, monkeypatch):
    assert not new(check(LLAMA, "pairs", "chunks_with_embeds")[1])
    generate = GenerationMixin.generate

    def without_chunks_and_mask(model, **options):
        if options.pop("prefill_chunk_size", None):
            options["attention_mask"] = torch.ones_like(options["attention_mask"])
        return generate(model, **options)

    monkeypatch.setattr(GenerationMixin, "generate", without_chunks_and_mask)
    assert new(check(LLAMA, "pairs", "chunks_with_embeds")[1]) == {("chunks_with_embeds", "wrong_logits")}


@pytest.mark.parametrize(("scenario", "part"), [("no_cache", "short_prompt"), ("options", "lookup")])
def test_logits_before_an_exception_are_compared(check, monkeypatch, scenario, part):
    update = transformers.StaticLayer.update

    def rounding_and_then_raising(layer, keys, values, *rest, **named):
        layer.updates = getattr(layer, "updates", 0) + 1
        if layer.updates == 3:
            raise KeyError("planted")
        return update(layer, keys, values.bfloat16().float(), *rest, **named)

    monkeypatch.setattr(transformers.StaticLayer, "update", rounding_and_then_raising)
    assert new(check(LLAMA, scenario, part)[1]) == {(part, "wrong_logits"), (part, "KeyError")}


def test_right_logits_before_an_exception_are_no_second_failure(check):
    found, _ = check(LLAMA, "state", "smaller_batch")
    assert [failure.kind for failure in found.failures] == ["exception"]


def test_each_call_that_fails_is_kept(check, monkeypatch):
    update = transformers.StaticLayer.update
    monkeypatch.setattr(
        transformers.StaticLayer, "update", lambda layer, keys, values, *_, **__: update(layer, keys, -values)
    )
    found, _ = check(LLAMA, "multi_turn", "three_turns")
    assert [failure.call for failure in found.failures] == [1, 2, 3]


def test_a_pair_keeps_its_failure_where_one_of_its_features_fails_alone(check):
    found, _ = check(T5, "pairs", "chunks", "beams_with_chunks")
    assert {failure.part for failure in found.failures} == {"chunks", "beams_with_chunks"}


def test_what_a_long_call_leaves_in_dynamic_rope_shows_in_a_part_of_its_own(check, monkeypatch):
    parts = ("positions_under_after_longer", "positions_met_after_longer")
    found, verdict = check(LLAMA, "thresholds", *parts, variant="dynamic_rope")
    assert ({failure.part for failure in found.failures}, new(verdict)) == ({parts[1]}, set())

    rotary = transformers.models.llama.modeling_llama.LlamaRotaryEmbedding
    never_reset = property(lambda _: 0, lambda *_: None)
    monkeypatch.setattr(rotary, "original_max_seq_len", never_reset, raising=False)
    assert new(check(LLAMA, "thresholds", *parts, variant="dynamic_rope")[1]) == {(parts[0], "wrong_logits")}


def test_chunks_of_an_encoder_decoder_are_checked_beside_the_cut_mask(check, monkeypatch):
    assert check(T5, "chunked_prefill", "short_source")[0].outcome == "pass"
    update = transformers.Cache.update

    def reversing(cache, keys, values, layer, *rest, **named):
        is_later_chunk = keys.shape[-2] > 1 and cache.get_seq_length(layer) > 0
        return update(cache, keys, values.flip(-2) if is_later_chunk else values, layer, *rest, **named)

    monkeypatch.setattr(transformers.Cache, "update", reversing)
    assert new(check(T5, "chunked_prefill", "short_source")[1]) == {("short_source", "wrong_logits")}


def test_a_penalty_is_checked_beside_the_padding_that_it_counts(check, monkeypatch):
    assert check(LLAMA, "options", "penalties_unpadded")[0].outcome == "pass"
    penalty = transformers.EncoderRepetitionPenaltyLogitsProcessor
    create = penalty.__init__

    def with_another_rows_prompt(processor, penalty, encoder_input_ids):
        create(processor, penalty, encoder_input_ids.flip(0))

    monkeypatch.setattr(penalty, "__init__", with_another_rows_prompt)
    assert new(check(LLAMA, "options", "penalties_unpadded")[1]) == {("penalties_unpadded", "wrong_logits")}


@pytest.mark.parametrize("name", [LLAMA, T5, "LlavaForConditionalGeneration"])
def test_no_batch_holds_a_row_twice(fixture_of, name):
    fixture = fixture_of(name)
    parts = [part for scenario in ("shapes", "state", "export") for part in scenario_function(scenario)(fixture)]
    parts.append(part_for(fixture, Life(("three_rows", "continue"))))
    calls = [call for part in parts if isinstance(part, Part) for call in part.calls]
    assert sum(call.rows == 3 for call in calls) == 6
    for call in calls:
        for rows in (call.inputs[key] for key in ("input_ids", "pixel_values") if key in call.inputs):
            assert len(rows.unique(dim=0)) == len(rows)


def test_a_kernel_that_the_machine_lacks_is_not_run_and_its_row_is_not_missed(check, monkeypatch):
    def lacking(*_, **__):
        raise RuntimeError("could not create a primitive descriptor for the LSTM forward propagation primitive. Run")

    monkeypatch.setattr(transformers.StaticLayer, "update", lacking)
    found, verdict = check(LLAMA, "state", "smaller_batch")
    assert (found.outcome, found.skip.kind, verdict.status) == ("not_run", "missing_kernel", "not run")


def test_a_transducer_is_green_whatever_kernels_the_processor_has(zoo):
    for scenario, status in (("context", "known failure"), ("life", "not applicable")):
        assert (
            run_case(zoo, Case(architecture="ParakeetForRNNT", scenario=scenario, backend="none"))[1].status == status
        )


def test_steps_of_growing_logits_before_an_exception_are_no_harness_error(zoo):
    result, verdict = run_case(zoo, Case(architecture="ParakeetForRNNT", scenario="whole_generate", backend="none"))
    assert verdict.agrees, result.failure


@pytest.mark.parametrize(
    ("name", "scenario", "part"),
    [
        ("PocketTTSForConditionalGeneration", "sample", "samples_of_each_row"),
        ("Qwen3OmniMoeTalkerForConditionalGeneration", "sample", "samples_of_each_row"),
        ("VibeVoiceAsrForConditionalGeneration", "options", "penalties_unpadded"),
    ],
)
def test_a_model_that_draws_noise_is_not_held_against_each_row_alone(check, name, scenario, part):
    found, _ = check(name, scenario, part)
    assert (found.outcome, found.skip.reason.startswith("it draws random numbers")) == ("not_applicable", True)


def test_padding_is_not_taken_off_text_that_is_aligned_with_audio(check):
    found, _ = check("VoxtralRealtimeForConditionalGeneration", "options", "repetition_penalty")
    assert (found.outcome, found.skip.reason) == ("not_applicable", "its entry says that `padding` does not apply")
