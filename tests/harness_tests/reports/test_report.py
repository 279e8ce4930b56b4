"""`compilezoo report`: merging, Markdown and JUnit."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from compilezoo.reading import MAX_FILE_MB
from compilezoo.reports.junit import junit_xml
from compilezoo.reports.markdown import markdown_summary
from compilezoo.reports.support import support_table
from compilezoo.results.record import RunRecord, Shard
from compilezoo.results.result import CallCounts
from helpers import broken_entry
from records import BREAK, HOSTILE, MISMATCH, UNBUILT, record, result, save

EVERY_REPORT = ("--html=o.html", "--markdown=o.md", "--junit=o.xml", "--json=o.json", "--support=s.md")
MIXED = (
    result("A", calls=[CallCounts(graphs=2, recompiles=1, executions=11), CallCounts(executions=11)], graphs=2),
    result("B", BREAK),
    result("C", BREAK.model_copy(update={"message": "Other words"}), scenario="beam"),
    result("D", UNBUILT),
    result("E", outcome="flaky", earlier_failures=[MISMATCH]),
    result("F", MISMATCH, expected=True),
    result("G", expected=False),
    result("H", outcome="not_run", notes=["needs timm"]),
)


def shard(index, name, count=2, plan="p", **head):
    return save(f"{index}{name}.json", result(name), shard=Shard(index=index, count=count, plan=plan), **head)


def test_shards_merge_into_one_whole_run(cli):
    assert cli("report", shard(2, "B"), shard(1, "A"), *EVERY_REPORT)[0] == 0
    merged = RunRecord.read(Path("o.json"))
    assert (merged.complete, merged.shard, [each.name for each in merged.results]) == (True, None, ["A", "B"])


@pytest.mark.parametrize(
    ("shards", "gap"),
    [
        (lambda: [shard(2, "B", count=3)], "missing shards 1, 3 of 3"),
        (lambda: [shard(1, "A"), shard(2, "B", complete=False)], "shard 2 of 2 (2B.json) did not finish"),
    ],
)
def test_missing_shard_fails_and_every_report_says_so(cli, shards, gap):
    code, output = cli("report", *shards(), *EVERY_REPORT)
    assert code == 2
    assert all(gap in page for page in (output, *(Path(name).read_text() for name in ("o.html", "o.md", "o.xml"))))
    assert not RunRecord.read(Path("o.json")).complete
    assert ElementTree.parse("o.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda: shard(2, "B", plan="other"), "another split"),
        (lambda: shard(2, "B", count=3), "another split"),
        (lambda: shard(1, "B"), "is shard 1 of 2 too"),
        (lambda: shard(2, "A"), "holds the same case"),
        (lambda: shard(3, "B"), "no shard 3 of 2"),
        (lambda: shard(2, "B", transformers="5.22.2"), "transformers 5.22.2"),
        (lambda: shard(2, "B", torch="2.14.1"), "torch 2.14.1"),
    ],
)
def test_mismatched_shard_fails_and_writes_nothing(cli, other, cause):
    code, output = cli("report", shard(1, "A"), other(), *EVERY_REPORT)
    assert (code, output.count("\n"), list(Path().glob("o.*"))) == (2, 1, [])
    assert cause in output


@pytest.mark.parametrize("order", [1, -1])
def test_second_run_of_a_case_forgives_nothing(cli, order):
    first = save("a.json", result("A", MISMATCH), result("B", outcome="not_run"))
    second = save("b.json", result("A"), result("B"), torch="2.13.0+cu130")
    _, output = cli("report", *[first, second][::order], "--json=o.json")
    assert [each.outcome for each in RunRecord.read(Path("o.json")).results] == ["fail", "pass"]
    assert "Left out: 2 results" in output


def test_report_does_not_overwrite_its_record(cli):
    before = Path(save("run.json", result())).read_text()
    assert (cli("report", "run.json", "--html=run.json")[0], Path("run.json").read_text()) == (2, before)


def oversized(path):
    with path.open("wb") as stream:
        stream.truncate((MAX_FILE_MB + 1) * 2**20)


@pytest.mark.parametrize(
    "command",
    [
        ["report", "bad.json", *EVERY_REPORT],
        ["diff", "good.json", "bad.json"],
        ["tag", "llama", "--from=bad.json", "--supported"],
        ["sync", "--from=bad.json", "--write"],
    ],
    ids=lambda words: words[0],
)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text(Path("good.json").read_text()[:-40]), "cut short"),
        (lambda path: path.write_text('{"format": 2}'), "reads format 1, not 2"),
        (lambda path: path.write_text("[" * 100_000), "bad.json"),
        (lambda path: save(path, result(), torch="nightly"), "environment.torch: 'nightly' is not a version"),
        (lambda path: None, "cannot read"),
        (oversized, "limit"),
    ],
)
def test_bad_record_is_one_line_and_writes_nothing(cli, command, spoil, cause):
    save("good.json", result())
    spoil(Path("bad.json"))
    code, output = cli(*command)
    assert (code, output.count("\n"), list(Path().glob("o.*"))) == (2, 1, [])
    assert [path.stat().st_size for path in Path("registry").iterdir()] == [0]
    assert "bad.json" in output
    assert cause in output


def test_record_with_only_the_required_fields_gives_every_report(cli):
    failure = {"kind": "exception", "stage": "aot", "where": "model.py:1", "message": "It raises."}
    results = [
        {"architecture": "A", "outcome": "pass", "expected": True},
        {"architecture": "B", "outcome": "fail", "expected": False, "failure": failure},
    ]
    head = record().model_dump(exclude_none=True)
    Path("run.json").write_text(json.dumps(head | {"results": results}, indent=2), "utf-8-sig", newline="\r\n")
    code, output = cli("report", "run.json", *EVERY_REPORT)
    assert (code, output.splitlines()[0]) == (0, "1 unexpected in 2 cases (unexpected failure: 1, pass: 1)")
    assert cli("tag", "A", "--from=run.json", "--supported", entries=broken_entry("A", 'reason = "Not yet."'))[0] == 0


def test_support_table_is_about_forward_alone(bundled):
    assert support_table(record(*MIXED), bundled) == support_table(record(*MIXED[:2], *MIXED[3:]), bundled)


def test_markdown_groups_what_is_red_and_gives_the_command(bundled):
    summary = markdown_summary(record(*MIXED), bundled)
    assert summary.startswith("## compilezoo: 4 unexpected in 8 cases\n")
    assert "#### graph_break at dynamo in Router.forward\n\n2 cases: B, C\n" in summary
    assert "reproduce  compilezoo check B --backend inductor --seed 0" in summary
    assert "| forward | 1 | 1 | 1 | 1 | 1 | 1 | 1 |\n| beam | 1 |  |" in summary


def test_run_that_checked_nothing_is_not_good_news(bundled):
    assert markdown_summary(record(MIXED[-1]), bundled).startswith("## compilezoo: Nothing was checked")
    assert ElementTree.fromstring(junit_xml(record(MIXED[-1]), bundled)).get("errors") == "1"


def test_markdown_of_the_worst_run_fits_a_comment(bundled):
    def ways(name):
        failure = BREAK.model_copy(update={"function": name, "message": "m" * 5000})
        yield result(f"A{name}", failure)
        yield result(f"B{name}", UNBUILT.model_copy(update={"message": name * 200}))
        yield result(f"C{name}", outcome="flaky", earlier_failures=[failure])

    results = [each for letter in "abcdefghijklmnopqrstuvwxyz" for each in ways(letter * 50)]
    summary = markdown_summary(record(*results), bundled)
    assert len(summary) < 65_536
    assert "And 47 more, in" in summary


def test_text_stays_text_in_markdown_and_xml(bundled):
    failure = BREAK.model_copy(update={"message": f"{HOSTILE}\n```\n<b>", "function": HOSTILE})
    run = record(result(HOSTILE, failure))
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown_summary(run, bundled))
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    assert [token.type for token in tokens if token.type in ("fence", "html_block")] == ["fence"]
    [case] = ElementTree.fromstring(junit_xml(run, bundled)).iter("testcase")
    assert "</script><img" in case.find("failure").text


@pytest.mark.parametrize(("torch", "unexpected_pass"), [(None, "failure"), ("2.0.0", "system-out")])
def test_junit_is_red_where_pytest_is_and_carries_the_counters(bundled, torch, unexpected_pass):
    run = record(
        *MIXED, transformers=bundled.reference_versions.transformers, torch=torch or bundled.reference_versions.torch
    )
    root = ElementTree.fromstring(junit_xml(run, bundled))
    cases = {case.get("classname"): case for case in root.iter("testcase")}
    assert {name: case[-1].tag for name, case in cases.items()} == {
        **{"A": "properties", "B": "failure", "C": "failure", "D": "error"},
        **{"E": "system-out", "F": "skipped", "G": unexpected_pass, "H": "skipped"},
    }
    failures = str(2 + (unexpected_pass == "failure"))
    assert [root.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["8", failures, "1", "2"]
    counters = {each.get("name"): each.get("value") for each in cases["A"].iter("property")}
    assert [counters[name] for name in ("graphs", "graph_breaks", "recompiles", "executions")] == ["2", "0", "1", "22"]
