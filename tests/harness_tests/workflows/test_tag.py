"""`compilezoo tag` with scopes, shared causes, overrides and run records."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from compilezoo.registry.editing import editing
from compilezoo.registry.loading import load_registry
from helpers import TRUE, broken_entry, false, write_registry
from one_server import share_server
from records import BREAK, MISMATCH, NO_CUDA_GRAPH, UNBUILT, result, save

TOY = broken_entry("Toy")
COMMAND = [sys.executable, "-m", "compilezoo", "tag", "--from=run.json", "--registry=registry"]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def toy(failure=None, **fields):
    return result("Toy", failure, **fields)


def entry(name="Toy"):
    return load_registry(Path("registry")).entry(name)


def rows():
    return load_registry(Path("registry")).known_failures("Toy")


def scopes():
    return [row.scope | ({} if row.scenario == "forward" else {"scenario": row.scenario}) for row in rows()]


@pytest.fixture
def tag(cli, tmp_path):
    write_registry(tmp_path / "registry", TOY)
    return lambda results, *options: cli("tag", "Toy", "--from", save("run.json", *results), *options)


@pytest.mark.parametrize(
    ("failed", "options", "scope"),
    [
        (toy(NO_CUDA_GRAPH, device="cuda"), [], {"device": "cuda"}),
        (toy(BREAK, scenario="beam"), [], {"scenario": "beam"}),
        (toy(BREAK, dtype="bfloat16"), [], {"scenario": "half", "dtype": "bfloat16"}),
        (toy(BREAK), ["--only=scenario"], {"dtype": "float32"}),
        (toy(BREAK, backend="eager"), ["--only=backend,device"], {"backend": "eager", "device": "cpu"}),
        (toy(BREAK), ["--transformers=>=5.20", "--torch=<2.14"], {"transformers": ">=5.20", "torch": "<2.14"}),
    ],
)
def test_scoped_failure_leaves_the_flag_alone_and_a_pass_withdraws_it(tag, failed, options, scope):
    code, output = tag([toy(seed=1), failed], "--reason=Why.", *options)
    assert (code, entry().supports_static_cache, scopes()) == (0, True, [scope])
    assert rows()[0].failure == failed.failure.pin
    assert "still disagrees" not in output
    passed = failed.model_copy(update={"outcome": "pass", "failure": None})
    assert tag([passed], "--supported", *[option for option in options if "only" in option])[0] == 0
    assert Path("registry/broken.toml").read_text().strip() == TOY.strip()


def test_one_failure_in_every_run_is_only_the_flag(tag):
    tag([toy(BREAK, device="cuda"), toy(BREAK, scenario="beam"), toy(BREAK)], "--reason=Why.")
    assert (entry().supports_static_cache, scopes()) == (False, [])


def test_scenarios_that_fail_alike_are_tagged_together_and_withdrawn_one_by_one(tag):
    failed = [toy(BREAK, scenario=name) for name in ("sample", "beam", "padding")]
    tag([toy(), *failed], "--reason=Why.")
    tag(failed, "--scenario=sample", "--reason=Another.")
    assert [(row.scenario, row.reason) for row in rows()] == [
        ("padding", "Why."),
        ("beam", "Why."),
        ("sample", "Another."),
    ]
    tag([toy(scenario="beam")], "--supported")
    assert scopes() == [{"scenario": "padding"}, {"scenario": "sample"}]
    tag([toy(scenario="sample", device="cuda")], "--supported")
    assert scopes() == [{"scenario": "padding"}, {"scenario": "sample", "device": "cpu"}]


def test_pass_of_another_scenario_or_dtype_never_changes_the_flag(cli):
    before = broken_entry("Toy", false("mismatch", "dynamo"))
    for passed in (toy(scenario="beam"), toy(dtype="float16")):
        assert cli("tag", "Toy", "--supported", "--from", save("run.json", passed), entries=before)[0] == 0
        assert Path("registry/broken.toml").read_text() == before


def test_shared_cause_is_created_once_and_then_named(cli):
    save("run.json", result("A", BREAK), result("B", BREAK))
    assert cli("tag", "A", "--from=run.json", "--cause=routing", "--reason=It branches.")[0] == 0
    assert cli("tag", "B", "--from=run.json", "--cause=routing")[0] == 0
    assert cli("tag", "B", "--from=run.json", "--cause=routing", "--reason=Other words.")[0] == 2
    registry = load_registry(Path("registry"))
    assert [(entry(name).cause, registry.reason(entry(name))) for name in "AB"] == [("routing", "It branches.")] * 2


@pytest.mark.parametrize(
    ("results", "options", "expected_code", "cause"),
    [
        ([toy()], ["--reason=Why."], 2, "did not fail"),
        ([toy(UNBUILT)], ["--reason=Why."], 3, "no verdict"),
        ([toy(BREAK)], ["--reason=Why.", "--device=cuda"], 2, "no result for Toy with device cuda"),
        ([result("Toys", BREAK, model_type="x")], ["--reason=Why."], 2, "Did you mean 'Toys'?"),
        ([toy(BREAK), toy(MISMATCH, device="cuda")], ["--reason=Why."], 2, "fails in 2 ways"),
        ([toy(BREAK, variant="other")], ["--cause=new", "--reason=Why."], 2, "unknown variant 'other'"),
        ([toy(BREAK)], ["--reason=Why.", "--torch=<2"], 2, "leaves out 2.13.0"),
        ([toy(BREAK)], ["--reason=Why.", "--torch=2.13"], 2, "not a range"),
        ([toy(BREAK)], ["--reason=Why.", "--only=bakend"], 2, "Did you mean 'backend'?"),
        ([toy(backend="eager")], ["--supported"], 2, "needs the backend inductor"),
        ([toy(), toy(BREAK, seed=1)], ["--supported"], 1, "Not tagged"),
        ([toy(outcome="flaky")], ["--supported"], 1, "Not tagged"),
    ],
)
def test_refusal_changes_no_file(tag, results, options, expected_code, cause):
    code, output = tag(results, *options)
    assert (code, [path.read_text() for path in Path("registry").iterdir()]) == (expected_code, [TOY])
    assert cause in output


@pytest.mark.parametrize("model_type", ["../outside", "_registry", None])
def test_record_cannot_choose_a_file_that_is_no_entry(cli, tmp_path, model_type):
    assert cli("tag", "New", "--supported", "--from", save("run.json", result("New", model_type=model_type)))[0] == 2
    assert [path.name for path in tmp_path.rglob("*.toml")] == ["broken.toml"]


def test_overrides_are_tried_and_kept_only_with_a_verdict(cli, zoo, monkeypatch):
    share_server(monkeypatch, zoo)
    command, before = ("tag", "Raises", "--backend=none", "--reason=Why."), broken_entry("Raises")
    code, output = cli(*command, "--config=head_dimm=8", entries=before)
    assert (code, Path("registry/broken.toml").read_text()) == (3, before)
    assert "Did you mean 'head_dim'?" in output
    assert cli(*command, "--config=head_dim=8", "--config=hidden_act=gelu")[0] == 0
    assert entry("Raises").config == {"num_hidden_layers": 1, "head_dim": 8, "hidden_act": "gelu"}


def test_commands_at_once_lose_no_edit(tmp_path):
    write_registry(tmp_path / "registry", TOY)
    scenarios = ("padding", "beam", "sample")
    save(tmp_path / "run.json", *(toy(BREAK, scenario=name) for name in scenarios))
    commands = [[*COMMAND, "Toy", f"--scenario={name}", f"--cause={name}", "--reason=Why."] for name in scenarios]
    running = [subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT) for command in commands]
    assert [process.wait() for process in running] == [0, 0, 0]
    known_failures = load_registry(tmp_path / "registry").rows("Toy")
    assert {(known.scenario, known.cause) for known in known_failures} == {(name, name) for name in scenarios}


def test_edit_knows_the_causes_that_were_added_while_it_waited(tag):
    earlier = load_registry(Path("registry"))
    assert tag([toy(BREAK, scenario="beam")], "--cause=added", "--reason=Why.")[0] == 0
    with editing(earlier) as edit:
        edit.change_entry("Toy", "", lambda table: None)
    assert [edit.registry.reason(known) for known in edit.registry.rows("Toy")] == ["Why."]


def test_read_only_folder_is_one_line(tmp_path):
    save(tmp_path / "run.json", toy(BREAK))
    (folder := write_registry(tmp_path / "registry", TOY)).chmod(0o555)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []  # root may write anywhere
    command = [*as_a_user, *COMMAND, "Toy", "--reason=Why."]
    ended = subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n"), ended.stdout) == (2, 1, "")
    assert "is not a writable folder" in ended.stderr
    assert TRUE in (folder / "broken.toml").read_text()


def test_a_comment_stays_with_its_entry_when_the_pins_above_it_become_rows(tag, tmp_path):
    pins = '[[Toy.known_failures]]\nscenario = "beam"\nreason = "Why."\nfailure = { kind = "crash", stage = "aot" }\n\n'
    following = f"# About the other.\n{broken_entry('Other')}"
    write_registry(tmp_path / "registry", TOY + pins + following)
    assert tag([toy(MISMATCH, scenario="sample")], "--reason=Planted.")[0] == 0
    assert (tmp_path / "registry" / "broken.toml").read_text().split() == (TOY + following).split()
    assert scopes() == [{"scenario": "beam"}, {"scenario": "sample"}]
