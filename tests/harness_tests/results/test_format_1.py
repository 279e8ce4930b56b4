"""What commit 22894f6 wrote and documented keeps working. format_1/ holds its files unchanged."""

import json
import runpy
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

from compilezoo.registry.loading import load_registry
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Case
from compilezoo.runner.verdict import judge
from records import result, save

FILES = Path(__file__).with_name("format_1")


def holds(whole, written):
    if isinstance(written, dict):
        return all(holds(whole[key], value) for key, value in written.items())
    if isinstance(written, list):
        return len(whole) == len(written) and all(map(holds, whole, written))
    return whole == written


def test_record_opens_whole_and_every_report_takes_it(cli):
    record = RunRecord.read(path := FILES / "run.json")
    assert holds(record.model_dump(mode="json"), json.loads(path.read_text()))
    code, output = cli("report", str(path), "--html=a.html", "--markdown=a.md", "--junit=a.xml", "--support=b.md")
    assert (code, output.startswith("Nothing unexpected in 6 cases")) == (0, True)


def test_todays_registry_explains_the_failures_of_the_record(bundled):
    record = RunRecord.read(FILES / "run.json")
    failed = [each for each in record.results if each.failure]
    assert {judge(each, each, bundled, record.environment).status for each in failed} == {"known failure"}


def test_a_class_that_was_gone_by_its_note_is_gone_by_its_skip(tmp_path):
    gone = result(outcome="not_run", notes=["the installed transformers has no such class"])
    assert RunRecord.read(Path(save(tmp_path / "run.json", gone))).results[0].skip.kind == "no_such_class"


def test_registry_opens_whole():
    registry = load_registry(base=FILES / "registry")
    for name, listing in registry.listings.items():
        assert holds(listing.entry.model_dump(), tomllib.loads(listing.path.read_text())[name]), name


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
    found, verdict = zoo.run(Case(architecture=name, scenario=scenario, backend=backend))
    assert found.failures[0] not in verdict.unexpected
    assert not verdict.missed


@pytest.mark.parametrize("example", ["api_support.py", "api_check.py"])
def test_api_example_runs(zoo, monkeypatch, capsys, example):
    monkeypatch.setattr("compilezoo.api.checking.Zoo", lambda *_: nullcontext(zoo))
    runpy.run_path(str(FILES / example))
    assert ("LEDDecoder.forward" if example == "api_support.py" else "compile_seconds") in capsys.readouterr().out
