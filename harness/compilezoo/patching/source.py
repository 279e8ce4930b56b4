"""Finds and changes statements in Python source, and leaves the rest of the text as it is."""

import ast
import textwrap
from collections.abc import Iterator, Mapping
from functools import lru_cache

from compilezoo.patching.tree import lines_of
from compilezoo.registry.fixes import Edit

Definition = ast.FunctionDef | ast.ClassDef


class DoesNotApply(Exception):
    """The source is not as the change expects it."""


@lru_cache(maxsize=16)
def parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise DoesNotApply(f"it is not valid Python: {error}") from error


@lru_cache(maxsize=16)
def definitions(source: str) -> Mapping[str, Definition]:
    """The classes, functions and methods, by qualified name."""

    def within(owner: ast.Module | ast.ClassDef, prefix: str) -> Iterator[tuple[str, Definition]]:
        for node in owner.body:
            if isinstance(node, Definition):
                yield prefix + node.name, node
            if isinstance(node, ast.ClassDef):
                yield from within(node, f"{prefix}{node.name}.")

    return dict(within(parsed(source), ""))


def first_line(node: ast.stmt) -> int:
    """Returns the line, counted from 0, on which a statement or its first decorator begins."""
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1


def start_with_comments(source: str, node: ast.stmt) -> int:
    """The comments above a statement belong to it."""
    lines = lines_of(source)
    start = first_line(node)
    while start and lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return start


def text_of(source: str, node: ast.stmt) -> str:
    return "".join(lines_of(source)[first_line(node) : node.end_lineno])


def indented(text: str, columns: int) -> str:
    return textwrap.indent(textwrap.dedent(text).strip("\n"), " " * columns) + "\n"


def with_lines(source: str, start: int, end: int | None, new: str) -> str:
    lines = lines_of(source if source.endswith("\n") else f"{source}\n")
    return "".join([*lines[:start], new, *lines[end:]])


def is_applied(edit: Edit, text: str) -> bool:
    """Whether `text`, the source of a function, has the edit already."""
    text, new, anchor = (" ".join(each.split()) for each in (text, edit.text, edit.anchor))
    return new in text and (edit.place in ("before", "after") or anchor not in text.replace(new, ""))


def edited(source: str, function: str, edit: Edit) -> str:
    if (node := definitions(source).get(function)) is None:
        raise DoesNotApply(f"it has no {function}")
    if is_applied(edit, text := text_of(source, node)):
        return source
    if (count := text.count(edit.anchor)) != 1:
        raise DoesNotApply(f"{function} holds {edit.anchor!r} {count} times, not once")
    if edit.place == "rewrite":
        source = with_lines(source, first_line(node), node.end_lineno, text.replace(edit.anchor, edit.text))
    else:
        statement = _statement_at(node, first_line(node) + text.count("\n", 0, text.index(edit.anchor)))
        if statement is node and is_applied(edit, source):  # the new lines lie beside the function, not in it
            return source
        source = _with_statement(source, statement, edit)
    for line in edit.imports:
        source = _with_import(source, line)
    parsed(source)
    return source


def _statement_at(node: Definition, line: int) -> ast.stmt:
    """Returns the innermost statement that holds a line."""
    statements = (each for each in ast.walk(node) if isinstance(each, ast.stmt))
    return [each for each in statements if first_line(each) <= line < (each.end_lineno or 0)][-1]


def _with_statement(source: str, statement: ast.stmt, edit: Edit) -> str:
    start, end = first_line(statement), statement.end_lineno or 0
    new = indented(edit.text, statement.col_offset)
    gap = ""
    if isinstance(statement, Definition):
        gap = "\n" if statement.col_offset else "\n\n"
    if edit.place == "after":
        return with_lines(source, end, end, gap + new)
    if edit.place == "instead":
        return with_lines(source, start, end, new)
    start = start_with_comments(source, statement)
    return with_lines(source, start, start, new + gap)


def _with_import(source: str, line: str) -> str:
    def bound(node: ast.stmt) -> set[str]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return {each.asname or each.name for each in node.names}
        return set()

    imports = [node for node in parsed(source).body if bound(node)]
    (new,) = ast.parse(line).body
    assert isinstance(new, ast.Import | ast.ImportFrom)
    new.names = [each for each in new.names if not any((each.asname or each.name) in bound(old) for old in imports)]
    if not new.names:
        return source
    if not imports:
        raise DoesNotApply("it has no import to add another to")
    end = imports[-1].end_lineno or 0
    return with_lines(source, end, end, f"{ast.unparse(new)}\n")
