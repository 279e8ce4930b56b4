"""`compilezoo diff`."""

import pytest

from records import BREAK, MISMATCH, UNBUILT, WHOLE_ZOO, result, save

RAISES = MISMATCH.model_copy(update={"kind": "exception", "exception": "KeyError", "function": "f"})


@pytest.mark.parametrize(
    ("old", "new", "heading", "expected_code"),
    [
        (result(), result(failure=BREAK), "Regressions", 1),
        (result(), result(failure=BREAK, expected=True), "Regressions", 1),
        (result(), result(failure=BREAK, seed=7), "Regressions", 1),
        (result(), result(failure=UNBUILT), "Regressions", 1),
        (result(failure=BREAK), result(failure=RAISES), "Regressions", 1),
        (result(failure=RAISES), result(failure=MISMATCH), "Regressions", 1),
        (result(failure=RAISES), result(failure=BREAK), "Failing in another way", 0),
        (result(failure=BREAK), result(), "Fixes", 0),
        (result(), result(outcome="flaky", earlier_failures=[BREAK]), "Newly flaky", 0),
        (result(), result(outcome="not_run", notes=["needs timm"]), "No longer checked", 0),
        (result(outcome="not_run"), result(failure=BREAK), "Failing, with no earlier verdict", 0),
        (result(failure=UNBUILT), result(), "Newly checked", 0),
    ],
)
def test_each_change_has_its_heading_and_only_a_regression_exits_1(cli, old, new, heading, expected_code):
    code, output = cli("diff", save("old.json", old, result("Other")), save("new.json", new, result("Other")))
    assert code == expected_code
    assert f"\n{heading}: 1 case\n" in output


def test_changes_are_grouped_by_cause(cli, bundled):
    rwkv = bundled.entry("RwkvForCausalLM")
    recorded = BREAK.model_copy(update=rwkv.failure.model_dump(include={"kind", "stage", "symptom"}))
    old = [*map(result, ("A", "B", "C", "Gone")), result("RwkvForCausalLM", recorded)]
    elsewhere = BREAK.model_copy(update={"where": "b.py:2", "message": "Other words"})
    new = [result("A", BREAK), result("B", elsewhere), result("C", MISMATCH), result("RwkvForCausalLM")]
    _, output = cli("diff", save("old.json", *old), save("new.json", *new))
    assert "graph_break at dynamo in Router.forward: 2 cases\n    cases      A, B\n" in output
    assert "reproduce  compilezoo check C --backend inductor" in output
    assert f"Fixes: 1 case\n\n  {rwkv.cause}: 1 case\n" in output
    assert output.endswith("\n3 regressions, 1 fix, 1 only in the old run\n")


def test_run_against_itself_changes_nothing(cli):
    code, output = cli("diff", str(WHOLE_ZOO), str(WHOLE_ZOO))
    assert (code, output.splitlines()[-1].startswith("0 regressions, 0 fixes, ")) == (0, True)


def test_comparison_that_proves_nothing_is_not_green(cli):
    old = save("old.json", result("A"), result("B"))
    assert cli("diff", old, save("new.json", result("A", backend="eager")))[0] == 2
    assert cli("diff", old, save("new.json", result("A"), complete=False))[0] == 3


@pytest.mark.parametrize("results", [[], [result(outcome="not_run")]], ids=["empty", "nothing ran"])
def test_record_without_a_checked_case_is_not_green(cli, results):
    path = save("new.json", *results)
    assert [
        cli(*command)[0]
        for command in (["report", path], ["diff", path, path], ["diff", save("old.json", result()), path])
    ] == [2, 2, 2]
