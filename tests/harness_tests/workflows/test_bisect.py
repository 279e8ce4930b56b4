"""`compilezoo bisect`, on a repository whose files are links to the installed transformers."""

from pathlib import Path

import pytest

from checkouts import git, linked_checkout, toy_checkout
from compilezoo.errors import UsageError
from compilezoo.workflows.histories import Commits
from pytest_process import run_command

SHIFTS = """
_update = StaticLayer.update
StaticLayer.update = lambda self, keys, values, *rest, **more: _update(self, keys, values * {}, *rest, **more)
"""
RAISES = "\nStaticLayer.update = None\n"
NO_IMPORT = "\nimport no_such_dependency\n"


def history(root, endings):
    """One commit and tag for each name, in which cache_utils.py has that ending."""
    path = linked_checkout(root) / "src" / "transformers" / "cache_utils.py"
    text = path.read_text()
    path.unlink()
    git(root, "init", "--quiet")
    for name, ending in endings.items():
        path.write_text(f"{text}{ending}# {name}\n")
        git(root, "add", "--", ".", ":!*.pyc")
        git(root, "commit", "--quiet", "--message", name)
        git(root, "tag", name)


@pytest.mark.slow
def test_first_bad_commit_is_found_past_those_that_cannot_be_judged(cli):
    endings = {"start": "", "unimportable": NO_IMPORT, "raises": RAISES, "mended": ""}
    history(tree := Path("tree").absolute(), endings | {"culprit": SHIFTS.format(2), "end": SHIFTS.format(3)})
    (tree / "untracked").write_text("mine")
    options = ["llama", "--backend=none", "--variant=default", "--tree=tree", "--good=start"]
    code, output = cli("bisect", *options, "--bad=end")
    assert (code, output.splitlines()[-1]) == (
        0,
        f"The first bad commit is {git(tree, 'rev-parse', 'culprit')} culprit",
    )
    assert (git(tree, "describe", "--tags"), (tree / "untracked").read_text()) == ("end", "mine")

    code, output = cli("bisect", *options, "--bad=raises")
    assert (code, [line.split()[-1] for line in output.splitlines()[-2:]]) == (3, ["unimportable", "raises"])
    assert "No module named 'no_such_dependency'" in output


@pytest.mark.slow
def test_check_shows_the_error_behind_a_broken_import(tmp_path):
    history(tmp_path, {"unimportable": NO_IMPORT})
    code, output = run_command("compilezoo", "check", "llama", "--backend=none", cwd=tmp_path, PYTHONPATH="src")
    assert (code, "No module named 'no_such_dependency'" in output) == (3, True), output


def test_commits_are_halved_and_checked_out_apart(tmp_path):
    git(root := toy_checkout(tmp_path / "tree", {}), "init", "--quiet")
    for number in range(9):
        git(toy_checkout(root, {"count.py": f"{number}"}), "add", ".")
        git(root, "commit", "--quiet", "--message", f"{number}")
    commits = Commits("HEAD~8", "HEAD", root, tmp_path / "clone")
    left = commits.between([commits.good], commits.bad)
    assert (len(left), (commits.install(left[0]) / "transformers" / "count.py").read_text()) == (7, "4")
    assert git(root, "status", "--short") == ""
    with pytest.raises(UsageError, match="must be an ancestor"):
        Commits("HEAD", "HEAD~1", root, tmp_path / "other")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--good=5.18.0", "--bad=5.17.0"], "must be older than"),
        (["--good=torch==2.12.0", "--bad=5.17.0"], "or both of torch"),
        (["--good=main~3", "--bad=main"], "name the checkout with --tree"),
        (["--good=a", "--bad=b", "--tree=."], "not the root of a git repository"),
    ],
)
def test_bad_ends_get_one_line(cli, options, message):
    code, output = cli("bisect", "llama", *options)
    assert (code, len(output.splitlines()), message in output) == (2, 1, True), output
