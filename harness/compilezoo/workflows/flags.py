"""Brings `_can_compile_fullgraph` in a transformers checkout in line with the registry."""

import re
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from compilezoo.errors import HarnessError, UsageError
from compilezoo.patching.flags import Classes, ModelClass
from compilezoo.patching.source import DoesNotApply
from compilezoo.patching.tree import Tree, module_of
from compilezoo.protocol.requests import FlagsRequest, Limits, Unanswered
from compilezoo.registry.loading import Registry
from compilezoo.registry.queries import failing_variants
from compilezoo.runner.releases import version_in
from compilezoo.runner.servers import Servers
from compilezoo.terminal import one_line, some
from compilezoo.workflows.fix import is_mended

_SENTENCE_END = re.compile(r"(?<=[.;]) ")
_KEPT = "not taken over from the class that it is built on"


@dataclass
class Correction:
    raised: list[str] = field(default_factory=list)
    lowered: list[str] = field(default_factory=list)
    explained: list[str] = field(default_factory=list)  # false already, and now with the reason
    left: dict[str, str] = field(default_factory=dict)  # by class, why it stays as it is
    expected: dict[ModelClass, bool] = field(default_factory=dict)  # of every class near a change, once imported


def correct_flags(tree: Tree, registry: Registry) -> Correction:
    """Corrects the flags in the tree's copy in memory, and says what it changed."""
    try:
        return _correct(tree, registry, Classes(tree))
    except DoesNotApply as problem:
        raise UsageError(f"{tree.package}: a model's file cannot be read: {problem}") from problem


def _correct(tree: Tree, registry: Registry, classes: Classes) -> Correction:
    correction = Correction()
    wanted: dict[ModelClass, tuple[bool, str]] = {}
    for name, listing in registry.listings.items():
        entry = listing.entry
        if entry.module != "transformers" or (cls := classes.find(name)) is None:
            continue
        if entry.supports_static_cache and not classes.flag(cls):
            if doubt := _doubt(name, classes.mentions(cls), registry):
                correction.left[name] = doubt
            else:
                wanted[cls] = True, ""
                correction.raised.append(name)
        elif entry.supports_static_cache is False and (classes.flag(cls) or not classes.has_reason(cls)):
            if entry.cause and _is_gone(entry.cause, tree, registry):
                correction.left[name] = f"{entry.cause} is mended in this checkout, so measure it again"
            else:
                wanted[cls] = False, _SENTENCE_END.split(one_line(registry.reason(entry) or ""))[0].rstrip(".;")
                changed = correction.lowered if classes.flag(cls) else correction.explained
                changed.append(name)

    # Whoever would get a new flag from one of these is given the old one as its own.
    for heir in [heir for cls in wanted for heir in classes.heirs(cls) if heir not in wanted]:
        if not classes.sets_flag(classes.modular_source(heir) or heir):
            wanted[heir] = classes.flag(heir), "" if classes.flag(heir) else _KEPT
    files = {each.file for cls in wanted for each in (cls, *classes.heirs(cls))}
    correction.expected = {cls: classes.flag(cls) for file in sorted(files) for cls in classes.in_file(file)}
    for cls, (value, comment) in wanted.items():
        correction.expected[cls] = value
        for each in filter(None, (cls, classes.modular_source(cls))):
            classes.set_flag(each, value, comment)
    return correction


def _doubt(name: str, mentioned: set[str], registry: Registry) -> str | None:
    """Why a class that passes the core check should not claim support."""
    if variants := failing_variants(registry, name):
        return f"it fails as the variant {variants[0]}"
    for row in registry.expected(name).failures:
        if row.scenario == "capture":
            return "it fails `capture`"
        if row.scenario == "forward":
            return "it fails the core check in some runs"
    inner = (each for each in sorted(mentioned - {name}) if (other := registry.entry(each)) and other.failure)
    return next((f"it drives {each}, which fails" for each in inner), None)


def _is_gone(cause: str, tree: Tree, registry: Registry) -> bool:
    release = version_in(tree.package)
    is_retired = release is not None and registry.cause_tables[cause].is_retired(str(release))
    return is_retired or (cause in registry.fix_files and is_mended(tree, registry, cause))


def confirm_by_import(tree: Tree, correction: Correction) -> None:
    """Reading source can be fooled, so a changed copy is imported, and every class near a change is asked."""
    if not correction.expected:
        return
    expected = {(module_of(cls.file), cls.name): flag for cls, flag in correction.expected.items()}
    with tempfile.TemporaryDirectory() as folder, closing(Servers(Path(folder))) as servers:
        tree.copy_into(Path(folder))
        answer = servers.ask(FlagsRequest(classes=list(expected), limits=Limits()))
    if isinstance(answer, Unanswered):
        raise HarnessError(f"the changed checkout does not import: {answer.reason}")
    if wrong := [name for ((_, name), flag), found in zip(expected.items(), answer, strict=True) if flag != found]:
        raise HarnessError(f"once imported, {some(wrong, 6)} would not have the intended flag. Nothing was changed")
