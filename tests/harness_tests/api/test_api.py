"""The Python API, and the filters that it shares with `list` and `show`."""

import json
import os
import re
import subprocess
import sys

import pytest
import torch
from transformers import CompileConfig, LlamaConfig, LlamaForCausalLM

import compilezoo
from compilezoo.results.record import RunRecord
from helpers import broken_entry, false, write_registry
from pages import ROOT, code_blocks, commands

SCRIPT = """
import compilezoo, torch
from transformers import LlamaForCausalLM

def cap(logits):
    return torch.tanh(logits / LIMIT) * LIMIT

LIMIT = 30

class Mine(LlamaForCausalLM):
    def __init__(self, config):
        super().__init__(config)
        self.lm_head.register_forward_hook(lambda _, __, logits: cap(logits))

report = compilezoo.check(Mine, backend="eager")
assert report.passed and report.results[0].graphs == 1, report
"""


@pytest.fixture
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=200, **sizes))


def run_python(code):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "harness")}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_manuals_questions_are_answered_without_torch():
    run_python(
        code_blocks("own-models.md", "python")[0] + "import sys; assert not {'torch', 'transformers'} & {*sys.modules}"
    )


def test_the_manuals_check_passes(on_shared_server):
    exec(code_blocks("own-models.md", "python")[1], names := {})
    assert names["report"].results[0].speed.compiled_tokens_per_second > 0


def test_support_spells_out_a_shared_reason(bundled):
    rwkv = compilezoo.support(" RWKV ")
    assert (bool(rwkv), rwkv.supported, rwkv.reason) == (False, False, bundled.causes[rwkv.cause])


@pytest.mark.parametrize(("name", "message"), [("lama", "Did you mean 'llama'"), ("bart", "several classes")])
def test_support_guesses_no_class(name, message):
    with pytest.raises(compilezoo.UsageError, match=message):
        compilezoo.support(name)


def test_an_instance_is_left_as_it_was(on_shared_server, model, tmp_path):
    model.bfloat16().train()
    model.generation_config.eos_token_id = 7
    prompt = torch.tensor([[3, 4]])
    model(prompt, output_hidden_states=True)  # leaves hooks behind
    model.generate(prompt, max_new_tokens=30, cache_implementation="static")
    model.get_compiled_call(CompileConfig(backend="eager", mode=None))
    model.forward = torch.compile(model.forward, backend="eager")

    def state():
        members = [{name: id(value) for name, value in vars(module).items()} for module in model.modules()]
        weights = {name: (value.dtype, value.tolist()) for name, value in model.state_dict().items()}
        hooks = [list(module._forward_hooks) for module in model.modules()]
        settings = model.config.to_dict(), model.generation_config.to_dict()
        return members, weights, hooks, settings, torch.get_rng_state().tolist()

    before = state()
    report = compilezoo.check(model, backend="eager")
    assert report.passed, report
    assert state() == before
    report.write(tmp_path / "run.json")
    assert RunRecord.read(tmp_path / "run.json").results == list(report.results)


def test_what_was_done_to_an_instance_is_checked_with_it(on_shared_server, model):
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * (1 + torch.compiler.is_compiling()))
    report = compilezoo.check(model, backend="eager")
    assert (bool(report), str(report.results[0].failure.pin)) == (False, "mismatch at dynamo")
    assert "compiled output differs from eager" in str(report)
    assert report.results[0].failure.module == "lm_head"
    assert compilezoo.check(model, backend="eager", real_weights=False).passed


def test_a_class_of_transformers_goes_by_its_entry(on_shared_server):
    (result,) = compilezoo.check(LlamaForCausalLM, backend="none", variant="yarn").results
    assert (result.name, result.outcome) == ("LlamaForCausalLM.yarn", "pass")


@pytest.mark.slow
def test_a_class_may_be_defined_in_a_script():
    run_python(SCRIPT)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (torch.nn.Linear, {}, "not a subclass"),
        (LlamaForCausalLM, {"real_weights": True}, "has no weights"),
        ("llama", {"backend": "fast"}, "backend: .*'fast'"),
        ("llama", {"timeout": 0}, "timeout"),
    ],
)
def test_bad_arguments_raise(on_shared_server, target, options, message):
    with pytest.raises(compilezoo.UsageError, match=message):
        compilezoo.check(target, **options)


def test_a_report_with_nothing_checked_has_not_passed(on_shared_server, bundled):
    name = next(name for name, listing in bundled.listings.items() if listing.entry.out_of_scope)
    report = compilezoo.check(name, backend="none")
    assert ([result.outcome for result in report.results], report.passed) == (["not_applicable"], False)


FILTERED = (
    broken_entry("Agrees", "supports_static_cache = true\nupstream_flag = true")
    + broken_entry("Denied", "supports_static_cache = true\nupstream_flag = false")
    + broken_entry("Claimed", false("crash", "aot") + "\nupstream_flag = true").replace(
        "decoder-only", "encoder-decoder"
    )
    + broken_entry("Unmeasured", 'cause = "draft_model"\nupstream_flag = true')
    + '[[Agrees.known_failures]]\ncause = "draft_model"\nscenario = ["beam", "half"]\n'
    + 'failure = { kind = "crash", stage = "aot" }\n'
)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], ["Agrees", "Claimed", "Denied", "Unmeasured"]),
        (["--kind=Encoder-Decoder"], ["Claimed"]),
        (["--flag=true"], ["Agrees", "Denied"]),
        (["--flag=none"], ["Unmeasured"]),
        (["--cause=Draft_Model"], ["Agrees", "Unmeasured"]),
        (["--disagrees"], ["Claimed", "Denied"]),
        (["--disagrees", "--flag=false"], ["Claimed"]),
        (["--disagrees", "--flag=none"], []),
    ],
)
def test_list_and_show_filter_alike(cli, tmp_path, filters, expected):
    write_registry(tmp_path / "registry", "standalone = true", "_registry.toml")
    assert [row["architecture"] for row in json.loads(cli("list", "--json", *filters, entries=FILTERED)[1])] == expected
    assert len(cli("list", *filters)[1].splitlines()) == len(expected) + 1
    assert shown_classes(cli("show", "broken", *filters)[1]) == expected


def shown_classes(output):
    return sorted(re.findall(r"^(\w+): ", output, re.MULTILINE))


def test_the_manuals_filters_agree_with_the_api(cli):
    listing, showing = commands(code_blocks("own-models.md", "sh", "Ask the registry from Python")[0])
    found = compilezoo.architectures(kind="encoder-decoder", supported=False, disagrees=True)
    rows = [line.split() for line in cli(*listing[1:])[1].splitlines()[1:]]
    assert sorted(row[0] for row in rows) == [each.architecture for each in found]
    assert [row[4] for row in rows] == sorted((row[4] for row in rows), key=["silent", "raising", "slow"].index)
    shown = shown_classes(cli(*showing[1:])[1])
    assert shown == [each.architecture for each in compilezoo.architectures(cause="draft_model")] != []
    assert cli("list", "--cause=draft_modl") == (
        2,
        "compilezoo: unknown cause 'draft_modl'. Did you mean 'draft_model'?\n",
    )
