"""Multimodal models are fed their own media, and the media matter."""

import inspect
import weakref
from typing import get_args

import pytest
import torch

from compilezoo.engine.drivers import STATIC_CACHE
from compilezoo.engine.trace import generate
from compilezoo.registry.loading import load_registry
from compilezoo.results.result import Case
from compilezoo.runner.cases import run_case
from compilezoo.specimens.build import build_specimen
from compilezoo.specimens.builders import find_builder
from compilezoo.specimens.discovery import load_class
from compilezoo.terms import InputBuilder
from helpers import TRUE, write_registry

pytestmark = pytest.mark.usefixtures("reference_versions")


def specimen(name):
    return build_specimen(load_class(name), load_registry().recipe(name))


def run_llava_like(zoo, folder, name):
    entry = f'[{name}]\nkind = "decoder-only"\n{TRUE}\nmodule = "media_models"'
    zoo.registry = load_registry(write_registry(folder, entry))
    return run_case(zoo, Case(architecture=name, backend="none"))[0]


@pytest.mark.parametrize("name", sorted(set(get_args(InputBuilder)) - {"text"}))
def test_every_name_has_its_builder(name):
    assert next(iter(inspect.signature(find_builder(name)).parameters)).endswith("spec")


def test_calls_have_one_shape_and_other_images_that_span_several_tokens():
    qwen = specimen("Qwen2VLForConditionalGeneration")
    first, second, long = (qwen.prompt(call) for call in qwen.calls)
    assert {name: value.shape for name, value in first.items()} == {name: value.shape for name, value in second.items()}
    assert not torch.equal(first["pixel_values"], second["pixel_values"])
    for prompt in (first, second, long):
        is_image = prompt["input_ids"] == qwen.original.config.image_token_id
        assert is_image.sum(dim=1).tolist() == [4, 4]
        assert torch.equal(is_image, prompt["mm_token_type_ids"] == 1)
        assert prompt["attention_mask"][is_image].all()
        assert not prompt["attention_mask"].all()
    assert (long["mm_token_type_ids"] == 2).sum(dim=1).tolist() == [4, 4]


def test_redrawing_one_modality_changes_nothing_else():
    omni = specimen("Qwen2_5OmniThinkerForConditionalGeneration")
    prompt, other = omni.prompt(0), omni.prompt(0, redrawn="audio")
    assert [name for name in prompt if not torch.equal(prompt[name], other[name])] == ["input_features"]


def test_whisper_computes_its_cross_attention_once_and_the_trace_keeps_no_cache():
    whisper, projections, caches = specimen("WhisperForConditionalGeneration"), [], weakref.WeakSet()
    subject = whisper.subject()
    subject.model.model.decoder.layers[0].encoder_attn.k_proj.register_forward_hook(lambda *_: projections.append(1))
    generation = generate(subject, whisper.prompt(0), STATIC_CACHE.options, after_step=caches.add)
    assert (len(projections), generation.decode_steps, len(caches)) == (1, 11, 0)
    assert generation.caches[0].encoder_tokens > generation.caches[0].tokens


@pytest.mark.slow
def test_new_audio_compiles_nothing_in_whisper(zoo):
    result, _ = run_case(zoo, Case(architecture="WhisperForConditionalGeneration", backend="eager"))
    assert (result.outcome, result.inputs) == ("pass", ["audio"])
    assert [(call.graphs, call.executions) for call in result.calls] == [(1, 11), (0, 11)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "inputs", "steps"),
    [
        ("JanusForConditionalGeneration", ["text", "image"], 11),  # its generate() drops logits processors
        ("Blip2ForConditionalGeneration", ["text", "image"], 11),  # an inner model decodes
        ("BarkModel", ["text"], 22),  # two do
        ("PocketTTSForConditionalGeneration", ["text", "audio"], 11),  # it chooses no tokens
    ],
)
def test_loop_of_a_models_own_generate_is_followed(zoo, architecture, inputs, steps):
    result, _ = run_case(zoo, Case(architecture=architecture, backend="eager"))
    assert (result.outcome, result.inputs, result.calls[1].executions) == ("pass", inputs, steps)


def test_model_that_ignores_its_image_proves_nothing(zoo, tmp_path):
    result = run_llava_like(zoo, tmp_path, "IgnoresItsImage")
    assert result.outcome == "error"
    assert "another image moves the tiny model's logits by only 0" in result.failure.message


def test_fault_in_the_image_path_is_found(zoo, tmp_path):
    assert run_llava_like(zoo, tmp_path, "WrongOnlyWithAnImage").failure.kind == "mismatch"


def test_encoder_output_that_fits_the_decoders_cache_is_refused(zoo, tmp_path):
    name = "WhisperForConditionalGeneration"
    entry = f'[{name}]\nkind = "encoder-decoder"\n{TRUE}\nconfig = {{ max_source_positions = 8 }}'
    zoo.registry = load_registry(write_registry(tmp_path, entry))
    assert (
        "8 outputs fit in the decoder's cache"
        in run_case(zoo, Case(architecture=name, backend="none"))[0].failure.message
    )


@pytest.mark.usefixtures("reference_versions")
def test_a_q_former_before_an_encoder_decoder_gets_text_too(zoo):
    result, _ = run_case(zoo, Case(architecture="Blip2ForConditionalGeneration", variant="t5", backend="none"))
    assert (result.outcome, result.inputs) == ("pass", ["text", "image"])
