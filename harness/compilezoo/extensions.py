"""Code from outside: a module that the user names, and the scenarios of other packages."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compilezoo.terms import OWN_CALLS, SCENARIOS, Scenario

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

SCENARIO_GROUP = "compilezoo.scenarios"


def import_own(module: str, folders: Sequence[Path] = ()) -> Any:
    """Also from `folders` and the working directory, which a command's path lacks."""
    for folder in (*folders, Path.cwd()):
        if importlib.util.find_spec(module.partition(".")[0]) is None:
            sys.path.append(str(folder))
    return importlib.import_module(module)


@cache
def added_scenarios() -> dict[Scenario, "EntryPoint"]:
    """None of them can replace a built-in one."""
    from importlib.metadata import entry_points

    found = {each.name.lower(): each for each in entry_points(group=SCENARIO_GROUP)}
    return {name: found[name] for name in sorted(found) if name not in (*SCENARIOS, OWN_CALLS, "all")}


def all_scenarios() -> list[Scenario]:
    return [*SCENARIOS, *added_scenarios()]
