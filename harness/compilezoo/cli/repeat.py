"""`compilezoo repeat`: does a verdict hold over seeds and fresh processes?"""

import random
from itertools import groupby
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
from compilezoo.errors import COULD_NOT_RUN, FAILED
from compilezoo.protocol.requests import DEFAULT_TIMEOUT, Limits
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.runner.plan import Selection, plan_cases
from compilezoo.runner.pool import spread
from compilezoo.runner.zoo import Zoo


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
    """Repeat cases without retries, and give the rate at which each disagrees with the registry."""
    checked = unexpected = 0
    with Zoo(open_registry(registry), Limits(seconds=timeout), retries=0) as zoo:
        cases = plan_cases(zoo, Selection(targets or None, device, backend, variant=variant))
        cases = random.Random(0).sample(cases, min(sample, len(cases))) if sample else cases
        runs = [case.model_copy(update={"seed": seed}) for case in cases for seed in range(seeds) for _ in range(times)]
        print(text.describe_environment(zoo.environment(device)), flush=True)
        finished = with_progress(spread(zoo, Zoo.run, runs, workers), len(runs), "repeat")
        for name, group in groupby(finished, key=lambda answer: answer[0].name):
            answers = list(group)
            wrong = [(result, verdict) for result, verdict in answers if not verdict.agrees]
            checked += sum(result.was_checked for result, _ in answers)
            unexpected += len(wrong)
            if wrong or targets:
                on_seeds = f", on seeds {sorted({result.seed for result, _ in wrong})}" if wrong else ""
                print(f"{name}: {len(wrong)} of {len(answers)} unexpected ({len(wrong) / len(answers):.0%}){on_seeds}")
            if wrong:
                print(text.describe(*wrong[0], zoo.registry), end="\n\n", flush=True)
    print(f"{len(runs)} runs of {len(cases)} cases: {checked} reached a verdict, {unexpected} unexpected")
    raise typer.Exit(FAILED if unexpected else 0 if checked else COULD_NOT_RUN)
