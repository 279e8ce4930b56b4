"""What only a model's source tells."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

MODULES_READ: set[str] = set()  # a result depends on all of their text, and not only on what ran


def model_sources(config_class: Any) -> list[Path]:
    path = Path(inspect.getfile(config_class))
    paths = [path, *path.parent.glob("modeling_*.py")]
    MODULES_READ.update(f"{config_class.__module__.rpartition('.')[0]}.{each.stem}" for each in paths)
    return paths


@cache
def syntax_nodes(path: Path) -> list[ast.AST]:
    return list(ast.walk(ast.parse(path.read_bytes())))


def config_reads_keyword(config_class: Any, key: str) -> bool:
    """Whether `key`, though undeclared, has a use: a few models read keys that only checkpoints supply."""
    if key == "per_layer_config":
        return hasattr(config_class, key)
    mentions = (path for path in model_sources(config_class) if key.encode() in path.read_bytes())
    return any(_key_read_by(node) == key for path in mentions for node in syntax_nodes(path))


def _key_read_by(node: ast.AST) -> object:
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr="pop" | "get"), args=[ast.Constant(value=key), *_]):
            return key if ast.unparse(owner).endswith("kwargs") else None
        case ast.Attribute(value=ast.Name(id=owner_name) | ast.Attribute(attr=owner_name), attr=name):
            return name if owner_name.endswith("config") else None
    return None


def compared_strings(config_class: Any) -> dict[str, set[str]]:
    """Maps the name of an attribute to the strings that the model's code compares it with."""
    found: dict[str, set[str]] = {}
    for node in (node for path in model_sources(config_class) for node in syntax_nodes(path)):
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.Attribute):
            constants = (each.value for each in ast.walk(node.comparators[0]) if isinstance(each, ast.Constant))
            found.setdefault(node.left.attr, set()).update(value for value in constants if isinstance(value, str))
    return found


def class_bases(source: str) -> Iterator[tuple[str, list[str]]]:
    """Each top-level class with its bases. Only the heads are parsed: whole files would take many seconds."""
    for block in source.split("\nclass ")[1:]:
        with suppress(SyntaxError):  # the word began a line of a docstring
            (head,) = ast.parse(f"class {block[: block.find(':')]}: ...").body
            assert isinstance(head, ast.ClassDef)
            says_so = ["GenerationMixin"] if "def can_generate(" in block else []
            yield head.name, [ast.unparse(base).rpartition(".")[2] for base in head.bases] + says_so
