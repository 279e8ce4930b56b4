"""`compilezoo check`."""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import (
    BackendOption,
    DeviceOption,
    MemoryOption,
    RegistryOption,
    SeedOption,
    TimeoutOption,
    VariantOption,
    exit_code,
    open_registry,
)
from compilezoo.files import require_writable
from compilezoo.reports import text
from compilezoo.reports.record import Result, RunRecord
from compilezoo.runner.plan import Selection, parse_scenarios, plan_cases
from compilezoo.runner.protocol import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import Dtype


def check(
    targets: Annotated[list[str], typer.Argument(metavar="TARGET...", help="Class names or model types.")],
    scenario: Annotated[str, typer.Option(metavar="NAME|all", help="What to check.")] = "forward",
    variant: VariantOption = "all",
    backend: BackendOption = "inductor",
    device: DeviceOption = "cpu",
    dtype: Annotated[Dtype, typer.Option(help="The dtype of the weights.")] = "float32",
    seed: SeedOption = 0,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    memory: MemoryOption = DEFAULT_MEMORY_GB,
    record: Annotated[Path | None, typer.Option("--json", metavar="RUN.json", help="Write the run record.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Measure architectures. A failure exits 1 even where the registry expects it."""
    if record:
        require_writable(record)
    selection = Selection(
        targets, device, backend, scenarios=parse_scenarios(scenario), dtype=dtype, seed=seed, variant=variant
    )
    results: list[Result] = []
    with Zoo(open_registry(registry), Limits(seconds=timeout, memory_gb=memory)) as zoo:
        cases = plan_cases(zoo, selection)
        environment = zoo.environment(device)
        print(text.describe_environment(environment), flush=True)
        try:
            for case in cases:
                result, verdict = zoo.run(case)
                results.append(result)
                print(f"\n{text.describe(result, verdict, zoo.registry)}", flush=True)
        finally:
            if record:
                RunRecord(complete=len(results) == len(cases), environment=environment, results=results).write(record)
    print(f"\n{text.count_outcomes(results)}")
    raise typer.Exit(exit_code(results))
