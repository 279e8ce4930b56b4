"""A copy of transformers that tests may edit."""

import ast
import importlib.util
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest


def link_transformers(copy):
    installed = Path(importlib.util.find_spec("transformers").origin).parent
    return shutil.copytree(installed, copy, copy_function=os.symlink)


@contextmanager
def importing_from(copy):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(copy.parent), *sys.path])
        patch.delitem(sys.modules, "transformers", raising=False)  # or that one would be found
        yield


@contextmanager
def edited(path, text=None):
    """The copy is made of links, which are set aside and never written through."""
    text = path.read_text() + "\nEDITED = True\n" if text is None else text
    aside = path.rename(path.with_suffix(".aside"))
    path.write_text(text)
    try:
        yield
    finally:
        aside.replace(path)


def with_a_line_in(path, function):
    """The file's text, with one more statement in that function, and without its comments."""
    node = tree = ast.parse(path.read_text())
    for name in function.split("."):
        node = next(each for each in node.body if getattr(each, "name", None) == name)
    node.body.append(ast.Pass())
    return ast.unparse(tree)
