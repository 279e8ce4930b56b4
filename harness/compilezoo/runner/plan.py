"""Which cases a run holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from compilezoo.errors import UsageError, near_match
from compilezoo.reports.record import Case
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import Backend, Device, Dtype, Scenario, Tier


@dataclass(frozen=True)
class Selection:
    """What was asked for. None leaves the choice to the tier."""

    architectures: Sequence[str] | None = None
    device: Device | None = None
    backend: Backend | None = None
    tier: Tier = "commit"
    scenarios: Sequence[Scenario] = ("forward",)
    dtype: Dtype = "float32"
    seed: int = 0


def plan_cases(zoo: Zoo, selection: Selection) -> list[Case]:
    if selection.architectures is None:
        architectures = sorted({*zoo.registry.listings, *zoo.discovered()})
    else:
        architectures = zoo.resolve(selection.architectures)
    devices: list[Device] = [selection.device] if selection.device else ["cpu", "cuda"] if zoo.has_gpu() else ["cpu"]
    cases = [
        Case(
            architecture=architecture,
            scenario=scenario,
            device=device,
            backend=backend,
            dtype=selection.dtype,
            seed=selection.seed,
        )
        for architecture in architectures
        for scenario in selection.scenarios
        for device in devices
        for backend in _backends(zoo, selection, architecture, device)
    ]
    zoo.require_tools_for(cases)
    return sorted(cases, key=lambda case: case.backend != "inductor")  # slow ones first, so that workers end together


def _backends(zoo: Zoo, selection: Selection, architecture: str, device: Device) -> list[Backend]:
    if selection.backend:
        return [selection.backend]
    if selection.tier == "nightly":
        return ["inductor"]
    entry = zoo.registry.entry(architecture)
    is_covering = entry is not None and entry.covers is not None
    if device == "cuda":
        return ["inductor"] if is_covering or selection.architectures else []
    return ["aot_eager", "inductor"] if is_covering else ["aot_eager"]


def completeness_problems(zoo: Zoo) -> list[str]:
    """What keeps the registry from listing exactly the installed transformers' architectures."""
    listings, discovered = zoo.registry.listings, zoo.discovered()
    problems = [
        f"{architecture} has no entry. Add one with `compilezoo tag {architecture} --supported`, "
        'or with `--reason "..."` if it fails.'
        for architecture in sorted(discovered.keys() - listings.keys())
    ]
    if zoo.is_reference():  # other releases may well lack a class
        problems += [
            f"{listing.path}: {name} is in no auto mapping of the reference transformers. Correct or remove the entry."
            for name, listing in listings.items()
            if name not in discovered and listing.entry.module == "transformers"
        ]
    return problems


def parse_scenarios(names: str) -> list[Scenario]:
    known: tuple[Scenario, ...] = get_args(Scenario)
    wanted = [name.strip().lower() for name in names.split(",")]
    for name in wanted:
        if name not in (*known, "all"):
            raise UsageError(f"unknown scenario {name!r}; there are: {', '.join(known)}.{near_match(name, known)}")
    return [scenario for scenario in known if scenario in wanted or "all" in wanted]
