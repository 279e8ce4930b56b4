"""`compilezoo repeat`: does a verdict hold over seeds and fresh processes?"""

from typing import Annotated

import typer

from compilezoo.cli.common import (
    BackendOption,
    DeviceOption,
    RegistryOption,
    TargetsArgument,
    TimeoutOption,
    VariantOption,
    WorkersOption,
)
from compilezoo.cli.progress import with_progress
from compilezoo.protocol.requests import DEFAULT_TIMEOUT, Limits
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import Selection, plan_cases
from compilezoo.runner.pool import spread
from compilezoo.runner.run import Run, RunSettings
from compilezoo.workflows.repeat import by_model, repeat_exit_code, repetitions, sample_of


def repeat(
    targets: TargetsArgument = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="Seeds 0 to N-1.")] = 10,
    times: Annotated[int, typer.Option(min=1, metavar="N", help="Fresh processes for each seed.")] = 1,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="A fixed random N of the cases.")] = None,
    variant: VariantOption = "default",
    backend: BackendOption = "aot_eager",
    device: DeviceOption = "cpu",
    workers: WorkersOption = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    registry: RegistryOption = None,
) -> None:
    """Repeat the core check without retries, and give the rate at which each class disagrees with the registry."""
    models = []
    with Run(open_registry(registry), RunSettings(Limits(seconds=timeout), retries=0)) as run:
        cases = sample_of(plan_cases(run, Selection(targets or None, device, backend, variant=variant)), sample)
        runs = repetitions(cases, seeds, times)
        print(text.describe_environment(run.environment(device)), flush=True)
        for model in by_model(with_progress(spread(run, run_case, runs, workers), len(runs), "repeat")):
            models.append(model)
            wrong = model.unexpected
            rate = f"{model.name}: {len(wrong)} of {model.runs} unexpected ({len(wrong) / model.runs:.0%})"
            if wrong:
                print(f"{rate}, on seeds {sorted({result.seed for result, _ in wrong})}")
                print(text.describe(*wrong[0], run.registry), end="\n\n", flush=True)
            elif targets:
                print(rate)
    checked = sum(model.checked for model in models)
    unexpected = sum(len(model.unexpected) for model in models)
    print(f"{len(runs)} runs of {len(cases)} cases: {checked} reached a verdict, {unexpected} unexpected")
    raise typer.Exit(repeat_exit_code(models))
