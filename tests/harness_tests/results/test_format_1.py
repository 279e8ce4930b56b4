"""What commits 22894f6 and 4057bd8 wrote and documented keeps working. format_1/ holds files of theirs."""

import json
import runpy
import shutil
import tomllib
from pathlib import Path

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case, Failure
from compilezoo.runner.cases import run_case
from compilezoo.runner.expectations import matches
from compilezoo.runner.verdict import judge
from helpers import TRUE, broken_entry, write_registry
from one_server import share_server
from records import BREAK, result, save

FILES = Path(__file__).with_name("format_1")
LATER = FILES / "4057bd8"


def holds(whole, written):
    if isinstance(written, dict):
        return all(holds(whole[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(whole) == len(written) and all(map(holds, whole, written))
    return whole == written


@pytest.mark.parametrize(("folder", "cases"), [(FILES, 6), (LATER, 9)])
def test_record_opens_whole_and_every_report_takes_it(cli, folder, cases):
    record = RunRecord.read(path := folder / "run.json")
    assert holds(record.model_dump(mode="json"), json.loads(path.read_text()))
    code, output = cli("report", str(path), "--html=a.html", "--markdown=a.md", "--junit=a.xml", "--support=b.md")
    assert (code, output.startswith(f"Nothing unexpected in {cases} cases")) == (0, True)


def test_todays_registry_explains_the_failures_of_the_record(bundled):
    record = RunRecord.read(FILES / "run.json")
    failed = [each for each in record.results if each.failure]
    assert {judge(each, each, bundled, record.environment).status for each in failed} == {"known failure"}


def test_a_class_that_was_gone_by_its_note_is_gone_by_its_skip(tmp_path):
    gone = result(outcome="not_run", notes=["the installed transformers has no such class"])
    path = Path(save(tmp_path / "run.json", gone))
    path.write_text(path.read_text().replace('"has_every_call":true,', ""))
    assert RunRecord.read(path).results[0].skip.kind == "no_such_class"


@pytest.mark.parametrize("folder", [FILES, LATER])
def test_registry_opens_whole_and_each_pin_becomes_rows(folder):
    registry = load_registry(base=folder / "registry")
    for name, listing in registry.listings.items():
        assert holds(listing.entry.model_dump(), tomllib.loads(listing.path.read_text())[name]), name
        rows = {(row.scenario, row.stage, row.kind, registry.reason(row)) for row in registry.rows(name)}
        for known in listing.entry.known_failures:
            for scenario in known.scenarios or ["forward"]:
                assert (scenario, known.failure.stage, known.failure.kind, registry.reason(known)) in rows


def test_pins_and_rules_explain_what_they_did_unless_it_was_borrowed():
    registry, record = load_registry(base=LATER / "registry"), RunRecord.read(LATER / "run.json")
    changed = [each for each in record.results if judge(each, each, registry, record.environment).status != each.status]
    assert [(each.name, each.scenario) for each in changed] == [("FSMTForConditionalGeneration", "state")]


def test_a_record_that_lists_only_first_calls_agrees_with_todays_rows_and_changes_none(cli, bundled, on_shared_server):
    record = RunRecord.read(path := LATER / "run.json")
    assert not any(judge(each, each, bundled, record.environment).missed for each in record.results)
    cli("sync", "T5ForConditionalGeneration", "--from", str(path), "--write")
    assert not Path("registry/_expected").exists()


def test_a_class_in_which_a_rule_was_seen_is_still_listed_under_its_cause():
    rows = load_registry(base=LATER / "registry").rows_by_cause["copy_keeps_compiled_call"]
    assert {"LlamaForCausalLM", "T5ForConditionalGeneration"} <= {name for name, _ in rows}


@pytest.mark.parametrize(
    ("during", "scenario", "matched", "others"),
    [
        ("turn 2", "multi_turn", [("three_turns", 2)], [("three_turns", 1), ("three_turns", 3)]),
        ("turn 3", "multi_turn", [("three_turns", 3), ("three_turns", 4)], [("three_turns", 2)]),
        ("one chunk", "chunked_prefill", [("one_chunk", 1), ("one_chunk", 2)], [("several_chunks", 1)]),
        ("a sentence of nobody's", "padding", [], [("padded_row", 1)]),
    ],
)
def test_a_sentence_becomes_its_part_and_call(tmp_path, during, scenario, matched, others):
    pin = f'{{ kind = "mismatch", stage = "static_cache", during = "{during}" }}'
    lines = f'{TRUE}\nknown_failures = [{{ scenario = "{scenario}", reason = "Why.", failure = {pin} }}]'
    (row,) = load_registry(write_registry(tmp_path, broken_entry("Toy", lines))).rows("Toy")
    wrong = Failure(kind="mismatch", stage="static_cache", symptom="wrong_logits", message="")
    found = [
        (part, call)
        for part, call in matched + others
        if matches(row, wrong.model_copy(update={"part": part, "call": call}))
    ]
    assert found == matched


def test_sync_moves_an_entrys_pins_into_rows_and_loses_none(cli, tmp_path, on_shared_server):
    folder = shutil.copytree(LATER / "registry", tmp_path / "registry")
    entry = folder / "t5.toml"
    entry.write_text(entry.read_text().replace('scenario = "context"', '# Ours.\nscenario = "context"'))
    before = load_registry(folder).rows(T5 := "T5ForConditionalGeneration")
    results = [each.model_copy(update={"has_every_call": True}) for each in RunRecord.read(LATER / "run.json").results]
    cli("sync", T5, "--from", save("run.json", *results), "--write")
    after = load_registry(folder)
    assert "known_failures" not in entry.read_text()
    assert "# Ours." in (folder / "_expected" / "t5.toml").read_text()
    assert tomllib.loads((folder / "_registry.toml").read_text())["format"] == 2
    assert set(after.expected(T5).measured) == {"no_cache", "chunked_prefill", "state"}
    assert {(row.scenario, row.stage, row.cause) for row in after.rows(T5)} == {
        (row.scenario, row.stage, row.cause) for row in before
    }
    uncompiled = [row for row in after.rows(T5) if (row.scenario, row.stage) == ("chunked_prefill", "dynamic_cache")]
    assert [row.is_exact for row in uncompiled] == [True]


@pytest.mark.usefixtures("reference_versions")
@pytest.mark.parametrize(
    ("name", "scenario", "backend"),
    [
        ("BartForCausalLM", "padding", "none"),
        ("MambaForCausalLM", "multi_turn", "none"),
        ("MambaForCausalLM", "outputs", "none"),
        ("WhisperForConditionalGeneration", "stopping", "none"),
        ("RwkvForCausalLM", "forward", "eager"),
    ],
)
def test_pin_matches_what_it_matched(zoo, name, scenario, backend):
    zoo.registry = load_registry(base=FILES / "registry")
    found, verdict = run_case(zoo, Case(architecture=name, scenario=scenario, backend=backend))
    assert found.failures[0] not in verdict.unexpected
    assert not verdict.missed


@pytest.mark.parametrize("example", ["api_support.py", "api_check.py"])
def test_api_example_runs(zoo, monkeypatch, capsys, example):
    share_server(monkeypatch, zoo)
    runpy.run_path(str(FILES / example))
    assert ("LEDDecoder.forward" if example == "api_support.py" else "compile_seconds") in capsys.readouterr().out


def test_a_second_pin_of_the_core_check_survives_the_move_into_rows(cli, tmp_path):
    folder, name = shutil.copytree(LATER / "registry", tmp_path / "registry"), "FSMTForConditionalGeneration"
    before = [row for row in load_registry(folder).rows(name) if row.sets_flag]
    cli("tag", name, "--reason=Why.", "--from", save("run.json", result(name, BREAK, scenario="beam", device="cuda")))
    assert "known_failures" not in (folder / "fsmt.toml").read_text()
    assert ([row for row in load_registry(folder).rows(name) if row.sets_flag], len(before)) == (before, 2)
