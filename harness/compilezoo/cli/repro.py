"""`compilezoo repro`."""

from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import (
    ArchitectureArgument,
    BackendOption,
    CompileOption,
    DeviceOption,
    LayoutOption,
    MemoryOption,
    RegistryOption,
    SeedOption,
    TimeoutOption,
)
from compilezoo.errors import HarnessError
from compilezoo.files import require_writable
from compilezoo.protocol.requests import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.results.result import Case
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import one_case, parse_layout, parse_scenario
from compilezoo.runner.run import Run, RunSettings
from compilezoo.settings import compile_settings
from compilezoo.terminal import printable
from compilezoo.terms import Dtype
from compilezoo.workflows.repro import reproduce, write_issue


def repro(
    architecture: ArchitectureArgument,
    scenario: Annotated[str, typer.Option(metavar="NAME", help="The scenario that fails.")] = "forward",
    variant: Annotated[str, typer.Option(metavar="NAME", help="A named variant of the tiny config.")] = "default",
    backend: BackendOption = "inductor",
    settings: CompileOption = None,
    device: DeviceOption = "cpu",
    dtype: Annotated[Dtype, typer.Option(help="The dtype of the weights.")] = "float32",
    seed: SeedOption = 0,
    layout: LayoutOption = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="SCRIPT.py", help="Where to write.")] = None,
    issue: Annotated[
        bool, typer.Option("--issue", help="Also write a bug report beside it, as Markdown. Nothing is sent.")
    ] = False,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    memory: MemoryOption = DEFAULT_MEMORY_GB,
    registry: RegistryOption = None,
) -> None:
    """Write a script that shows a failure with torch and transformers alone, and run it."""
    asked = Case(
        architecture=architecture,
        variant=variant,
        scenario=parse_scenario(scenario),
        device=device,
        backend=backend,
        compile=compile_settings(settings),
        dtype=dtype,
        seed=seed,
    )
    layout = parse_layout(layout, [asked.scenario])
    limits = Limits(seconds=timeout, memory_gb=memory)
    with Run(open_registry(registry), RunSettings(limits, retries=0, layout=layout)) as run:
        case = one_case(run, asked)
        target = output or Path(f"repro_{case.name.replace('.', '_')}_{case.scenario}.py")
        report = target.with_suffix(".md")
        if issue and target == report:
            target = target.with_suffix(".py")
        require_writable(target)
        if issue:
            require_writable(report)
        result, verdict = run_case(run, case)
        print(text.describe(result, verdict, run.registry, advise=False), end="\n\n", flush=True)
        reproduction = reproduce(run, result, target)
    if issue and reproduction.is_alike:
        write_issue(result, verdict, run.registry, target, reproduction, report)
        print(printable(f"{report.read_text(encoding='utf-8')}\nWrote {report}, which is ready to paste."))
    else:
        print(printable(f"{target.read_text(encoding='utf-8')}\n$ python {target}\n{reproduction.printed}"))
    if not reproduction.is_alike:
        raise HarnessError(f"{target} does not fail as the check did; it is a start for a script of your own")
    print(printable(f"\nWrote {target}, which fails alike."))
