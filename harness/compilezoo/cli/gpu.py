"""`compilezoo gpu`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import OptionalBackend, RegistryOption, TargetsArgument, TimeoutOption, positive
from compilezoo.cli.progress import with_progress
from compilezoo.files import require_writable
from compilezoo.protocol.requests import DEFAULT_TIMEOUT, Limits
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.runner.plan import Selection
from compilezoo.runner.reuse import ResultCache
from compilezoo.runner.run import Run, RunSettings
from compilezoo.runner.store import DEFAULT_FOLDER, Store
from compilezoo.spelling import device_name
from compilezoo.terminal import counted, printable
from compilezoo.terms import Device
from compilezoo.workflows.canaries import CANARIES, canary_problem, with_canaries
from compilezoo.workflows.gpu import GpuJob


def gpu(
    targets: TargetsArgument = None,
    minutes: Annotated[float, typer.Option(metavar="N", callback=positive, help="When to stop.")] = 9,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the record and the reports.")] = Path(
        "reports/local/gpu"
    ),
    device: Annotated[
        Device, typer.Option(parser=device_name, metavar="NAME", help="With cpu it is a rehearsal.")
    ] = "cuda",
    backend: OptionalBackend = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="By default one for each core, as the GPU's memory allows.")
    ] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    registry: RegistryOption = None,
) -> None:
    """Run as much of the nightly tier on a GPU as the time allows, and go on from there the next time."""
    deadline = time.monotonic() + 60 * minutes
    require_writable(out / "record")
    loaded = with_canaries(open_registry(registry))
    store = Store(out / DEFAULT_FOLDER)
    with Run(loaded, RunSettings(Limits(seconds=timeout))) as run:
        job = GpuJob(ResultCache(run, store), Selection(targets or None, device, backend), out)
        print(text.describe_environment(job.environment))
        print(f"{len(job.left)} of {counted(len(job.cases), 'case')} to run, within {minutes:g} minutes", flush=True)
        for result, verdict in with_progress(job.run(deadline, workers), len(CANARIES) + len(job.left), "gpu"):
            is_canary = result.architecture in CANARIES
            needs_telling = verdict.is_unexpected_failure
            if is_canary:
                needs_telling = canary_problem(result) is not None
                print(f"canary {result.architecture}: {canary_problem(result) or 'as it should be'}", flush=True)
            if needs_telling:
                print(text.describe(result, verdict, loaded, advise=not is_canary), end="\n\n", flush=True)
        print(printable("\n".join(f"Wrote {path}" for path in job.write_reports())))
        print(text.count_outcomes(list(job.results.values())))
        if job.left:
            print(f"Unfinished: {counted(len(job.left), 'case')} left. The same command goes on from here.")
        for problem in job.problems:
            print(f"The harness is not proven on this machine: {problem}.")
        raise typer.Exit(job.exit_code())
