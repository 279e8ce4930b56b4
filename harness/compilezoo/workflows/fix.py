"""Applies the registry's fixes to a transformers checkout."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from compilezoo.errors import UsageError
from compilezoo.patching.source import DoesNotApply, edited
from compilezoo.patching.tree import Tree
from compilezoo.patching.twins import Site, twins
from compilezoo.registry.fixes import Edit
from compilezoo.registry.loading import Registry


@dataclass
class Mending:
    applied: list[str] = field(default_factory=list)
    already_there: list[str] = field(default_factory=list)
    stale: dict[str, str] = field(default_factory=dict)  # by cause, why its fix does not apply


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


def mend(tree: Tree, registry: Registry, names: Sequence[str]) -> Mending:
    """In memory. A fix that does not apply leaves the tree as it was."""
    mending = Mending()
    for cause in with_needs(registry, names):
        fix = registry.fix(cause)
        assert fix
        try:
            if lacking := mending.stale.keys() & map(registry.require_cause, fix.needs):
                raise DoesNotApply(f"it needs the fix of {min(lacking)}")
            with tree.whole_or_not_at_all():
                changes = [_apply(tree, edit, fix.edits) for edit in fix.edits]
        except DoesNotApply as problem:
            mending.stale[cause] = str(problem)
        else:
            (mending.applied if any(changes) else mending.already_there).append(cause)
    return mending


def is_mended(tree: Tree, registry: Registry, cause: str) -> bool:
    """On the disk."""
    return cause in mend(Tree(tree.package), registry, [cause]).already_there


def _apply(tree: Tree, edit: Edit, all_edits: Sequence[Edit]) -> bool:
    """Whether it changed anything."""
    site, has_changed = Site(edit.file, edit.function), False
    try:
        if not tree.has(site.file):
            raise DoesNotApply("there is no such file")
        edited(tree[site.file], site.function, edit)  # twins are looked for only where the edit itself applies
        for site in [Site(edit.file, edit.function), *twins(tree, edit, all_edits)]:
            before = tree[site.file]
            tree[site.file] = edited(before, site.function, edit)
            has_changed |= tree[site.file] != before
    except DoesNotApply as problem:
        raise DoesNotApply(f"{site.file}: {problem}") from problem
    return has_changed
