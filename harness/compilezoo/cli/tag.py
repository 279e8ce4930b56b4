"""`compilezoo tag`."""

from typing import Annotated

import typer

from compilezoo.cli.common import (
    FAILED,
    ArchitectureArgument,
    BackendOption,
    DeviceOption,
    MemoryOption,
    RegistryOption,
    SeedOption,
    TimeoutOption,
    VariantOption,
    open_registry,
)
from compilezoo.errors import HarnessError, UsageError, near_match
from compilezoo.files import require_writable
from compilezoo.registry.editing import destination
from compilezoo.registry.loading import Registry
from compilezoo.registry.schema import Explained
from compilezoo.reports import text
from compilezoo.reports.record import Case
from compilezoo.runner.plan import Selection, plan_cases
from compilezoo.runner.protocol import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.runner.tagging import record_failure, record_pass
from compilezoo.runner.zoo import Zoo


def tag(
    architecture: ArchitectureArgument,
    reason: Annotated[str | None, typer.Option(help="Record the measured failure, with its cause in the code.")] = None,
    cause: Annotated[str | None, typer.Option(help="Like --reason, by the name of a shared cause.")] = None,
    supported: Annotated[bool, typer.Option("--supported", help="Record that the check passes.")] = False,
    variant: VariantOption = "default",
    backend: BackendOption = "inductor",
    device: DeviceOption = "cpu",
    seed: SeedOption = 0,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    memory: MemoryOption = DEFAULT_MEMORY_GB,
    registry: RegistryOption = None,
) -> None:
    """Run the check, write what it measured into the registry, and show the diff."""
    loaded = open_registry(registry)
    explanation = _explanation(loaded, reason, cause, supported)
    if supported and backend != "inductor":
        raise UsageError("--supported needs the backend inductor, by which the flag is defined")

    with Zoo(loaded, Limits(seconds=timeout, memory_gb=memory)) as zoo:
        case = _one_case(zoo, Selection([architecture], device, backend, seed=seed, variant=variant))
        result, verdict = zoo.run(case)
        environment, is_reference = zoo.environment(device), zoo.is_reference()
    print(text.describe(result, verdict, loaded, advise=False), end="\n\n", flush=True)
    if not result.was_checked:
        raise HarnessError("the check reached no verdict, so the registry is unchanged")
    if explanation:
        diff = record_failure(loaded, result, explanation)
    elif result.outcome == "pass":
        diff = record_pass(loaded, result, environment)
    else:
        print("Not tagged as supported: the check did not pass at the first attempt. The registry is unchanged.")
        raise typer.Exit(FAILED)
    print(text.printable(diff) or "The registry already says so.")
    if diff and not is_reference:
        print(f"\nMeasured on {text.describe_environment(environment)}: not the registry's reference versions.")


def _explanation(registry: Registry, reason: str | None, cause: str | None, supported: bool) -> Explained | None:
    if [reason is not None, cause is not None, supported].count(True) != 1:
        raise UsageError("give exactly one of --reason, --cause and --supported")
    if reason is not None and not any(map(str.isalnum, reason)):
        raise UsageError("--reason must name the cause in the model's code")
    if cause is not None and cause not in registry.causes:
        raise UsageError(f"unknown cause {cause!r}.{near_match(cause, registry.causes)}")
    return None if supported else Explained(reason=reason, cause=cause)


def _one_case(zoo: Zoo, selection: Selection) -> Case:
    case, *others = plan_cases(zoo, selection)
    if others:
        names = ", ".join(each.name for each in (case, *others))
        raise UsageError(f"that stands for several classes or variants; name one of {names}")
    if case.device != "cpu" and case.architecture not in zoo.registry.listings:
        raise UsageError(f"{case.architecture} has no entry yet; tag it on the CPU first")
    require_writable(destination(zoo.registry, case.architecture, case.architecture))
    return case
