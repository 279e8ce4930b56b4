"""The record that says all that the harness needs to know of a scenario."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from compilezoo.terms import Backend, Device, Dtype, ScenarioName, Stage

# Every class, or those whose entry has a true flag, the key `covers`, or the key `compiles_scenarios`.
# "offering" is all but those that refused the scenario when their other scenarios were recorded.
Group = Literal["all", "offering", "supported", "covering", "compiles_scenarios"]


@dataclass(frozen=True)
class Classes:
    """The classes that run a scenario. One that is in both lists runs it compiled."""

    compiled: tuple[Group, ...] = ()
    uncompiled: tuple[Group, ...] = ()


@dataclass(frozen=True)
class Scenario:
    """Code that needs torch is named as `module:attribute`, and only a worker imports it."""

    name: ScenarioName
    function: str  # takes a Fixture and yields parts
    bug: str = ""  # what goes wrong for a user where it fails, in a sentence
    parts: str = ""  # what it does, in a sentence
    fault: str | None = None  # a PlantedFault that it must catch. The attribute is its name for `audit --fault`

    commit: Classes = Classes()
    nightly: Classes = Classes(compiled=("covering", "compiles_scenarios"), uncompiled=("all",))
    by_name: Classes = Classes(compiled=("compiles_scenarios",), uncompiled=("all",))  # asked for outside the night
    on_variants: bool = False  # its calls follow the config, so the nightly tier runs it uncompiled on each variant
    devices: tuple[Device, ...] | None = None  # by default any
    dtypes: tuple[Dtype, ...] = ("float32",)

    stages: tuple[Stage, ...] = ()  # those of its own drivers, which follow static_cache
    last_stage: Stage | None = None  # by default that of the backend
    backend: Backend | None = None  # where none is asked for; by default aot_eager, and Inductor on a GPU
    needs_compiler: bool = False  # with the backend none it would add nothing

    as_shipped: bool = False  # it takes real weights in their own dtype, and times them
    serves: bool = False  # it is a way of serving: each model's answer has a word on it, and it takes a user's calls
    whole_pipeline: bool = False  # otherwise a pipeline of models is followed up to its first decoder
    reads_source: bool = False  # it reads functions that it does not run, so any edit to a module reruns it
    from_core: str | None = None  # makes its pass of the core check's result, where that proves one
    parse_layout: Callable[[str], object] | None = None  # reads the --layout that replays a drawn case
    by_chance: tuple[str, ...] = ()  # patterns of the parts in which the seed decides what happens
    on_a_gpu_only: tuple[str, ...] = ()  # parts

    @property
    def last_uncompiled(self) -> Stage:
        return self.stages[-1] if self.stages else "static_cache"

    @property
    def fault_name(self) -> str | None:
        return self.fault and self.fault.partition(":")[2]

    def is_by_chance(self, part: str | None) -> bool:
        return any(fnmatchcase(part or "", pattern) for pattern in self.by_chance)
