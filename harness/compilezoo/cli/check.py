"""`compilezoo check`."""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import (
    BackendOption,
    DeviceOption,
    LayoutOption,
    RegistryOption,
    SeedOption,
    VariantOption,
    exit_code,
    positive,
)
from compilezoo.cli.progress import with_progress
from compilezoo.errors import UsageError
from compilezoo.files import require_writable
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Result
from compilezoo.runner.plan import Selection, parse_scenarios
from compilezoo.runner.zoo import Zoo
from compilezoo.terms import Dtype
from compilezoo.workflows.check import Allowance, plan_targets
from compilezoo.workflows.locating import locate


def check(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET...",
            help="Class names, model types, Hub ids, model folders, config.json files or module:Class.",
        ),
    ],
    scenario: Annotated[str, typer.Option(metavar="NAME|all", help="What to check.")] = "forward",
    variant: VariantOption = "all",
    backend: BackendOption = "inductor",
    device: DeviceOption = "cpu",
    dtype: Annotated[Dtype, typer.Option(help="The dtype of the weights.")] = "float32",
    seed: SeedOption = 0,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", callback=positive, help="The time limit of each process: 300, or 1800 with real weights."
        ),
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(
            metavar="GB",
            callback=positive,
            help="How much each process may grow: 6, or all that is free with real weights.",
        ),
    ] = None,
    record: Annotated[Path | None, typer.Option("--json", metavar="RUN.json", help="Write the run record.")] = None,
    registry: RegistryOption = None,
    real_weights: Annotated[
        bool, typer.Option("--real-weights", help="Check and time the checkpoint itself, not its shrunk config.")
    ] = False,
    trust_remote_code: Annotated[
        bool, typer.Option("--trust-remote-code", help="Run the code that comes with a model.")
    ] = False,
    layout: LayoutOption = None,
) -> None:
    """Measure architectures, or models of your own. A failure exits 1 even where the registry expects it."""
    if record:
        require_writable(record)
    selection = Selection(
        None, device, backend, scenarios=parse_scenarios(scenario), dtype=dtype, seed=seed, variant=variant
    )
    if layout and selection.scenarios != ["search"]:
        raise UsageError("--layout goes with --scenario search")
    results: list[Result] = []
    loaded, allowance = open_registry(registry), Allowance(timeout, memory)
    located = [locate(name, loaded, real_weights=real_weights, trust_remote_code=trust_remote_code) for name in targets]
    with Zoo(loaded, allowance.limits()) as zoo:
        zoo.layout = layout
        cases = plan_targets(zoo, located, selection, allowance)
        environment = zoo.environment(device)
        print(text.describe_environment(environment), flush=True)
        try:
            for result, verdict in with_progress((runner.run(case) for runner, case in cases), len(cases), "check"):
                results.append(result)
                print(f"\n{text.describe(result, verdict, zoo.registry)}", flush=True)
        finally:
            if record:
                RunRecord(complete=len(results) == len(cases), environment=environment, results=results).write(record)
    print(f"\n{text.count_outcomes(results)}")
    raise typer.Exit(exit_code(results))
