"""transformers keeps copies of a function in step, by `# Copied from` comments and by modular files.

A patch that left one of them out would be undone by its next `make fix-repo`.
"""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import PurePosixPath
from typing import NamedTuple

from compilezoo.patching.source import (
    DoesNotApply,
    definitions,
    edited,
    is_applied,
    parsed,
    start_with_comments,
    text_of,
)
from compilezoo.patching.tree import Tree, lines_of
from compilezoo.registry.fixes import Edit

_COPIED = re.compile(r"#\s*Copied from transformers\.(models\.\w+\.\w+)\.([\w.]+)")
_MODEL_MODULE = re.compile(r"\.(\w+)\.(?:modeling|modular|configuration|generation)_")
_CLASS_NAME = re.compile(r"\b[A-Z]\w*")


class Site(NamedTuple):
    file: str
    function: str


def modular_file(file: str) -> str:
    path = PurePosixPath(file)
    return str(path.with_name(f"modular_{path.parent.name}.py"))


def twins(tree: Tree, edit: Edit, all_edits: Sequence[Edit]) -> list[Site]:
    """The sources and copies of its function, near or far, that need the edit or have it already.

    A write that was cut short leaves some of each. `all_edits` are those of its fix.
    """
    if not edit.file.startswith("models/"):
        return []
    found = [Site(edit.file, edit.function)]
    beside = [each for each in all_edits if Site(each.file, each.function) == found[0]]
    new_line = max(map(str.strip, edit.text.splitlines()), key=len, default=edit.anchor)
    holders = [file for file in tree.model_files if edit.anchor in tree[file] or new_line in tree[file]]
    candidates = cache(partial(_candidates, tree, edit))  # parsing a file takes most of the time
    for known in found:  # which grows meanwhile
        for file in holders:
            if _names(tree, file, known.file) or _names(tree, known.file, file):
                others = [each for each in candidates(file) if each not in found]
                found += [each for each in others if _are_twins(tree, known, each, edit, beside)]
    return found[1:]


def _names(tree: Tree, file: str, other: str) -> bool:
    """Whether `file` can take code from `other`. It spares parsing most files."""
    texts = (tree[each] for each in (file, modular_file(file)) if tree.has(each))
    folder = PurePosixPath(other).parent
    return folder == PurePosixPath(file).parent or any(folder.name in _models_named(text) for text in texts)


@lru_cache(maxsize=2048)
def _models_named(source: str) -> frozenset[str]:
    return frozenset(_MODEL_MODULE.findall(source))


def _candidates(tree: Tree, edit: Edit, file: str) -> list[Site]:
    source = tree[file]
    return [Site(file, name) for name, node in definitions(source).items() if _is_for(text_of(source, node), edit)]


def _is_for(text: str, edit: Edit) -> bool:
    return edit.anchor in text or is_applied(edit, text)


def _are_twins(tree: Tree, one: Site, other: Site, edit: Edit, beside: Sequence[Edit]) -> bool:
    return _comes_from(tree, one, other, edit, beside) or _comes_from(tree, other, one, edit, beside)


def _comes_from(tree: Tree, copy: Site, source: Site, edit: Edit, beside: Sequence[Edit]) -> bool:
    if _copied_from(tree, copy) == source:
        return True
    if not tree.has(modular := modular_file(copy.file)) or copy.file == modular:
        return False
    written = definitions(tree[modular])
    if copy.function in written and _is_for(text_of(tree[modular], written[copy.function]), edit):
        return source == Site(modular, copy.function)
    imported = _imported_from(tree[modular], source.file)
    owner, _, method = copy.function.partition(".")
    source_owner, _, source_method = source.function.partition(".")
    if not imported or method != source_method:
        return False
    if isinstance(node := written.get(owner), ast.ClassDef):
        return source_owner in imported and source_owner in map(ast.unparse, node.bases)
    # The converter brings along whatever a class uses.
    return _shape(tree, copy, beside) == _shape(tree, source, beside)


def _copied_from(tree: Tree, site: Site) -> Site | None:
    """The comment stands above the function, or above its class. A method may opt out of the latter."""
    known = definitions(tree[site.file])
    lines = lines_of(tree[site.file])
    for name in (site.function, site.function.partition(".")[0]):
        start = start_with_comments(tree[site.file], known[name])
        if "# Ignore copy" in (comments := "".join(lines[start : known[name].lineno])):
            return None
        if match := _COPIED.search(comments):
            return Site(f"{match[1].replace('.', '/')}.py", match[2] + site.function.removeprefix(name))
    return None


def _imported_from(modular_source: str, file: str) -> set[str]:
    module = ".".join(PurePosixPath(file).with_suffix("").parts[-2:])
    imports = (node for node in parsed(modular_source).body if isinstance(node, ast.ImportFrom))
    return {each.name for node in imports if f".{node.module}".endswith(f".{module}") for each in node.names}


def _shape(tree: Tree, site: Site, edits: Sequence[Edit]) -> str:
    """Returns a function's code after the edits, without class names, since a copy has its own model's."""
    source = tree[site.file]
    for edit in edits:
        with suppress(DoesNotApply):
            source = edited(source, site.function, edit)
    return _CLASS_NAME.sub("", ast.unparse(definitions(source)[site.function]))
