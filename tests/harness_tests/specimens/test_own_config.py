"""A user's config.json: read as it was saved, and shrunk with its switches."""

import json

import pytest
import transformers

from compilezoo.errors import UsageError
from compilezoo.protocol.source import Source
from compilezoo.results.result import Case
from compilezoo.specimens.own import open_source

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "hidden_act": "gelu_new",
    "attention_bias": True,
    "tie_word_embeddings": True,
    "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    "torch_dtype": "bfloat16",
    "eos_token_id": 49000,
    "vocab_size": 49152,
}
CLEAN = json.dumps(LLAMA, indent=2)


@pytest.fixture
def shrunk(tmp_path, bundled):
    def shrink(saved):
        if isinstance(saved, transformers.PreTrainedConfig):
            saved = saved.to_json_string().encode()
        (path := tmp_path / "config.json").write_bytes(
            saved if isinstance(saved, bytes) else json.dumps(saved).encode()
        )
        own = open_source(Source(origin="config", name="mine", path=path))
        name = own.model_class.__name__
        return own.specimen(bundled.recipe(name), Case(architecture=name)).original, own.notes

    return shrink


def test_sizes_shrink_and_switches_stay(shrunk):
    model, notes = shrunk(LLAMA)
    config = model.config
    assert (config.hidden_size, config.num_hidden_layers, config.vocab_size, notes) == (32, 2, 128, [])
    assert (config.hidden_act, config.rope_parameters["rope_type"]) == ("gelu_new", "linear")
    assert model.model.layers[0].self_attn.q_proj.bias is not None
    assert model.lm_head.weight is model.model.embed_tokens.weight


@pytest.mark.parametrize(
    ("heads", "tiny_heads"), [((9, 3, 64), (4, 2, 8)), ((9, 9, 64), (4, 4, 8)), ((3, 1, 128), (4, 1, 16))]
)
def test_heads_keep_their_proportions(shrunk, heads, tiny_heads):
    keys = ("num_attention_heads", "num_key_value_heads", "head_dim")
    config = shrunk(LLAMA | dict(zip(keys, heads, strict=True)))[0].config
    assert tuple(getattr(config, key) for key in keys) == tiny_heads


def test_a_window_that_is_off_stays_off_and_one_that_is_on_rolls(shrunk):
    windows = [
        shrunk({"model_type": "mistral", "sliding_window": size})[0].config.sliding_window for size in (None, 99)
    ]
    assert windows == [None, 8]


def test_the_registry_turns_on_no_part_that_the_config_lacks(shrunk):
    config = transformers.GraniteMoeHybridConfig(
        num_hidden_layers=6, layer_types=["full_attention"] * 6, position_embedding_type="nope"
    )
    model, notes = shrunk(config)
    assert (set(model.config.layer_types), model.config.position_embedding_type) == ({"full_attention"}, "nope")
    assert notes == []


def test_an_entry_still_mends_sizes(shrunk):
    assert shrunk(transformers.ZambaConfig())[0].config.layers_block_type.count("hybrid") == 2


def test_a_sub_config_keeps_its_class_and_switches(shrunk):
    saved = {"model_type": "llava", "text_config": {"model_type": "Qwen2", "hidden_act": "ReLU", "dtype": "bfloat16"}}
    model, _ = shrunk(saved)
    assert (type(model.config.text_config).__name__, model.config.text_config.hidden_act) == ("Qwen2Config", "relu")
    assert {str(weight.dtype) for weight in model.parameters()} == {"torch.float32"}


def test_factors_for_each_frequency_are_cut_to_the_tiny_head(shrunk):
    rope = {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [2.0] * 48}
    model, _ = shrunk({"model_type": "phi3", "max_position_embeddings": 131072, "rope_scaling": rope})
    assert model.config.rope_parameters["long_factor"] == [2.0] * 4


def test_what_is_not_kept_is_said(shrunk):
    lost = {"quantization_config": {"quant_method": "awq"}, "attn_implementation": "someone/kernel"}
    first, second, third = shrunk(LLAMA | lost)[1]
    assert third.startswith("quantization was not checked")
    assert first.startswith("attn_implementation someone/kernel is left out")
    assert second == "the tiny model differs from this config in quantization_config"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace('"llama"', '"LLaMA"').replace("LlamaFor", "LLaMAFor").encode(),
        CLEAN.replace("gelu_new", "GELU_New").replace("linear", "Linear").replace("bfloat", "BFloat").encode(),
        CLEAN.replace('": "', '": " ').replace('",', '\u00a0",').replace('bias"', 'bias "').encode(),
    ],
    ids=["bom", "utf-16", "crlf", "case of names", "case of values", "spaces"],
)
def test_a_config_as_people_save_it_gives_the_same_model(shrunk, saved):
    (model, notes), (clean, _) = shrunk(saved), shrunk(LLAMA)
    assert (type(model), model.config.to_dict(), notes) == (type(clean), clean.config.to_dict(), [])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN[:80].encode(), "not valid JSON, or cut short"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "model_type: is missing"),
        (LLAMA | {"model_type": "lama"}, "model_type: .* has no 'lama'. Did you mean 'llama'"),
        (LLAMA | {"architectures": "Llama"}, "architectures: must be a list"),
        (LLAMA | {"hidden_size": "wide"}, "hidden_size"),
        (LLAMA | {"architectures": ["LlamaForSequenceClassification"]}, "cannot generate"),
        ({"model_type": "vit"}, "names no class that generates"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_gets_one_line(shrunk, saved, message):
    with pytest.raises(UsageError, match=message) as raised:
        shrunk(saved)
    assert "\n" not in str(raised.value)
