"""The covering array meets every pair, drafts are accepted and rejected, and wrong sampling with drafts shows."""

from itertools import combinations, product

import pytest
import torch
import transformers
from transformers import GenerationMixin
from transformers.generation import candidate_generator, utils

from compilezoo.engine.covering import covering_array
from compilezoo.scenarios.pairs import FACTORS, INVALID
from compilezoo.scenarios.tokenizer import piece_tokenizer, tiny_tokenizer
from tiny_llama import SIZES, failures_of, measured

pytestmark = pytest.mark.usefixtures("reference_versions")


def test_every_valid_pair_meets_in_a_few_rows():
    rows = covering_array(FACTORS, INVALID)
    valid = {pair for factors in combinations(FACTORS, 2) for pair in product(*factors)} - set(INVALID)
    assert {pair for row in rows for pair in combinations(row, 2)} == valid
    assert len(rows) < len(valid) / 3


@pytest.mark.slow
def test_a_fault_that_needs_three_features_is_named_after_them_and_hides_no_pair(monkeypatch):
    passing = [part.name.split("_with_") for part in measured("pairs").parts if part.outcome == "pass"]
    assert any({"beams", "chunks", "own_cache"} < set(features) for features in passing)
    generate = GenerationMixin.generate

    def faulty(model, **options):
        if options.get("num_beams") and options.get("prefill_chunk_size") and options.get("cache") is not None:
            raise ZeroDivisionError
        return generate(model, **options)

    monkeypatch.setattr(GenerationMixin, "generate", faulty)
    found = measured("pairs")
    assert {each.part for each in found.failures if each.exception == "ZeroDivisionError"} == {
        "beams_with_chunks_with_own_cache"
    }
    still = [part.name.split("_with_") for part in found.parts if part.outcome == "pass"]
    assert pairs_in(still) >= pairs_in(passing)


def pairs_in(rows):
    return {pair for row in rows for pair in combinations(row, 2)}


@pytest.mark.parametrize("way", ["assistant", "lookup", "early_exit", "other_tokenizer", "finer_tokenizer"])
def test_each_way_has_a_draft_accepted_and_one_rejected(monkeypatch, way):
    accepted, rejected = [], []
    for drafter in (candidate_generator.AssistedCandidateGenerator, candidate_generator.PromptLookupCandidateGenerator):

        def note(_drafter, _tokens, scores, matches):
            accepted.append(int(matches))
            rejected.append(scores.shape[1] - 1 - int(matches))

        monkeypatch.setattr(drafter, "update_candidate_strategy", note)
    assert not failures_of("pairs", way)
    assert any(accepted)
    assert any(rejected)


def keep_every_draft(tokens, logits, length, new_logits, **_):
    return torch.cat([tokens[:, -length:], new_logits[:, -1].softmax(-1).multinomial(1)], dim=1), length


def redraw_from_the_model(tokens, logits, length, new_logits, **_):
    """After a rejection, it is right to draw from what the model has more of than the drafter."""
    draft, model = tokens[0, -1], new_logits[0].softmax(-1)
    if torch.rand(()) <= model[0, draft] / logits[0, 0].softmax(-1)[draft]:
        return torch.stack([draft, model[1].multinomial(1)[0]])[None], 1
    return model[:1].multinomial(1), 0


@pytest.mark.parametrize("fault", [None, keep_every_draft, redraw_from_the_model])
def test_sampling_with_drafts_is_judged_by_its_distribution(monkeypatch, fault):
    if fault:
        monkeypatch.setattr(utils, "_speculative_sampling", fault)
    symptoms = [failure.symptom for failure in failures_of("pairs", "assistant_distribution").values()]
    assert symptoms == (["wrong_sequences"] if fault else [])


def test_the_finer_tokenizer_cuts_a_prompt_into_twice_as_many_tokens():
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, num_attention_heads=4, pad_token_id=0))
    text, pieces = tiny_tokenizer(model).decode(list(range(24, 128))), piece_tokenizer(model)
    tokens = pieces(text)["input_ids"]
    assert (len(tokens), pieces.decode(tokens)) == (2 * 104, text)
