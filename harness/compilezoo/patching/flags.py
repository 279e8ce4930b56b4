"""Reads and sets `_can_compile_fullgraph` in transformers' source, without importing it."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from compilezoo.patching.source import definitions, first_line, indented, start_with_comments, text_of, with_lines
from compilezoo.patching.tree import Tree, lines_of

FLAG = "_can_compile_fullgraph"
_CLASS = re.compile(r"^class (\w+)\(([^)]*)\)", re.MULTILINE)


class ModelClass(NamedTuple):
    file: str
    name: str
    bases: tuple[str, ...]

    @property
    def is_modular(self) -> bool:
        return PurePosixPath(self.file).name.startswith("modular_")


class Classes:
    """The classes of a tree's modeling and modular files."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    @cached_property
    def _all(self) -> list[ModelClass]:
        files = (file for file in self._tree.model_files if "/mod" in file)
        return [
            ModelClass(file, name, tuple(re.findall(r"\w+", bases)))
            for file in files
            for name, bases in _CLASS.findall(self._tree[file])
        ]

    def find(self, name: str, near: str = "") -> ModelClass | None:
        """Finds a class outside the modular files. Where several files define the name, the file `near` wins."""
        found = [each for each in self._all if each.name == name and not each.is_modular]
        return min(found, key=lambda each: each.file != near, default=None)

    def in_file(self, file: str) -> list[ModelClass]:
        return [each for each in self._all if each.file == file]

    def modular_source(self, cls: ModelClass) -> ModelClass | None:
        return next((each for each in self._all if each.is_modular and _is_namesake(each, cls)), None)

    def heirs(self, cls: ModelClass) -> Iterator[ModelClass]:
        """Yields the classes that get its attributes, by inheritance or when their file is next generated."""
        for child in (each for each in self._all if cls.name in each.bases):
            generated = (each for each in self._all if not each.is_modular and _is_namesake(each, child))
            yield from generated if child.is_modular else [child]

    def flag(self, cls: ModelClass) -> bool:
        return next(self._flags(cls), False)

    def mentions(self, cls: ModelClass) -> set[str]:
        """The names that its code uses."""
        return {node.id for node in ast.walk(self._node(cls)) if isinstance(node, ast.Name)} - set(cls.bases)

    def has_reason(self, cls: ModelClass) -> bool:
        """Whether its own flag has a comment, beside it or above."""
        if (statement := _own_flag(self._node(cls))) is None:
            return False
        above = lines_of(self._tree[cls.file])[statement.lineno - 2]
        return "#" in text_of(self._tree[cls.file], statement) or above.lstrip().startswith("#")

    def sets_flag(self, cls: ModelClass) -> bool:
        return _own_flag(self._node(cls)) is not None

    def set_flag(self, cls: ModelClass, value: bool, comment: str = "") -> None:
        source = self._tree[cls.file]
        node = self._node(cls)
        remark = f"  # {comment}" if comment else ""
        line = indented(f"{FLAG} = {value}{remark}", node.col_offset + 4)
        placeholder = next(filter(_is_placeholder, node.body), None)
        if old := _own_flag(node) or placeholder:
            if old.lineno == node.lineno:  # class Name(Base): ...
                line = f"{lines_of(source)[old.lineno - 1][: old.col_offset].rstrip()}\n{line}"
            self._tree[cls.file] = with_lines(source, first_line(old), old.end_lineno, line)
            return
        # After the docstring and the attributes with which the class begins.
        head = [*takewhile(lambda statement: not isinstance(statement, ast.FunctionDef), node.body)]
        if head:
            end = head[-1].end_lineno or 0
            gap = "\n" if isinstance(head[-1], ast.Expr) else ""
            self._tree[cls.file] = with_lines(source, end, end, gap + line)
        else:
            start = start_with_comments(source, node.body[0])
            self._tree[cls.file] = with_lines(source, start, start, f"{line}\n")

    def _flags(self, cls: ModelClass) -> Iterator[bool]:
        if own := _own_flag(self._node(cls)):
            yield isinstance(own.value, ast.Constant) and bool(own.value.value)
        for base in filter(None, (self.find(name, cls.file) for name in cls.bases if name != cls.name)):
            yield from self._flags(base)

    def _node(self, cls: ModelClass) -> ast.ClassDef:
        node = definitions(self._tree[cls.file])[cls.name]
        assert isinstance(node, ast.ClassDef)
        return node


def _is_namesake(one: ModelClass, other: ModelClass) -> bool:
    return one.name == other.name and PurePosixPath(one.file).parent == PurePosixPath(other.file).parent


def _is_placeholder(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Pass) or (isinstance(statement, ast.Expr) and ast.unparse(statement) == "...")


def _own_flag(node: ast.ClassDef) -> ast.Assign | ast.AnnAssign | None:
    for statement in reversed(node.body):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if name == FLAG:
                return statement
    return None
