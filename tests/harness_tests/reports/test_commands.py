"""A `reproduce` line holds all that its result depends on."""

import subprocess

import pytest

from compilezoo.reports.findings import judge_all
from compilezoo.results.result import RunOptions
from compilezoo.terminal import block
from pages import ROOT
from records import BREAK, MISMATCH, record, result


def reproduce(bundled, found, **versions):
    return judge_all(record(found, **versions), bundled)[0].reproduce


@pytest.mark.parametrize(
    ("found", "ending"),
    [
        (result(failure=MISMATCH.model_copy(update={"layout": "batch=3"}), scenario="search"), "--layout batch=3"),
        (result(failure=BREAK, options=RunOptions(timeout=5)), "--timeout 5.0"),
        (result(failure=BREAK, options=RunOptions(no_overrides=True)), "--no-overrides"),
    ],
)
def test_line_keeps_the_options_of_the_run(bundled, found, ending):
    assert reproduce(bundled, found).endswith(ending)


@pytest.mark.parametrize("prompt", ["two\nlines\n", "it's\ta \\n", "\x1b[0m\r7", "caf\xe9\u2028$HOME `id`", "a  b"])
def test_a_shell_reads_the_prompt_of_a_printed_line_as_it_was_given(bundled, prompt):
    line = reproduce(bundled, result(failure=BREAK, options=RunOptions(arguments=["--prompt", prompt])))
    _, _, printed = block("title", [("reproduce", line)]).partition("--prompt")
    assert subprocess.check_output(["bash", "-c", f"printf %s {printed}"]).decode() == prompt


@pytest.mark.usefixtures("reference_versions")
def test_line_fetches_or_names_another_release(bundled):
    failed = result(failure=BREAK)
    assert reproduce(bundled, failed, transformers="5.17.0").startswith(
        f"{ROOT}/ci/release-env.sh 5.17.0 compilezoo check"
    )
    assert reproduce(bundled, failed, transformers="5.28.0.dev0", torch="2.11.0+cu128") == (
        "compilezoo check LlamaForCausalLM --backend inductor --seed 0  # on transformers 5.28.0.dev0, torch 2.11.0"
    )
