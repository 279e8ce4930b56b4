"""`compilezoo fix`."""

import os
from itertools import combinations
from pathlib import Path

import pytest

from checkouts import contents, git, toy_checkout
from compilezoo.errors import UsageError
from compilezoo.patching.tree import Tree
from compilezoo.registry.bugs import bugs
from compilezoo.registry.loading import load_registry
from compilezoo.workflows.fix import mend
from compilezoo.workflows.fix_check import is_verified_on
from helpers import write_registry

MODELING = """
import sys


class {0}Attention:
    def forward(self, x):
        # It moves on.
        y = x + self.offset
        return y
"""
COPIED = "# Copied from transformers.models.a.modeling_a.AAttention with A->B\nclass B"
FILES = {
    "models/a/modeling_a.py": MODELING.format("A"),
    "models/a/modular_a.py": MODELING.format("A"),
    "models/b/modeling_b.py": MODELING.format("B").replace("class B", COPIED),
    "models/c/modeling_c.py": MODELING.format("C"),
    "models/c/modular_c.py": "from ..a.modeling_a import AAttention\n\n\nclass CAttention(AAttention):\n    pass\n",
    "models/e/modeling_e.py": MODELING.format("B")
    .replace("class B", COPIED)
    .replace("    def", "    # Ignore copy\n    def"),
    "models/d/modeling_d.py": MODELING.format("D"),
}
CHECKED = "first: not verified on this code, so it was checked first\n"
EDIT = """summary = "Do it."
{top}
[[edits]]
file = "models/{model}/modeling_{model}.py"
function = "{model_class}Attention.forward"
anchor = "{anchor}"
{change}
"""


def fix_file(model="a", anchor="+ self.offset", change='after = "y = y.clone()"', top=""):
    return EDIT.format(model=model, model_class=model.upper(), anchor=anchor, change=change, top=top)


@pytest.fixture
def fix(cli, tmp_path):
    toy_checkout(tmp_path / "tree", FILES)

    def run(*arguments, tree="tree", **fixes):
        causes = "".join(f'[{name}]\nreason = "Why."\n' for name in fixes)
        for name, text in fixes.items():
            write_registry(
                write_registry(tmp_path / "registry", causes, "_causes.toml") / "_fixes", text, f"{name}.toml"
            )
        return cli("fix", *arguments, "--tree", tree)

    return run


def test_patch_covers_modular_sources_and_copies_and_no_lookalike(fix):
    before = contents("tree")
    code, patch = fix("first", first=fix_file())
    assert (code, contents("tree")) == (0, before)
    git("tree", "apply", stdin=patch.replace(CHECKED, ""))
    changed = [name.rpartition("/")[2] for name, text in sorted(contents("tree").items()) if text != before[name]]
    assert changed == ["modeling_a.py", "modular_a.py", "modeling_b.py", "modeling_c.py"]


@pytest.mark.parametrize(
    ("change", "body"),
    [
        ('before = "x = -x"', ["x = -x", "# It moves on.", "y = x + self.offset", "return y"]),
        ('after = "y = -y"', ["# It moves on.", "y = x + self.offset", "y = -y", "return y"]),
        ('instead = "if x:\\n    y = 1"', ["# It moves on.", "if x:", "    y = 1", "return y"]),
        ('rewrite = "+ self.offset.clone()"', ["# It moves on.", "y = x + self.offset.clone()", "return y"]),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_writing_twice_changes_the_file_once(fix, change, body, newline):
    path = Path("tree/src/transformers/models/d/modeling_d.py")
    path.write_bytes(path.read_bytes().replace(b"\n", newline.encode()))
    text = fix_file("d", change=f'{change}\nimports = ["import math", "import sys"]')
    assert fix("first", "--write", first=text) == (0, f"{CHECKED}first: applied\nChanged 1 file.\n")
    assert fix("FIRST", "--write") == (0, "first: already applied\nChanged 0 files.\n")
    lines = path.read_bytes().decode().split(newline)
    assert (lines[:2], lines[6:-1]) == (["import sys", "import math"], [f"        {line}" for line in body])


@pytest.mark.parametrize(
    ("stale", "why"),
    [
        (fix_file("d", anchor="self.gone"), "holds 'self.gone' 0 times"),
        (fix_file("d", anchor="x"), "holds 'x' 2 times"),
        (fix_file("z"), "there is no such file"),
        (fix_file("d").replace("DAttention", "Gone"), "it has no Gone.forward"),
        (fix_file("d", change='after = "y = ("'), "not valid Python"),
        (fix_file("d", change='after = "y = helper(y)"'), "Undefined name `helper`"),
        (fix_file("d", change='after = "y = gone(y)"\nimports = ["from os import gone"]'), "cannot import name 'gone'"),
    ],
)
def test_one_stale_fix_says_why_and_nothing_is_written(fix, stale, why):
    before = contents("tree")
    code, output = fix(
        "first", "third", "--write", first=fix_file(), second=stale, third=fix_file(top='needs = ["second"]')
    )
    assert (code, contents("tree")) == (1, before)
    assert why in output
    assert "third: the fix no longer applies: it needs the fix of second" in output


def test_a_failed_write_is_taken_back(fix, monkeypatch):
    before, replace = contents("tree"), os.replace

    def full_disk(source, target):
        if str(target).endswith("modeling_c.py"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", full_disk)
    code, output = fix("first", "--write", first=fix_file())
    assert (code, "No space left" in output, contents("tree")) == (2, True, before)


@pytest.mark.parametrize("change", ['after = "y = y.clone()"', 'instead = "y = x * 2"', 'rewrite = "* 2"'])
def test_a_rerun_finishes_a_write_that_was_cut_short_after_any_of_its_files(fix, change):
    before = contents("tree")
    fix("first", "--write", first=fix_file(change=change))
    whole, registry = contents("tree"), load_registry(Path("registry"))
    changed = [name for name in whole if whole[name] != before[name]]
    assert len(changed) == 4
    for left in (each for count in (1, 2, 3) for each in combinations(changed, count)):
        for name in left:
            Path("tree/src/transformers", name).write_text(before[name])
        tree = Tree.checkout(Path("tree"))
        assert mend(tree, registry, ["first"]).applied == ["first"]
        tree.write()
        assert contents("tree") == whole


@pytest.mark.parametrize(("usual", "stray"), [("\n", "\r\n"), ("\r\n", "\n")], ids=["LF", "CRLF"])
def test_a_stray_line_ending_stays_and_spreads_to_no_other_line(fix, usual, stray):
    path = Path("tree/src/transformers/models/d/modeling_d.py")
    before = path.read_text().replace("\n", usual).replace(f"sys{usual}", f"sys{stray}")
    path.write_bytes(before.encode())
    assert fix("first", "--write", first=fix_file("d"))[0] == 0
    assert path.read_bytes().decode() == before.replace("return y", f"y = y.clone(){usual}        return y")


@pytest.mark.parametrize("saved_while", ["it reads", "it writes"])
def test_an_edit_that_is_saved_meanwhile_is_kept_and_nothing_is_written(tmp_path, monkeypatch, saved_while):
    tree = Tree.checkout(toy_checkout(tmp_path, FILES))
    first, last = "models/a/modeling_a.py", "models/d/modeling_d.py"
    expected, replace = contents(tmp_path) | {last: "# mine\n"}, os.replace
    for name in (first, last):
        tree[name] += "# changed\n"

    def save_and_replace(source, target):
        (tree.package / last).write_text(expected[last])
        replace(source, target)

    if saved_while == "it reads":
        (tree.package / last).write_text(expected[last])
    else:
        monkeypatch.setattr(os, "replace", save_and_replace)
    with pytest.raises(UsageError, match=r"modeling_d\.py: it was changed meanwhile"):
        tree.write()
    assert contents(tmp_path) == expected


@pytest.mark.parametrize(
    ("arguments", "tree", "text", "message"),
    [
        (["first", "--write"], "site-packages/x", fix_file(), "lies in site-packages"),
        (["first"], "registry", fix_file(), "not a checkout of transformers"),
        (["frist"], "tree", fix_file(), "Did you mean 'first'?"),
        ([], "tree", fix_file(), "name the causes to mend, or give --all"),
        (["first"], "tree", fix_file(change=""), "first.toml: edits"),
        (["first"], "tree", fix_file().replace("models/a", "../.."), "must be a Python file below"),
    ],
)
def test_bad_input_gets_one_line(fix, arguments, tree, text, message):
    before = contents(toy_checkout(Path("site-packages/x"), FILES))
    code, output = fix(*arguments, tree=tree, first=text)
    assert (code, len(output.splitlines()), contents("site-packages/x")) == (2, 1, before)
    assert message in output


@pytest.mark.slow
@pytest.mark.usefixtures("reference_versions")
def test_bundled_fixes_apply_together(bundled):
    mending = mend(Tree.installed(), bundled, sorted(bundled.fix_files))
    assert (mending.stale, sorted(mending.applied)) == ({}, sorted(bundled.fix_files))


@pytest.mark.usefixtures("reference_versions")
def test_each_bundled_fix_is_verified_as_it_stands_and_brings_a_test(bundled):
    tree = Tree.installed()
    assert [cause for cause in bundled.fix_files if not is_verified_on(tree, bundled, cause)] == [], "run `make fixes`"
    assert all(map(bundled.fix_test, bundled.fix_files))


def test_every_cause_has_a_class_and_no_unclaimed_one_is_claimed_silent_or_eager(bundled):
    assert [bug.name or bug.cause.reason for bug in bugs(bundled) if not (bug.name and bug.cause.category)] == []
    for bug in (bug for bug in bugs(bundled) if bug.cause.category == "unclaimed"):
        claims = [name for name, _ in bug.rows if bundled.entry(name).upstream_flag]
        assert (claims, bug.cause.silent, bug.stage == "dynamic_cache") == ([], False, False), bug.name


def test_the_patch_brings_its_test_and_leaves_one_of_that_name_alone(fix):
    fix("first", first=fix_file("d"))
    Path("registry/_fixes/first.py").write_text("# ours\n")
    git("tree", "apply", stdin=fix("first")[1].replace(CHECKED, ""))
    test = Path("tree/tests/models/d/test_first.py")
    assert test.read_text() == "# ours\n"
    toy_checkout(Path("tree"), FILES)
    test.write_text("# theirs\n")
    assert (fix("first", "--write")[0], test.read_text()) == (0, "# theirs\n")


def test_an_added_import_goes_where_transformers_linter_wants_it(fix):
    path = Path("tree/src/transformers/models/d/modeling_d.py")
    path.write_text(path.read_text().replace("import sys", "from os import sep").replace("return y", "return y, sep"))
    fix("first", "--write", first=fix_file("d", change='after = "y = name"\nimports = ["from os import name"]'))
    assert path.read_text().startswith("from os import name, sep\n\n\nclass")


def test_an_overlay_is_a_mended_copy_that_keeps_earlier_fixes_and_edits(fix):
    before, fixes = contents("tree"), {"first": fix_file("d"), "second": fix_file("e").replace("EAtt", "BAtt")}
    code, output = fix("first", "--overlay", "my copy/src", **fixes)
    assert (code, output.splitlines()[-1]) == (0, f"To use the copy: export PYTHONPATH='{Path.cwd()}/my copy/src'")
    Path("my copy/src/transformers/models/a/modeling_a.py").write_text("# mine\n")
    assert fix("second", "--overlay", "my copy/src")[0] == 0
    copy = contents("my copy")
    assert (contents("tree"), copy["models/a/modeling_a.py"]) == (before, "# mine\n")
    assert sorted(name[7] for name in copy if "clone()" in copy[name]) == ["d", "e"]
    assert [path for path in Path("my copy").rglob("*") if path.is_symlink()] == []


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("tree/src", "`fix --overlay` did not make it"),
        ("tree/src/transformers/models", "lies within the transformers"),
        ("lib/site-packages", "lies in site-packages"),
        ("older", "is a copy of another transformers"),
        ("registry/_causes.toml", "cannot write"),
    ],
)
def test_an_overlay_takes_the_place_of_nothing(fix, folder, message):
    fix("first", "--overlay", "older", first=fix_file("d"))
    Path("tree/src/transformers/__init__.py").write_text('__version__ = "5.28.0"\n')
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    code, output = fix("first", "--overlay", folder)
    assert (code, message in output) == (2, True), output
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_a_fix_that_fails_its_check_leaves_no_overlay(fix):
    code, _ = fix("first", "--overlay", "copy", first=fix_file("d", change='after = "y = helper(y)"'))
    assert (code, Path("copy").exists()) == (1, False)


def test_lines_beside_a_function_are_added_once(fix):
    helper = fix_file(anchor="def forward(", change='before = "def helper(self):\\n    pass"')
    assert [fix("first", "--write", first=helper)[0] for _ in range(2)] == [0, 0]
    assert Path("tree/src/transformers/models/a/modeling_a.py").read_text().count("def helper") == 1
