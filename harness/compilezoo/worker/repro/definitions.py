"""Steps and their helpers as source text, so that a script runs the very code that the check ran."""

import ast
import inspect
import textwrap
from typing import Any


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


class Definitions:
    """Prints the code of compilezoo and of the step's own package, and imports whatever else that code uses."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self._sources: dict[str, str] = {}

    @property
    def text(self) -> str:
        return "\n\n\n".join(self._sources.values())

    def name_of(self, function: Any) -> str:
        """Makes sure that the script defines it."""
        name: str = function.__name__
        self._add(name, function, {"compilezoo", _package_of(function)})
        return name

    def _add(self, name: str, value: Any, printed: set[str]) -> None:
        if name in self._sources:
            return
        if inspect.ismodule(value):
            self.imports.add(_named(f"import {value.__name__}", value.__name__, name))
        elif not (inspect.isfunction(value) or inspect.isclass(value)):
            self._sources[name] = f"{name} = {value!r}"
        elif _package_of(value) not in printed:
            self.imports.add(_named(f"from {value.__module__} import {value.__name__}", value.__name__, name))
        else:
            source, scope = _without_annotations(inspect.getsource(value)), vars(inspect.getmodule(value))
            self._sources[name] = ""  # ends a recursion
            for used in sorted(names_in(source) & scope.keys()):
                self._add(used, scope[used], printed)
            del self._sources[name]  # it goes after what it uses, as a base class or a decorator needs
            self._sources[name] = source


def _package_of(value: Any) -> str:
    return str(value.__module__).partition(".")[0]


def _named(statement: str, own_name: str, name: str) -> str:
    return statement if own_name == name else f"{statement} as {name}"


def _without_annotations(source: str) -> str:
    """They would need imports."""

    class Stripper(ast.NodeTransformer):
        def visit_arg(self, node: ast.arg) -> ast.AST:
            return ast.arg(node.arg)

        def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
            node.returns = None
            return self.generic_visit(node)

        def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
            return ast.copy_location(ast.Assign([node.target], node.value), node) if node.value else ast.Pass()

    return ast.unparse(Stripper().visit(ast.parse(textwrap.dedent(source))))
