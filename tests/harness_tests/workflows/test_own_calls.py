"""`check` on the calls that a user makes."""

import json
import os
import re

import peft
import pytest
import soundfile
import torch
import transformers
from PIL import Image

import compilezoo
from checkpoints import WrongLate, save_checkpoint, small_model, words
from compilezoo.results.record import RunRecord
from compilezoo.scenarios.context import peft_settings
from compilezoo.scenarios.tokenizer import tiny_tokenizer
from one_server import share_server
from pages import code_blocks, commands
from pytest_process import run_command

TEMPLATE = "{% for each in messages %}w1111 {{ each.content }} {% endfor %}"


@pytest.fixture
def check_apart(cli, tmp_path):
    """With a fork server of its own, which finds files from this test's folder."""

    def run(*arguments):
        (record := tmp_path / "run.json").unlink(missing_ok=True)
        code, output = cli("check", *arguments, f"--json={record}")
        return code, output, RunRecord.read(record).results[0] if record.exists() else None

    return run


@pytest.fixture
def check(check_apart, zoo, monkeypatch):
    share_server(monkeypatch, zoo)
    return check_apart


def run_code(result, **names):
    """Gives the tokens that the printed code generates, having seen that it compiles."""
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    exec(result.shipping.code, names)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    return names["output"].tolist()


def test_calls_run_in_order_and_the_answer_ends_with_code_that_works(check, tmp_path):
    save_checkpoint(tmp_path / "m", chat_template=TEMPLATE)
    calls = [{"prompt": [words(3), words(2)]}, {"prompt": [words(2)] * 5}, {"prompt": [words(9)] * 5}]
    (tmp_path / "calls.json").write_text(json.dumps(calls))
    code, output, result = check("./m", "--calls=calls.json", "--generate=repetition_penalty=1.5", "--backend=eager")
    assert (code, result.scenario, len(result.paths)) == (0, "calls", 3), output
    assert [words.split(". ")[0] for words in result.shipping.recompiles] == [
        "call 2: the batch went from 2 to 5",
        "call 3: the cache's length went from 9 to 15",
    ]
    assert "Pass max_cache_len=15 in every call" in output
    assert re.search(r"compile +[\d.]+ s, which (pays after|never pays)", output)
    assert output.split("\n\n")[-2].endswith("compile_config=compiled)")

    model = transformers.LlamaForCausalLM.from_pretrained("m")
    tokens = torch.tensor([[15, 20, 21, 22], [0, 15, 20, 21]])
    assert run_code(result) == model.generate(tokens, attention_mask=tokens > 0, repetition_penalty=1.5).tolist()


@pytest.mark.slow
def test_the_advice_avoids_the_recompile(check, tmp_path):
    save_checkpoint(tmp_path / "m")
    prompts = ["./m", "--backend=eager", f"--prompt={words(2)}", f"--prompt={words(9)}"]
    (advice,) = check(*prompts)[2].shipping.recompiles
    setting = re.search(r"max_cache_len=\d+", advice)[0]
    assert check(*prompts, "--generate", setting)[2].shipping.recompiles == []


def test_a_late_mismatch_shows_both_texts_and_where_they_part(zoo, monkeypatch):
    share_server(monkeypatch, zoo)
    model = small_model(WrongLate)
    calls = [{"prompt": words(3)}, {"prompt": words(4), "max_new_tokens": 20}]
    report = compilezoo.check(model, calls=calls, tokenizer=tiny_tokenizer(model), backend="none")
    failure = report.results[0].failure
    assert (failure.stage, failure.divergence.call, failure.divergence.step) == ("static_cache", 2, 18)
    expected, got = failure.texts.reference.split(), failure.texts.candidate.split()
    inputs = tiny_tokenizer(model)(words(4), return_tensors="pt")
    eager = model.generate(**inputs, max_new_tokens=20)[:, 4:]
    assert [failure.texts.reference] == tiny_tokenizer(model).batch_decode(eager, skip_special_tokens=True)
    assert (expected[:15] == got[:15], expected == got) == (True, False)
    assert "they part  after" in str(report)


@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": True, "top_p": 0.9, "num_return_sequences": 2},
        {"num_beams": 3, "do_sample": True},
        {"prompt_lookup_num_tokens": 3},
        {"prefill_chunk_size": 2, "stop_strings": ["w11"]},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_each_way_of_decoding_follows_its_reference(check, tmp_path, settings):
    save_checkpoint(tmp_path / "m")
    options = [f"--generate={key}={json.dumps(value)}" for key, value in settings.items()]
    code, output, result = check("./m", f"--prompt={words(3)} {words(3)}", "--backend=none", *options)
    assert (code, 0 < result.max_gap < 1e-4) == (0, True), output


@pytest.mark.parametrize("how", [[], ["--real-weights"], [f"--prompt={words(5)}"]], ids=["shrunk", "real", "prompt"])
@pytest.mark.parametrize(("cache", "stage"), [("StaticCache", "static_cache"), ("Cache", "dynamic_cache")])
def test_a_saved_generation_config_is_checked(check, tmp_path, how, cache, stage):
    (folder := save_checkpoint(tmp_path / "m", num_beams=3)).joinpath("stale.py").write_text(
        "import transformers\n"
        f"transformers.{cache}.reorder_cache = lambda *_: None\n"
        "class Stale(transformers.LlamaForCausalLM): pass\n"
    )
    assert check("./m", "--backend=none", *how)[0] == 0
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModelForCausalLM": "stale.Stale"}}
    (folder / "config.json").write_text(json.dumps(config))
    code, _, result = check("./m", "--backend=none", "--trust-remote-code", *how)
    assert (code, result.failure.stage) == (1, stage)
    assert result.failure.part in ("saved_generation_config", "your_calls")


@pytest.mark.parametrize("how", ["--real-weights", f"--prompt={words(12)}"])
def test_real_weights_keep_their_dtype_and_a_prompt_keeps_the_window(check, tmp_path, how):
    save_checkpoint(tmp_path / "m", small_model(transformers.MistralForCausalLM, sliding_window=14).bfloat16())
    code, output, result = check("./m", how, "--backend=none")
    assert (code, result.dtype, result.max_gap > 1e-3) == (0, "bfloat16", True), output
    assert ("sliding_window is narrowed" in output) == (how == "--real-weights")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "parts"),
    [("Lora", ["unmerged", "merged"]), ("PromptTuning", ["your_calls"]), ("PrefixTuning", ["your_calls"])],
)
def test_an_adapter_is_checked_with_its_base(check, tmp_path, method, parts):
    model = transformers.LlamaForCausalLM.from_pretrained(save_checkpoint(tmp_path / "base"))
    peft.get_peft_model(
        model, getattr(peft, f"{method}Config")(**peft_settings(model, f"{method}Config"))
    ).save_pretrained("a")
    _, output, result = check("./a", f"--prompt={words(4)}", "--backend=none")
    assert [part.name for part in result.parts if (part.path, part.outcome) == ("dynamic_cache", "pass")] == parts, (
        output
    )

    (tmp_path / "base").rename(tmp_path / "moved")
    code, output, _ = check("./a", "--backend=none")
    assert (code, len(output.splitlines()), "an adapter without its base" in output) == (2, 1, True)
    assert check("./a", "--base=./moved", "--backend=none")[2].was_checked


@pytest.mark.slow
def test_a_peft_model_and_tensors_from_python(zoo, monkeypatch):
    share_server(monkeypatch, zoo)
    model = peft.get_peft_model(base := small_model(), peft.LoraConfig(**peft_settings(base, "LoraConfig"))).eval()
    inputs = {"input_ids": torch.tensor([[20, 21, 22]])}
    report = compilezoo.check(model, calls=[inputs | {"num_beams": 2}], backend="eager")
    assert report.passed, report
    expected = model.generate(**inputs, num_beams=2).tolist()
    assert run_code(report.results[0], model=model, inputs=inputs) == expected


def test_an_image_processor_beside_a_tokenizer_needs_no_named_processor(check, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        transformers.ViTConfig(image_size=8, patch_size=4, **sizes),
        transformers.GPT2Config(vocab_size=200, n_embd=32, n_layer=1, n_head=4, pad_token_id=0, eos_token_id=None),
        decoder_start_token_id=1,
    )
    save_checkpoint(tmp_path / "m", transformers.VisionEncoderDecoderModel(config), max_new_tokens=4)
    transformers.ViTImageProcessorPil(size=8).save_pretrained("m")
    Image.new("RGB", (20, 20), "red").save(image := tmp_path / "red.png")
    code, output, result = check("./m", f"--image={image}", "--backend=eager")
    assert code == 0, output
    assert len(run_code(result)[0]) == 5
    code, output, _ = check("./m", f"--image={image}", "--prompt=w1", "--backend=none")
    assert (code, "takes the prompt for labels" in output) == (2, True), output


def test_quantization_is_checked_or_said_not_to_be(check, tmp_path):
    folder = save_checkpoint(tmp_path / "m")
    quantization = {"quant_method": "gptq", "bits": 4}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": quantization}
    (folder / "config.json").write_text(json.dumps(config))
    runs = [check("./m", "--backend=none", *how) for how in ([], [f"--prompt={words(3)}"])]
    assert [(code, "quantization was not checked" in output) for code, output, _ in runs] == [(0, True), (3, True)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt=w1", "--generate=num_beam=3"], "num_beam: is no argument of generate(). Did you mean 'num_beams'?"),
        (["--generate=temperature=hot"], "temperature: must be a number"),
        (["--generate=max_new_tokens=0"], "max_new_tokens"),
        (["--generate=top_k"], "write KEY=VALUE"),
        (["--generate=use_cache=false"], "the check chooses the cache"),
        ([f"--prompt={words(65)}"], "the prompt has 65 tokens, and the model has 64 positions"),
        (["--prompt="], "the prompt is empty"),
        (["--messages=chat.json"], "no chat template"),
        (["--calls=tools.json"], "tools: needs a chat template"),
        (["--messages=m/config.json"], "config.json: messages: must be a list"),
        (["--calls=m/config.json"], "config.json: the calls must be a list"),
        (["--image=cat.png"], "takes no images"),
        (["--base=./m"], "takes no base"),
        (["--prompt=w1", "--scenario=beam"], "take the place of a scenario"),
        (["llama", "--prompt=w1"], "has no weights"),
    ],
)
def test_a_bad_call_gets_one_line(check, tmp_path, capsys, arguments, message):
    save_checkpoint(tmp_path / "m")
    (tmp_path / "chat.json").write_text('[{"role": "user", "content": "w1"}]')
    (tmp_path / "tools.json").write_text('[{"prompt": "w1", "tools": [{"name": "w2"}]}]')
    capsys.readouterr()
    code, output, _ = check("./m", *arguments)
    assert (code, len(output.splitlines()), message in output) == (2, 1, True), output


def test_every_file_of_calls_and_every_key_beside_messages_is_checked(check, tmp_path):
    tools = "{% for each in tools or [] %}{{ each.name }} {% endfor %}{{ mood }} "
    save_checkpoint(tmp_path / "m", chat_template=tools + TEMPLATE)
    chat = {"messages": [{"role": "user", "content": "w1"}], "tools": [{"name": words(40)}]}
    (tmp_path / "chat.json").write_text(json.dumps(chat | {"chat_template_kwargs": {"mood": words(30)}}))
    assert "the prompt has 72 tokens" in check("./m", "--messages=chat.json")[1]
    (tmp_path / "chat.json").write_text(json.dumps(chat | {"num_beams": "two"}))
    assert "num_beams: must be a number" in check("./m", "--messages=chat.json")[1]
    (tmp_path / "a.json").write_text('[{"prompt": "w1"}]')
    (tmp_path / "b.json").write_text('[{"prompt": "w1", "top_k": "few"}]')
    assert "call 2: top_k: must be a number" in check("./m", "--calls=a.json", "--calls=b.json")[1]


@pytest.mark.parametrize(
    "name", ["calls.json", "chat.json", "link.json", "a.png", "b.png", "m/config.json", "m/vocab.json"]
)
def test_the_record_takes_the_place_of_no_file_that_the_check_reads(cli, tmp_path, name):
    (tmp_path / "m").mkdir()
    files = {"calls.json": '[{"images": "a.png"}]', "chat.json": '[{"role": "user", "content": "w1"}]'}
    files |= {"a.png": "a", "b.png": "b", "m/config.json": '{"model_type": "llama"}', "m/vocab.json": "{}"}
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    (tmp_path / "link.json").symlink_to("calls.json")
    code, output = cli("check", "./m", "--calls=calls.json", "--messages=chat.json", "--image=b.png", f"--json={name}")
    assert (code, output) == (2, f"compilezoo: {name}: cannot write: it is one of the files to read\n")
    assert {file: (tmp_path / file).read_text() for file in files} == files


def test_the_record_takes_the_place_of_no_pipe_or_device(cli, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    code, output = cli("check", "llama", "--json=pipe")
    assert (code, "not a regular file" in output, pipe.is_fifo()) == (2, True, True)


@pytest.mark.slow
def test_varied_calls_are_warned_of_the_recompile_limit(check, tmp_path):
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8, "head_dim": 8}
    save_checkpoint(tmp_path / "m", small_model(transformers.Gemma3ForCausalLM, **layers))
    shapes = [(2, 2), (2, 6), (3, 2), (3, 12), (1, 2), (1, 6), (1, 20)]
    (tmp_path / "calls.json").write_text(json.dumps([{"prompt": [words(length)] * rows} for rows, length in shapes]))
    code, output, result = check("./m", "--calls=calls.json", "--backend=eager")
    assert (code, "call 6 reaches Dynamo's limit of 8" in result.shipping.warning) == (0, True), output


@pytest.mark.slow
def test_the_manuals_calls_end_as_it_says_on_released_checkpoints(check_apart):
    soundfile.write("speech.wav", torch.sin(torch.arange(22050) / 9).numpy(), 22050)
    Image.new("RGB", (200, 40), "white").save("line.png")
    *passing, trocr = commands(code_blocks("own-calls.md", "sh")[0])
    for command in passing:
        code, output, result = check_apart(*command[2:], "--backend=eager")
        assert code == 0, output
        assert run_code(result)
    code, output, result = check_apart(*trocr[2:], "--backend=eager")
    assert (code, result.failure.stage, "TrOCRLearnedPositionalEmbedding" in output) == (1, "dynamo", True), output


@pytest.mark.slow
def test_a_quantized_checkpoint_runs_where_its_library_does(tmp_path):
    site = tmp_path / "site"  # apart, since transformers imports the library wherever it finds it
    assert run_command("pip", "install", "--no-deps", f"--target={site}", "bitsandbytes==0.51.0", cwd=tmp_path)[0] == 0
    whole_blocks = small_model(hidden_size=128, intermediate_size=128)  # as the library's kernels need them
    folder = save_checkpoint(tmp_path / "m", whole_blocks)
    (tmp_path / "quantize.py").write_text(
        "from transformers import BitsAndBytesConfig, LlamaForCausalLM\n"
        "LlamaForCausalLM.from_pretrained('m', quantization_config=BitsAndBytesConfig(load_in_4bit=True))"
        ".save_pretrained('m')\n"
    )
    places = {"cwd": tmp_path, "PYTHONPATH": os.pathsep.join([str(site), str(tmp_path)])}
    assert run_command("quantize", **places)[0] == 0
    command = ["compilezoo", "check", str(folder), f"--prompt={words(4)}"]
    code, output = run_command(*command, "--backend=none", **places)
    assert (code, "the weights are quantized" in output) == (0, True), output
    code, output = run_command(*command, "--backend=eager", **places)
    assert (code, "Bnb4BitHfQuantizer.is_compileable is false" in output) == (1, True), output


@pytest.mark.slow
def test_rounded_activations_raise_no_false_alarm(tmp_path):
    site = tmp_path / "site"
    assert run_command("pip", "install", "--no-deps", f"--target={site}", "torchao==0.18.0", cwd=tmp_path)[0] == 0
    folder = save_checkpoint(tmp_path / "m", small_model(hidden_size=512, intermediate_size=1024, num_hidden_layers=4))
    (tmp_path / "quantize.py").write_text(
        "from torchao.quantization import Int8DynamicActivationInt8WeightConfig as Int8\n"
        "from transformers import LlamaForCausalLM, TorchAoConfig\n"
        "LlamaForCausalLM.from_pretrained('m', quantization_config=TorchAoConfig(Int8())).save_pretrained('m')\n"
    )
    places = {"cwd": tmp_path, "PYTHONPATH": os.pathsep.join([str(site), str(tmp_path)])}
    assert run_command("quantize", **places)[0] == 0
    command = ["compilezoo", "check", str(folder), f"--prompt={words(40)}", "--dtype=float32", "--backend=none"]
    code, output = run_command(*command, **places)
    assert (code, "the weights are quantized" in output) == (0, True), output


def test_the_server_is_given_the_calls_and_their_options(check, tmp_path):
    save_checkpoint(tmp_path / "m")
    calls = ("./m", f"--prompt={words(3)}", f"--prompt={words(9)}", "--scenario=continuous_batching", "--backend=none")
    code, output, result = check(*calls, "--generate=max_new_tokens=7")
    assert (code, [part.name for part in result.parts]) == (0, ["your_calls"]), output
    code, output, result = check(*calls, "--generate=repetition_penalty=3.0")  # which it drops
    assert (code, result.failure.symptom) == (1, "wrong_logits"), output
    assert "--generate repetition_penalty=3.0 --scenario continuous_batching" in output


@pytest.mark.parametrize(
    ("scenario", "backend"),
    [
        ("tensor_parallel", "none"),
        pytest.param("aoti", "inductor", marks=pytest.mark.slow),
        pytest.param("compile_cache", "inductor", marks=pytest.mark.slow),
    ],
)
def test_the_other_ways_of_serving_take_the_calls(check, tmp_path, scenario, backend):
    save_checkpoint(tmp_path / "m")
    code, output, result = check("./m", f"--prompt={words(3)}", f"--scenario={scenario}", f"--backend={backend}")
    assert (code, result.scenario) == (0, scenario), output
