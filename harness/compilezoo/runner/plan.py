"""Which cases a run holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TypeVar

from compilezoo.errors import UsageError, near_match
from compilezoo.extensions import all_scenarios
from compilezoo.registry.loading import Registry
from compilezoo.registry.queries import tables_without_an_entry
from compilezoo.registry.schema import DEFAULT_VARIANT
from compilezoo.results.result import Case
from compilezoo.runner.zoo import COVERING, Zoo
from compilezoo.terms import (
    COMPILED_ONLY,
    DERIVED,
    DRAWN,
    EXPORTS,
    SCENARIOS,
    UNCOMPILED,
    Backend,
    Device,
    Dtype,
    Scenario,
    Tier,
    device_type,
    dtypes_of,
)

ALL = "all"
_UNCOMPILED_ON_COMMIT = [name for name in SCENARIOS if name not in ("forward", "pairs", *DRAWN, *COMPILED_ONLY)]

Name = TypeVar("Name", bound=str)


@dataclass(frozen=True)
class Selection:
    """What was asked for. None leaves the choice to the tier."""

    architectures: Sequence[str] | None = None
    device: Device | None = None
    backend: Backend | None = None
    tier: Tier = "commit"
    scenarios: Sequence[Scenario] | None = ("forward",)
    dtype: Dtype = "float32"
    seed: int = 0
    variant: str | None = None  # a name, or "all"
    cause: str | None = None  # its cases take the place of the tier's
    compile: tuple[str, ...] = ()

    @property
    def is_quick(self) -> bool:
        """The check before a push, which compiles each class once and without Inductor."""
        return (self.architectures, self.tier, self.scenarios) == ([COVERING], "commit", None)


def plan_cases(zoo: Zoo, selection: Selection) -> list[Case]:
    devices: list[Device] = [selection.device] if selection.device else ["cpu", "cuda"] if zoo.has_gpu() else ["cpu"]
    if selection.compile and selection.backend == "none":
        raise UsageError("the backend none compiles nothing, so it takes no compile settings")
    if not selection.backend and any(not each.startswith(("dynamic=", "fullgraph=")) for each in selection.compile):
        selection = replace(selection, backend="inductor")
    cases = [
        case.model_copy(update={"compile": selection.compile}) if selection.compile and case.backend != "none" else case
        for case in (_by_cause if selection.cause else _by_tier)(zoo, selection, devices)
    ]
    zoo.require_tools_for(cases)
    for architecture in {case.architecture for case in cases}:
        zoo.registry.rows(architecture)  # a bad file stops the run here, and once
    return sorted(cases, key=lambda case: case.backend != "inductor")  # slow ones first, so that workers end together


def _by_cause(zoo: Zoo, selection: Selection, devices: Sequence[Device]) -> list[Case]:
    assert selection.cause
    architectures = zoo.resolve(selection.architectures) if selection.architectures else zoo.registry.listings
    cases = [
        case.model_copy(update={"backend": selection.backend or case.backend, "seed": selection.seed})
        for case in cases_of_cause(zoo.registry, selection.cause, devices)
        if case.architecture in architectures
        and case.scenario in (selection.scenarios or [case.scenario])
        and selection.variant in (None, ALL, case.variant)
        and selection.dtype in ("float32", case.dtype)
    ]
    if not cases:
        raise UsageError(f"the registry has no case of the cause {selection.cause!r} that the other options leave")
    return list(dict.fromkeys(cases))


def _by_tier(zoo: Zoo, selection: Selection, devices: Sequence[Device]) -> list[Case]:
    if selection.architectures is None:
        architectures = sorted({*zoo.registry.listings, *zoo.discovered()})
    else:
        architectures = zoo.resolve(selection.architectures)
    cases = [
        Case(
            architecture=architecture,
            variant=variant,
            scenario=scenario,
            device=device,
            backend=backend,
            dtype=dtype,
            seed=selection.seed,
        )
        for architecture in architectures
        for scenario in _scenarios(zoo, selection, architecture)
        for variant in _variants(zoo, selection, architecture, scenario)
        for dtype in (dtypes_of(scenario) if selection.dtype == "float32" else [selection.dtype])
        for device in devices
        for backend in (
            _backends(zoo, selection, architecture, device)
            if scenario == "forward"
            else _scenario_backends(zoo, selection, architecture, variant, device, scenario)
        )
    ]
    # Each name that was given must have the variant, or it would be left out without a word.
    for name in selection.architectures or [""]:
        classes = zoo.resolve([name]) if name else architectures
        known = sorted({each for cls in classes for each in _variants(zoo, Selection(variant=ALL), cls)})
        if selection.variant not in (None, ALL, *known):
            whose = f"{name.strip()} has " if name else ""
            raise UsageError(f"{whose}no such variant {selection.variant!r}; there are: {', '.join(known)}")
    return cases


def _scenarios(zoo: Zoo, selection: Selection, architecture: str) -> Sequence[Scenario]:
    if selection.scenarios is not None:
        return selection.scenarios
    entry = zoo.registry.entry(architecture)
    if selection.dtype != "float32" or (entry and entry.out_of_scope):
        return ["forward"]
    if selection.tier == "nightly":
        return all_scenarios()
    if entry is None:
        return ["forward"]
    compiles = selection.backend != "none"
    further: dict[Scenario, object] = {
        "prefill": compiles and entry.covers and not selection.is_quick,
        "capture": compiles and entry.supports_static_cache,
        **dict.fromkeys(_UNCOMPILED_ON_COMMIT, entry.covers and selection.backend in (None, "none")),
    }
    return ["forward", *(name for name, is_wanted in further.items() if is_wanted)]


def _variants(zoo: Zoo, selection: Selection, architecture: str, scenario: Scenario = "forward") -> list[str]:
    entry = zoo.registry.entry(architecture)
    takes_all = selection.tier == "nightly" and scenario in ("forward", *DERIVED)
    wanted = selection.variant or (ALL if takes_all else DEFAULT_VARIANT)
    return [name for name in (DEFAULT_VARIANT, *(entry.variants if entry else ())) if wanted in (name, ALL)]


def _backends(zoo: Zoo, selection: Selection, architecture: str, device: Device) -> list[Backend]:
    if selection.backend:
        return [selection.backend]
    if selection.tier == "nightly":
        return ["inductor"]
    entry = zoo.registry.entry(architecture)
    is_covering = entry is not None and entry.covers is not None
    if device != "cpu":
        return ["inductor"] if is_covering or selection.architectures else []
    return ["aot_eager", "inductor"] if is_covering and not selection.is_quick else ["aot_eager"]


def _scenario_backends(
    zoo: Zoo, selection: Selection, architecture: str, variant: str, device: Device, scenario: Scenario
) -> list[Backend]:
    """Uncompiled on every architecture, since that takes a fraction of a second, and compiled on a few."""
    if scenario == "capture" and device != "cpu" and selection.scenarios is None:
        return []
    if selection.scenarios is None and selection.tier == "commit" and scenario in _UNCOMPILED_ON_COMMIT:
        return ["none"] if device == "cpu" else []
    if selection.backend:
        return [selection.backend]
    if scenario == "capture":
        return ["eager"]
    entry = zoo.registry.entry(architecture)
    compiler: Backend = "aot_eager" if device == "cpu" else "inductor"
    is_named = selection.architectures is not None and selection.scenarios is not None
    is_covering = entry is not None and entry.covers is not None
    is_compiled = bool(entry and entry.compiles_scenarios)
    if scenario in DERIVED:  # each has dozens of parts to compile
        is_compiled = (is_compiled or is_covering) and variant == DEFAULT_VARIANT
    elif selection.tier == "nightly" and scenario != "export_generate":
        is_compiled |= is_covering
    if scenario in ("experts", "export") or is_compiled:
        return [compiler]
    if scenario in COMPILED_ONLY:
        return [compiler] if is_named or (is_covering and scenario not in EXPORTS) else []
    return ["none"] if scenario not in DRAWN or is_named or is_covering else []


def cases_of_cause(registry: Registry, cause: str, devices: Sequence[Device] = ("cpu",)) -> list[Case]:
    """Those in which the registry says that it shows, each with the cheapest backend that reaches it."""
    cases = []
    rows = registry.rows_by_cause.get(registry.require_cause(cause), ())
    for (architecture, row), device in product(rows, devices):
        if row.device not in (None, device, device_type(device)):
            continue
        needs_compiler = row.sets_flag or row.scenario in COMPILED_ONLY or row.stage not in UNCOMPILED
        compiler: Backend = "inductor" if row.stage in ("inductor", "cudagraphs") else "aot_eager"
        cases.append(
            Case(
                architecture=architecture,
                variant=row.variant,
                scenario=row.scenario,
                device=device,
                backend=row.backend or (compiler if needs_compiler else "none"),
                compile=tuple(row.compile or ()),
                dtype=row.dtype or dtypes_of(row.scenario)[0],
            )
        )
    return list(dict.fromkeys(cases))


def completeness_problems(zoo: Zoo) -> list[str]:
    """What keeps the registry from listing exactly the installed transformers' architectures."""
    listings, discovered = zoo.registry.listings, zoo.discovered()
    problems = [
        f"{architecture} has no entry. `compilezoo sync {architecture} --write` measures it and adds one, "
        f'or `compilezoo tag {architecture} --reason "..."` if it fails.'
        for architecture in sorted(discovered.keys() - listings.keys())
    ]
    problems += [
        f"{path}: {name} has no entry or variant whose rows these could be. Correct or remove the table."
        for path, name in tables_without_an_entry(zoo.registry)
    ]
    if zoo.is_reference():  # other releases may well lack a class
        problems += [
            f"{listing.path}: {name} is no generating class of the reference transformers. Correct or remove the entry."
            for name, listing in listings.items()
            if name not in discovered
            and listing.entry.module == "transformers"
            and zoo.registry.overlay in (None, listing.path.parent)  # an overlay cannot remove a bundled entry
        ]
    return problems


def parse_scenarios(names: str) -> list[Scenario]:
    return parse_names("scenario", names, all_scenarios())


def parse_names(what: str, names: str, known: Sequence[Name]) -> list[Name]:
    wanted = [name.strip().lower() for name in names.split(",")]
    for name in wanted:
        if name not in (*known, ALL):
            raise UsageError(f"unknown {what} {name!r}; there are: {', '.join(known)}.{near_match(name, known)}")
    return [name for name in known if name in wanted or ALL in wanted]


def one_case(zoo: Zoo, asked: Case) -> Case:
    """`asked` may have a model type for its architecture."""
    settings = asked.model_dump(include={"device", "backend", "compile", "dtype", "seed", "variant"})
    case, *others = plan_cases(zoo, Selection([asked.architecture], scenarios=[asked.scenario], **settings))
    if any(other.dtype != case.dtype for other in others):
        raise UsageError(f"the scenario {case.scenario} runs in several dtypes; name one with --dtype")
    if others:
        names = ", ".join(each.name for each in (case, *others))
        raise UsageError(f"that stands for several classes or variants; name one of {names}")
    return case


def parse_scenario(name: str) -> Scenario:
    scenario, *others = parse_scenarios(name)
    if others:
        raise UsageError("name one scenario")
    return scenario
