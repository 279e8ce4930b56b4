"""One answer for each model, in `show`, the support table and `support()`."""

import pytest

import compilezoo
from compilezoo.registry.names import classes_named
from compilezoo.reports.answer import answer_for
from compilezoo.reports.answer_text import describe_answer, describe_limit
from compilezoo.reports.support import escape, support_table
from records import record, result

MISTRAL = "MistralForCausalLM"


def causes(limits):
    return {limit.cause for limit in limits}


def test_every_cause_that_a_row_names_has_a_trigger(bundled):
    named = bundled.rows_by_cause.keys() & bundled.cause_tables.keys()
    assert [name for name in named if not bundled.cause_tables[name].trigger] == []


def test_every_answer_agrees_with_its_flag_holds_each_cause_once_and_fits_a_screen(bundled):
    for name, listing in bundled.listings.items():
        answer = answer_for(bundled, name)
        assert answer.safe == {True: "yes", False: "no", None: "not measured"}[listing.entry.supports_static_cache]
        limits = (*answer.because, *answer.unless, *answer.in_eager, *answer.shared)
        assert sorted(each.reason for each in limits) == sorted({bundled.reason(row) for row in bundled.rows(name)})
        assert sum(len(line) // 120 + 1 for line in describe_answer(answer, bundled).splitlines()) <= 24


def test_a_models_own_limits_stand_apart_from_eager_bugs_and_shared_ones(bundled):
    mistral, llama4 = answer_for(bundled, MISTRAL), answer_for(bundled, "Llama4ForCausalLM")
    assert "sliding_length_is_an_int" in causes(mistral.unless)
    assert {"reset_keeps_batch_size", "processors_read_padding"} <= causes(mistral.shared)
    assert (llama4.safe, llama4.because[0].severity) == ("no", "slow")
    assert "llama4_temperature_counts_padding" in causes(llama4.in_eager)
    assert answer_for(bundled, "Gemma2ForCausalLM").serving["continuous_batching"] == "no"
    assert (mistral.serving["continuous_batching"], mistral.devices) == ("yes", ("cpu",))


def test_a_silent_warning_is_the_exception_among_safe_models(bundled):
    safe = [answer for name in bundled.listings if (answer := answer_for(bundled, name)).safe == "yes"]
    assert sum(any(limit.severity == "silent" for limit in answer.unless) for answer in safe) < len(safe) / 3


def test_show_the_table_and_python_give_one_answer(cli, bundled):
    answer = compilezoo.support(MISTRAL).answer
    worst = describe_limit(answer.unless[0])
    code, output = cli("show", "mistral")
    assert (code, answer.headline in output, worst in output) == (0, True, True)
    assert answer.shared[0].trigger not in output
    assert describe_limit(answer.shared[0]) in cli("show", "mistral", "--all")[1]
    assert f"| {MISTRAL} | yes | {escape(worst)}" in support_table(record(result(MISTRAL)), bundled)


@pytest.mark.parametrize(
    ("name", "first", "is_guess"),
    [
        ("Llama-4", "Llama4ForCausalLM", False),
        ("GPT 2", "GPT2LMHeadModel", False),
        ("meta-llama/Meta-Llama-3-8B", "LlamaForCausalLM", True),
        ("Qwen/Qwen2.5-VL-7B-Instruct", "Qwen2_5_VLForConditionalGeneration", True),
        ("google/gemma-2b", "GemmaForCausalLM", True),
        ("google/gemma-2-9b-it", "Gemma2ForCausalLM", True),
    ],
)
def test_names_as_people_type_them(bundled, name, first, is_guess):
    found, guessed = classes_named(bundled, name)
    assert (first in found, guessed) == (True, is_guess)


@pytest.mark.parametrize("name", ["Qwen/Qwen3-30B-A3B", "meta-llama/Llama-3.2-11B-Vision", "someone/fine-tune"])
def test_an_id_whose_family_is_not_plain_is_refused(cli, name):
    code, output = cli("show", name)
    assert (code, "does not tell its architecture" in output) == (2, True)


def test_show_takes_a_cause(cli):
    code, output = cli("show", "live-query-offset")
    assert (code, "compilezoo fix live_query_offset" in output, len(output.splitlines()) < 12) == (0, True, True)
