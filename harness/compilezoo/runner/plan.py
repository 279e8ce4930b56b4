"""Which cases a run holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeVar

from compilezoo.catalogue import all_scenarios, scenario_named, scenario_names
from compilezoo.catalogue.built_in import FORWARD
from compilezoo.catalogue.scenario import Group, Scenario
from compilezoo.errors import UsageError, near_match
from compilezoo.registry.loading import Registry
from compilezoo.registry.queries import tables_without_an_entry
from compilezoo.registry.schema import DEFAULT_VARIANT, Entry
from compilezoo.results.result import Case
from compilezoo.runner.run import COVERING, Run
from compilezoo.runner.tools import require_tools_for
from compilezoo.terms import COMPILER_STAGES, Backend, Device, Dtype, ScenarioName, Tier, device_type

ALL = "all"

Name = TypeVar("Name", bound=str)


@dataclass(frozen=True)
class Selection:
    """What was asked for. None leaves the choice to the tier."""

    architectures: Sequence[str] | None = None
    device: Device | None = None
    backend: Backend | None = None
    tier: Tier = "commit"
    scenarios: Sequence[ScenarioName] | None = ("forward",)
    dtype: Dtype = "float32"
    seed: int = 0
    variant: str | None = None  # a name, or "all"
    cause: str | None = None  # its cases take the place of the tier's
    compile: tuple[str, ...] = ()

    @property
    def is_quick(self) -> bool:
        """The check before a push, which compiles each class once and without Inductor."""
        return (self.architectures, self.tier, self.scenarios) == ([COVERING], "commit", None)


def plan_cases(run: Run, selection: Selection) -> list[Case]:
    devices = [selection.device or "cpu"]
    if not selection.device and run.servers.has_gpu():
        devices.append("cuda")
    if selection.compile and selection.backend == "none":
        raise UsageError("the backend none compiles nothing, so it takes no compile settings")
    if not selection.backend and any(not each.startswith(("dynamic=", "fullgraph=")) for each in selection.compile):
        selection = replace(selection, backend="inductor")
    cases = _by_cause(run, selection, devices) if selection.cause else _by_tier(run, selection, devices)
    if selection.compile:
        cases = [
            each if each.backend == "none" else each.model_copy(update={"compile": selection.compile}) for each in cases
        ]
    require_tools_for(run, cases)
    for architecture in {case.architecture for case in cases}:
        run.registry.rows(architecture)  # a bad file stops the run here, and once
    return sorted(cases, key=lambda case: case.backend != "inductor")  # slow ones first, so that workers end together


def _by_cause(run: Run, selection: Selection, devices: Sequence[Device]) -> list[Case]:
    assert selection.cause
    architectures = run.resolve(selection.architectures) if selection.architectures else run.registry.listings
    cases = [
        case.model_copy(update={"backend": selection.backend or case.backend, "seed": selection.seed})
        for case in cases_of_cause(run.registry, selection.cause, devices)
        if case.architecture in architectures
        and case.scenario in (selection.scenarios or [case.scenario])
        and selection.variant in (None, ALL, case.variant)
        and selection.dtype in ("float32", case.dtype)
    ]
    if not cases:
        raise UsageError(f"the registry has no case of the cause {selection.cause!r} that the other options leave")
    return list(dict.fromkeys(cases))


def _by_tier(run: Run, selection: Selection, devices: Sequence[Device]) -> list[Case]:
    if selection.architectures is None:
        architectures = sorted({*run.registry.listings, *run.discovered()})
    else:
        architectures = run.resolve(selection.architectures)
    # Each name that was given must have the variant, or it would be left out without a word.
    for name in selection.architectures or [""]:
        classes = run.resolve([name]) if name else architectures
        known = sorted({variant for cls in classes for variant in _variants_of(run.registry.entry(cls))})
        if selection.variant not in (None, ALL, *known):
            whose = f"{name.strip()} has " if name else ""
            raise UsageError(f"{whose}no such variant {selection.variant!r}; there are: {', '.join(known)}")
    return [case for name in architectures for case in _cases_of(name, run.registry, selection, devices)]


def _cases_of(architecture: str, registry: Registry, selection: Selection, devices: Sequence[Device]) -> Iterator[Case]:
    entry, measured = registry.entry(architecture), registry.expected(architecture, DEFAULT_VARIANT).measured
    for scenario in _scenarios(entry, selection):
        takes_all = selection.tier == "nightly" and scenario.on_variants
        wanted = selection.variant or (ALL if takes_all else DEFAULT_VARIANT)
        variants = [name for name in _variants_of(entry) if wanted in (name, ALL)]
        dtypes = scenario.dtypes if selection.dtype == "float32" else [selection.dtype]
        groups = _groups_of(entry, offers=scenario.name in measured or measured.keys() <= {FORWARD.name})
        for variant, dtype, device in product(variants, dtypes, devices):
            if scenario is FORWARD:
                backends = _core_backends(groups, selection, device)
            else:
                backends = _backends(scenario, groups, selection, variant, device)
            for backend in backends:
                yield Case(
                    architecture=architecture,
                    variant=variant,
                    scenario=scenario.name,
                    device=device,
                    backend=backend,
                    dtype=dtype,
                    seed=selection.seed,
                )


def _variants_of(entry: Entry | None) -> list[str]:
    return [DEFAULT_VARIANT, *(entry.variants if entry else ())]


def _scenarios(entry: Entry | None, selection: Selection) -> list[Scenario]:
    if selection.scenarios is not None:
        return list(map(scenario_named, selection.scenarios))
    if selection.dtype != "float32" or (entry and entry.out_of_scope):
        return [FORWARD]
    return all_scenarios()


def _groups_of(entry: Entry | None, offers: bool) -> set[Group]:
    memberships: dict[Group, object] = {
        "all": True,
        "offering": offers,
        "supported": entry and entry.supports_static_cache,
        "covering": entry and entry.covers,
        "compiles_scenarios": entry and entry.compiles_scenarios,
    }
    return {group for group, is_member in memberships.items() if is_member}


def _core_backends(groups: set[Group], selection: Selection, device: Device) -> list[Backend]:
    if selection.backend:
        return [selection.backend]
    if selection.tier == "nightly":
        return ["inductor"]
    is_covering = "covering" in groups
    if device != "cpu":
        return ["inductor"] if is_covering or selection.architectures else []
    return ["aot_eager", "inductor"] if is_covering and not selection.is_quick else ["aot_eager"]


def _backends(
    scenario: Scenario, groups: set[Group], selection: Selection, variant: str, device: Device
) -> list[Backend]:
    """The one backend with which a class runs the scenario, or none."""
    compiler = selection.backend or scenario.backend or ("aot_eager" if device == "cpu" else "inductor")
    if selection.scenarios is None and scenario.devices and device_type(device) not in scenario.devices:
        return []
    if selection.scenarios is None and selection.tier == "commit":
        is_affordable = scenario.from_core or not selection.is_quick
        if groups.intersection(scenario.commit.compiled) and compiler != "none" and is_affordable:
            return [compiler]
        is_uncompiled = selection.backend in (None, "none") and device == "cpu"
        return ["none"] if groups.intersection(scenario.commit.uncompiled) and is_uncompiled else []
    if selection.backend:
        return [selection.backend]
    classes = scenario.nightly if selection.tier == "nightly" else scenario.by_name
    if groups.intersection(classes.compiled) and (variant == DEFAULT_VARIANT or not scenario.on_variants):
        return [compiler]
    if groups.intersection(classes.uncompiled):
        return ["none"]
    if selection.architectures is not None and selection.scenarios is not None:  # this very case was asked for
        return [compiler] if scenario.needs_compiler else ["none"]
    return []


def cases_of_cause(registry: Registry, cause: str, devices: Sequence[Device] = ("cpu",)) -> list[Case]:
    """Lists the cases in which the registry says that a cause shows, each with the cheapest backend for it."""
    cases = []
    rows = registry.rows_by_cause.get(registry.require_cause(cause), ())
    for (architecture, row), device in product(rows, devices):
        if row.device not in (None, device, device_type(device)):
            continue
        scenario = scenario_named(row.scenario)
        needs_compiler = row.sets_flag or scenario.needs_compiler or row.stage in COMPILER_STAGES
        compiler: Backend = "none"
        if needs_compiler:
            compiler = "inductor" if row.stage in ("inductor", "cudagraphs") else "aot_eager"
        cases.append(
            Case(
                architecture=architecture,
                variant=row.variant,
                scenario=row.scenario,
                device=device,
                backend=row.backend or compiler,
                compile=tuple(row.compile or ()),
                dtype=row.dtype or scenario.dtypes[0],
            )
        )
    return list(dict.fromkeys(cases))


def completeness_problems(run: Run) -> list[str]:
    """What keeps the registry from listing exactly the installed transformers' architectures."""
    listings, discovered = run.registry.listings, run.discovered()
    problems = [
        f"{architecture} has no entry. `compilezoo sync {architecture} --write` measures it and adds one, "
        f'or `compilezoo tag {architecture} --reason "..."` if it fails.'
        for architecture in sorted(discovered.keys() - listings.keys())
    ]
    problems += [
        f"{path}: {name} has no entry or variant whose rows these could be. Correct or remove the table."
        for path, name in tables_without_an_entry(run.registry)
    ]
    if run.has_reference_versions():  # other releases may well lack a class
        problems += [
            f"{listing.path}: {name} is no generating class of the reference transformers. Correct or remove the entry."
            for name, listing in listings.items()
            if name not in discovered
            and listing.entry.module == "transformers"
            and run.registry.overlay in (None, listing.path.parent)  # an overlay cannot remove a bundled entry
        ]
    return problems


def parse_scenarios(names: str) -> list[ScenarioName]:
    return parse_names("scenario", names, scenario_names())


def parse_names(what: str, names: str, known: Sequence[Name]) -> list[Name]:
    wanted = [name.strip().lower() for name in names.split(",")]
    for name in wanted:
        if name not in (*known, ALL):
            raise UsageError(f"unknown {what} {name!r}; there are: {', '.join(known)}.{near_match(name, known)}")
    return [name for name in known if name in wanted or ALL in wanted]


def one_case(run: Run, asked: Case) -> Case:
    """Plans exactly one case. `asked` may have a model type for its architecture."""
    settings = asked.model_dump(include={"device", "backend", "compile", "dtype", "seed", "variant"})
    case, *others = plan_cases(run, Selection([asked.architecture], scenarios=[asked.scenario], **settings))
    if any(other.dtype != case.dtype for other in others):
        raise UsageError(f"the scenario {case.scenario} runs in several dtypes; name one with --dtype")
    if others:
        names = ", ".join(each.name for each in (case, *others))
        raise UsageError(f"that stands for several classes or variants; name one of {names}")
    return case


def parse_scenario(name: str) -> ScenarioName:
    scenario, *others = parse_scenarios(name)
    if others:
        raise UsageError("name one scenario")
    return scenario


def parse_layout(text: str | None, scenarios: Sequence[ScenarioName]) -> str | None:
    if not text:
        return None
    if len(scenarios) == 1 and (parse := scenario_named(scenarios[0]).parse_layout):
        return str(parse(text))
    drawn = [f"--scenario {scenario.name}" for scenario in all_scenarios() if scenario.parse_layout]
    raise UsageError(f"--layout goes with {' or '.join(drawn)}")
