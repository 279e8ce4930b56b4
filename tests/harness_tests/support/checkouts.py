"""Checkouts of transformers for the commands that change one: a toy, or links to the installed files."""

import subprocess
from pathlib import Path
from textwrap import dedent

from edited_transformers import link_transformers


def toy_checkout(root, files):
    for name, text in ({"__init__.py": '__version__ = "5.27.1"\n'} | files).items():
        (path := root / "src" / "transformers" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dedent(text).lstrip("\n").encode())
    return root


def linked_checkout(root):
    """Not for --write, which would go through the links."""
    return link_transformers(root / "src" / "transformers").parents[1]


def contents(root):
    package = Path(root, "src", "transformers")
    return {path.relative_to(package).as_posix(): path.read_bytes().decode() for path in package.rglob("*.py")}


def git(root, *arguments, stdin=None):
    command = ["git", "-C", root, "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout.strip()
