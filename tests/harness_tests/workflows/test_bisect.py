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


@pytest.fixture
def counting(tmp_path):
    """A repository whose nine commits each hold their number."""
    git(root := toy_checkout(tmp_path / "origin", {}), "init", "--quiet")
    git(root, "config", "uploadpack.allowFilter", "true")
    for number in range(9):
        git(toy_checkout(root, {"count.py": f"{number}"}), "add", ".")
        git(root, "commit", "--quiet", "--message", f"{number}")
    return root


def middle_of(commits):
    left = commits.between([commits.good], commits.bad)
    return len(left), (commits.install(left[0]) / "transformers" / "count.py").read_text()


@pytest.mark.parametrize("options", [[], ["--filter=blob:none"], ["--depth=7"], ["--sparse"]], ids=str)
def test_commits_are_halved_and_unpacked_apart_in_any_kind_of_clone(counting, tmp_path, monkeypatch, options):
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    git(tmp_path, "clone", "--quiet", *options, counting.as_uri(), root := tmp_path / "tree")
    assert middle_of(Commits("HEAD~6", "HEAD", root, tmp_path / "scratch")) == (5, "5")
    assert git(root, "status", "--short") == ""
    with pytest.raises(UsageError, match="must be an ancestor"):
        Commits("HEAD", "HEAD~1", root, tmp_path / "other")


def test_a_commit_that_a_shallow_clone_lacks_is_explained(counting, tmp_path):
    git(tmp_path, "clone", "--quiet", "--depth=2", counting.as_uri(), root := tmp_path / "tree")
    with pytest.raises(UsageError, match="git fetch --unshallow"):
        Commits("HEAD~8", "HEAD", root, tmp_path / "scratch")


@pytest.mark.parametrize("variables", [["GIT_DIR"], ["GIT_INDEX_FILE"], ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"]])
def test_the_variables_of_a_git_hook_cost_the_user_nothing(counting, tmp_path, monkeypatch, variables):
    git(toy_checkout(counting, {"count.py": "staged"}), "add", ".")
    values = {"GIT_DIR": counting / ".git", "GIT_WORK_TREE": counting, "GIT_INDEX_FILE": counting / ".git" / "index"}
    for name in variables:
        monkeypatch.setenv(name, str(values[name]))
    before = {path: path.read_bytes() for path in counting.rglob("*") if path.is_file()}
    assert middle_of(Commits("HEAD~8", "HEAD", counting, tmp_path / "scratch")) == (7, "4")
    assert {path: path.read_bytes() for path in counting.rglob("*") if path.is_file()} == before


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
