"""Runs the commands of the README and of the page on scenarios."""

import pytest

from pages import code_blocks, commands

pytestmark = pytest.mark.usefixtures("reference_versions")


def examples(page):
    lines = [words for block in code_blocks(page, "sh") for words in commands(block)]
    return [words[1:] for words in lines if words[:1] == ["compilezoo"]]


def slow(examples):
    return [pytest.param(words, marks=pytest.mark.slow) for words in examples]


FIRST, *OTHERS = examples("../README.md")


@pytest.mark.parametrize("words", [FIRST, *slow(OTHERS), *slow(examples("scenarios.md"))], ids=" ".join)
def test_example_reaches_a_result(cli, words):
    code, output = cli(*words)
    may_find_a_bug = words[0] == "check" and "--scenario" in words
    assert code in ((0, 1) if may_find_a_bug else (0,)), output
    assert words[0] != "check" or output.strip().endswith(", 0 not_run, 0 error")
