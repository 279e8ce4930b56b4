"""The support table, and the committed one."""

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from compilezoo.reports import text
from compilezoo.reports.bugs import bug_list
from compilezoo.reports.support import support_table, table
from compilezoo.results.branches import read_branches
from compilezoo.results.record import RunRecord
from compilezoo.runner.verdict import judge
from pages import ROOT

REPORTS = ROOT / "reports"


@given(st.text("ab_*`[]()<>|&~#\\!:/\n ", min_size=1).filter(str.strip))
def test_text_stays_text_in_a_table(words):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(table(["head"], [[words]]))
    _, cell = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", text.one_line(words))]


def test_committed_table_is_that_of_the_committed_run_and_the_registry_agrees(bundled):
    record = RunRecord.read(REPORTS / "inductor-cpu.json")
    assert record.complete
    assert bundled.has_reference_versions(record.environment.transformers, record.environment.torch)
    assert all(judge(result, result, bundled, record.environment).agrees for result in record.results)
    assert (REPORTS / "support.md").read_text() == support_table(
        record, bundled, read_branches(REPORTS / "branches.json")
    ), "run `make support`"


def test_disagreements_are_listed_in_both_directions(cli, tmp_path):
    assert cli("report", str(REPORTS / "inductor-cpu.json"), "--support=out.md")[0] == 0
    sections = {part.partition("\n")[0]: part for part in (tmp_path / "out.md").read_text().split("\n### ")}
    _, claimed, denied = sections.values()
    assert "Llama4ForCausalLM" in claimed
    assert "RobertaForCausalLM" in denied.partition("\n## ")[0]


def test_committed_bug_list_is_the_registrys_with_silent_wrong_output_first(bundled):
    listed = (REPORTS / "bugs.md").read_text()
    assert listed == bug_list(bundled), "run `make bugs`"
    silent = listed.split("\n## ")[1]
    assert silent.startswith("Silent defects")
    assert "LEDForConditionalGeneration" in silent
