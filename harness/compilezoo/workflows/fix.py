"""Applies the registry's fixes to a transformers checkout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compilezoo.errors import UsageError
from compilezoo.patching.linting import undefined_names, with_tidy_imports
from compilezoo.patching.source import DoesNotApply, edited
from compilezoo.patching.tree import Tree
from compilezoo.patching.twins import Site, twins
from compilezoo.registry.fixes import Edit, Fix
from compilezoo.registry.loading import Registry


@dataclass
class Mending:
    applied: list[str] = field(default_factory=list)
    already_there: list[str] = field(default_factory=list)
    stale: dict[str, str] = field(default_factory=dict)  # by cause, why its fix does not apply
    files: dict[str, list[str]] = field(default_factory=dict)  # by cause, those that its fix changed
    checked: list[str] = field(default_factory=list)  # tried out, since they were not verified on this code


def with_needs(registry: Registry, names: Sequence[str]) -> list[str]:
    """The causes as the registry spells them, each after those whose fixes it needs."""
    ordered: list[str] = []

    def add(name: str, waiting: Sequence[str]) -> None:
        cause = registry.require_cause(name)
        if (fix := registry.fix(cause)) is None:
            raise UsageError(f"the cause {cause} has no fix. `compilezoo causes` says which have one")
        if cause not in (*ordered, *waiting):
            for needed in fix.needs:
                add(needed, [*waiting, cause])
            ordered.append(cause)

    for name in names:
        add(name, [])
    return ordered


def mend(tree: Tree, registry: Registry, names: Sequence[str], refused: Mapping[str, str] | None = None) -> Mending:
    """Applies fixes to the tree in memory. One that does not apply, or is `refused`, leaves the tree as it was."""
    mending = Mending(stale=dict(refused or {}))
    for cause in with_needs(registry, names):
        fix = registry.fix(cause)
        assert fix
        if cause in mending.stale:
            continue
        try:
            if lacking := mending.stale.keys() & map(registry.require_cause, fix.needs):
                raise DoesNotApply(f"it needs the fix of {min(lacking)}")
            with tree.whole_or_not_at_all():
                mending.files[cause] = _apply_fix(tree, fix)
        except DoesNotApply as problem:
            mending.stale[cause] = str(problem)
            continue
        if not mending.files[cause]:
            mending.already_there.append(cause)
            continue
        mending.applied.append(cause)
        if test := registry.fix_test(cause):
            tree.add(f"{fix.test_folder}/test_{cause}.py", test)
    return mending


def is_mended(tree: Tree, registry: Registry, cause: str) -> bool:
    """Whether the files on the disk have the cause's fix already."""
    return cause in mend(Tree(tree.package), registry, [cause]).already_there


def _apply_fix(tree: Tree, fix: Fix) -> list[str]:
    """Applies a fix's edits, and returns the files that they changed."""
    before: dict[str, str] = {}
    for edit in fix.edits:
        before = _apply(tree, edit, fix.edits) | before
    for file, text in before.items():
        if names := undefined_names(text, tree[file]):
            raise DoesNotApply(f"{file}: it would bring in an error: {names[0]}")
        tree[file] = with_tidy_imports(text, tree[file])
    return sorted(before)


def _apply(tree: Tree, edit: Edit, all_edits: Sequence[Edit]) -> dict[str, str]:
    """Applies an edit to its function and that function's twins. Returns the changed files as they were."""
    site = Site(edit.file, edit.function)
    before: dict[str, str] = {}
    try:
        if not tree.has(site.file):
            raise DoesNotApply("there is no such file")
        edited(tree[site.file], site.function, edit)  # twins are looked for only where the edit itself applies
        for site in [Site(edit.file, edit.function), *twins(tree, edit, all_edits)]:
            if (text := edited(tree[site.file], site.function, edit)) != tree[site.file]:
                before.setdefault(site.file, tree[site.file])
                tree[site.file] = text
    except DoesNotApply as problem:
        raise DoesNotApply(f"{site.file}: {problem}") from problem
    return before
