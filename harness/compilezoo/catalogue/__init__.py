"""Every scenario's record: the built-in ones, and those that other packages add. Imports no torch."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from compilezoo.catalogue.built_in import BUILT_IN, OWN_CALLS
from compilezoo.catalogue.scenario import Scenario
from compilezoo.errors import UsageError, error_line
from compilezoo.terms import CORE_FAULTS, ScenarioName

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "compilezoo.scenarios"

_BY_NAME = {scenario.name: scenario for scenario in (*BUILT_IN, OWN_CALLS)}
_NAMES = [scenario.name for scenario in BUILT_IN]


@cache
def _added() -> dict[ScenarioName, "EntryPoint"]:
    """None of them can replace a built-in one."""
    from importlib.metadata import entry_points  # slow, and few commands need it

    found = {each.name.lower(): each for each in entry_points(group=ENTRY_POINT_GROUP)}
    return {name: found[name] for name in sorted(found) if name not in (*_BY_NAME, "all")}


def scenario_names() -> list[ScenarioName]:
    return [*_NAMES, *_added()]


def all_scenarios() -> list[Scenario]:
    return [scenario_named(name) for name in scenario_names()]


def fault_names() -> list[str]:
    """Those of the core check come first."""
    return [*CORE_FAULTS, *filter(None, (scenario.fault_name for scenario in all_scenarios()))]


def is_known(name: ScenarioName) -> bool:
    return name in _NAMES or name in _added()


@cache
def scenario_named(name: ScenarioName) -> Scenario:
    """A run record may hold a scenario whose package is not installed here. That one gets the defaults."""
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name not in _added():
        return Scenario(name, function="")
    entry_point = _added()[name]
    try:
        found = entry_point.load()
    except Exception as error:
        raise UsageError(f"the scenario {name} does not load: {error_line(error)}") from error
    if isinstance(found, Scenario):
        return replace(found, name=name)
    return Scenario(name, function=f"{entry_point.module}:{entry_point.attr}")


def in_order(names: Iterable[ScenarioName]) -> list[ScenarioName]:
    return sorted(set(names), key=position_of)


def position_of(name: ScenarioName) -> tuple[int, ScenarioName]:
    """The built-in scenarios come first, in the catalogue's order."""
    return _NAMES.index(name) if name in _NAMES else len(_NAMES), name
