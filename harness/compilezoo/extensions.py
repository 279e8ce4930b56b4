"""Imports a module that the user names."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def import_own(module: str, folders: Sequence[Path] = ()) -> Any:
    """Imports a module, which may also lie in `folders` or in the working directory."""
    for folder in (*folders, Path.cwd()):
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            sys.path.append(str(folder))
    return importlib.import_module(module)
