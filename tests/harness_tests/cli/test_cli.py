import json
from importlib.metadata import version

import pytest

from compilezoo.cli import main
from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord
from helpers import TRUE, broken_entry, false
from one_server import share_server


@pytest.fixture(autouse=True)
def _one_server(monkeypatch, zoo):
    share_server(monkeypatch, zoo)


def test_list_json_has_every_entry_with_its_reason_spelled_out(cli, bundled):
    code, output = cli("list", "--json")
    rows = {row["architecture"]: row for row in json.loads(output)}
    assert (code, list(rows)) == (0, list(bundled.listings))
    assert rows["RwkvForCausalLM"]["reason"] == bundled.causes["cache_implementation_ignored"]
    assert {
        key: rows["LlamaForCausalLM"][key] for key in ("model_type", "kind", "supports_static_cache", "reason")
    } == {
        "model_type": "llama",
        "kind": "decoder-only",
        "supports_static_cache": True,
        "reason": None,
    }


def test_list_has_one_line_per_entry_whatever_its_reason_holds(cli, bundled):
    _, output = cli("list", entries=broken_entry("Toy", 'reason = "[red]two\\nlines\\u001b[0m"'))
    assert len(output.splitlines()) == len(bundled.listings) + 2
    assert "[red]two lines\\x1b[0m" in output


def test_show_takes_a_model_type(cli):
    code, output = cli("show", "prophetnet", "--all")
    assert code == 0
    assert "ProphetNetForCausalLM: not safe" in output
    assert "ProphetNetForConditionalGeneration: not safe" in output
    assert "exception at static_cache (RuntimeError in ProphetNetDecoder.prepare_attention_mask)" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "lama"], "Did you mean 'llama'?"),
        (["check", "MistrlForCausalLM"], "Did you mean 'MistralForCausalLM'?"),
        (["check", "llama", "--backend", "fast"], "no backend 'fast'"),
        (["check", "llama", "--json", "registry"], "it is a folder"),
        (["check", "llama", "gpt2", "--variant=yarn"], "gpt2 has no such variant 'yarn'"),
        (["tag", "llama", "--reason=It\udcff"], "is not UTF-8"),
        (["tag", "llama"], "exactly one of"),
        (["tag", "llama", "--reason", "..."], "must name the cause"),
        (["tag", "llama", "--cause", "draft_modl"], "Did you mean 'draft_model'?"),
        (["tag", "llama", "--supported", "--backend", "eager"], "needs the backend inductor"),
        (["tag", "bart", "--supported"], "several classes"),
    ],
)
def test_bad_usage_exits_2(cli, arguments, message):
    code, output = cli(*arguments)
    assert code == 2
    assert message in output


@pytest.mark.parametrize(
    ("model", "flag", "outcome", "expected_code"),
    [
        ("Healthy", false("mismatch", "dynamo"), "pass", 0),
        ("NeverCompiles", false("never_compiled", "dynamo"), "fail", 1),
        ("RaisesEvenEagerly", TRUE, "error", 3),
    ],
)
def test_check_exits_by_what_it_measures(cli, tmp_path, model, flag, outcome, expected_code):
    code, _ = cli(
        "check", model, "--backend=eager", "--seed=7", "--json=out/run.json", entries=broken_entry(model, flag)
    )
    record = RunRecord.model_validate_json((tmp_path / "out" / "run.json").read_text())
    assert (code, record.complete) == (expected_code, True)
    assert [(result.outcome, result.seed) for result in record.results] == [(outcome, 7)]


def test_tag_records_the_measured_failure(cli, tmp_path):
    code, output = cli("tag", "Raises", "--backend=eager", '--reason=It "raises".', entries=broken_entry("Raises"))
    entry = load_registry(tmp_path / "registry").entry("Raises")
    assert (code, entry.supports_static_cache, entry.reason) == (0, False, 'It "raises".')
    assert str(entry.failure) == "exception at static_cache (KeyError in Raises.on_decode)"
    assert f"-{TRUE}\n+supports_static_cache = false" in output


@pytest.mark.slow
def test_tag_supported_drops_the_failure(cli, tmp_path):
    code, _ = cli("tag", "Healthy", "--supported", entries=broken_entry("Healthy", false("crash", "aot")))
    entry = load_registry(tmp_path / "registry").entry("Healthy")
    assert (code, entry.supports_static_cache, entry.reason, entry.failure) == (0, True, None, None)


@pytest.mark.parametrize(
    ("model", "options", "expected_code"),
    [
        ("Healthy", ["--reason=Why.", "--backend=eager"], 2),
        ("RaisesEvenEagerly", ["--reason=Why.", "--backend=eager"], 3),
        ("NeverCompiles", ["--supported"], 1),
    ],
)
def test_tag_refuses_what_it_did_not_measure(cli, tmp_path, model, options, expected_code):
    assert cli("tag", model, *options, entries=broken_entry(model))[0] == expected_code
    assert (tmp_path / "registry" / "broken.toml").read_text() == broken_entry(model)


@pytest.mark.slow
def test_repeat_gives_the_rate_and_does_not_retry(cli):
    options = ("--backend=eager", "--seeds=1", "--times=2", "--workers=1")
    code, output = cli("repeat", "FailsOnce", *options, entries=broken_entry("FailsOnce"))
    assert code == 1
    assert "FailsOnce: 1 of 2 unexpected (50%), on seeds [0]" in output


def test_check_that_checked_nothing_is_not_green(cli):
    code, output = cli("check", "gpt2", "--scenario=prefill,export", "--backend=none")
    assert (code, output.strip().endswith("proves nothing.")) == (3, True)


@pytest.mark.parametrize("variable", ["TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"])
@pytest.mark.parametrize("command", ["check", "audit", "repeat"])
def test_a_switched_off_compiler_is_named(cli, monkeypatch, variable, command):
    monkeypatch.setenv(variable, "1")
    monkeypatch.setattr("compilezoo.runner.run.Run.environment", None)  # no server may start with the variable set
    code, output = cli(command, "gpt2")
    assert (code, f"{variable}=1" in output) == (2, True)


def test_version(capsys):
    with pytest.raises(SystemExit) as ended:
        main(["--version"])
    assert (ended.value.code, capsys.readouterr().out) == (0, f"compilezoo {version('compilezoo')}\n")


def test_each_failure_of_a_class_is_tagged_with_its_own_reason(cli, tmp_path):
    name, options = "WrongAndBreaksGraph", ["--backend=eager"]
    assert "Run `tag` again" in cli("tag", name, *options, "--reason=First.", entries=broken_entry(name))[1]
    assert "Run `tag` again" not in cli("tag", name, *options, "--reason=Second.")[1]
    registry = load_registry(tmp_path / "registry")
    assert (
        registry.entry(name).failure.describe()
        == "mismatch at static_cache, wrong_logits, part short_prompts and long_prompt"
    )
    assert [(row.reason, row.part, row.call) for row in registry.rows(name)] == [
        ("First.", ["short_prompts"], [1, 2]),
        ("First.", ["long_prompt"], [3]),
        ("Second.", ["short_prompts"], [1]),
    ]

    # Once the first is mended, the second takes over the flag.
    mended = (tmp_path / "registry" / "broken.toml").read_text().replace(name, "BreaksGraph")
    rows = tmp_path / "registry" / "_expected" / "broken.toml"
    rows.write_text(rows.read_text().replace(name, "BreaksGraph"))
    assert cli("tag", "BreaksGraph", "--supported", entries=mended)[0] == 0
    registry = load_registry(tmp_path / "registry")
    entry = registry.entry("BreaksGraph")
    assert (entry.supports_static_cache, entry.reason, registry.known_failures("BreaksGraph")) == (False, "Second.", [])
