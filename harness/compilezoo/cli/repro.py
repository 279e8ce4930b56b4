"""`compilezoo repro`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import (
    ArchitectureArgument,
    BackendOption,
    DeviceOption,
    LayoutOption,
    MemoryOption,
    RegistryOption,
    SeedOption,
    TimeoutOption,
    VariantOption,
)
from compilezoo.errors import HarnessError, UsageError
from compilezoo.files import require_writable, write_atomically
from compilezoo.protocol.requests import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.registry.loading import open_registry
from compilezoo.reports import text
from compilezoo.results.result import Failure
from compilezoo.runner.plan import Selection, parse_scenarios, plan_cases
from compilezoo.runner.zoo import Zoo
from compilezoo.terminal import printable
from compilezoo.terms import Dtype

_LINES_SHOWN = 12


def repro(
    architecture: ArchitectureArgument,
    scenario: Annotated[str, typer.Option(metavar="NAME", help="The scenario that fails.")] = "forward",
    variant: VariantOption = "default",
    backend: BackendOption = "inductor",
    device: DeviceOption = "cpu",
    dtype: Annotated[Dtype, typer.Option(help="The dtype of the weights.")] = "float32",
    seed: SeedOption = 0,
    layout: LayoutOption = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="SCRIPT.py", help="Where to write.")] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    memory: MemoryOption = DEFAULT_MEMORY_GB,
    registry: RegistryOption = None,
) -> None:
    """Write a script that shows a failure with torch and transformers alone, and run it."""
    scenarios = parse_scenarios(scenario)
    selection = Selection([architecture], device, backend, scenarios=scenarios, dtype=dtype, seed=seed, variant=variant)
    with (
        Zoo(open_registry(registry), Limits(seconds=timeout, memory_gb=memory), retries=0) as zoo,
        tempfile.TemporaryDirectory() as scratch,
    ):
        zoo.layout = layout
        case, *others = plan_cases(zoo, selection)
        if others:
            raise UsageError(f"that stands for {len(others) + 1} cases; name one class, variant, scenario and dtype")
        target = output or Path(f"repro_{case.name.replace('.', '_')}_{case.scenario}.py")
        require_writable(target)
        result, verdict = zoo.run(case)
        print(text.describe(result, verdict, zoo.registry, advise=False), end="\n\n", flush=True)
        if not result.was_checked:
            raise HarnessError("the check reached no verdict, so there is nothing to reproduce")
        if result.failure is None:
            raise UsageError(f"{case.name} passes, so there is nothing to reproduce")

        drafts = [Path(scratch, folder, target.name) for folder in ("drawn", "saved")]
        zoo.write_scripts(result, f"{result.name}: {text.failure_title(result)}", *drafts)
        if not drafts[0].exists():
            raise HarnessError("the failure did not come back, so no script was written")
        for draft in drafts:
            printed, is_alike = _run(draft, result.failure, timeout)
            if is_alike:
                break
        for path in draft.parent.iterdir():
            write_atomically(target.with_name(path.name), path.read_bytes())
        printed = printed.replace(str(draft), str(target))

    print(printable(f"{target.read_text(encoding='utf-8')}\n$ python {target}\n{printed}"))
    if not is_alike:
        raise HarnessError(f"{target} does not fail as the check did; it is a start for a script of your own")
    print(f"\nWrote {target}, which fails alike.")


def _run(script: Path, failure: Failure, timeout: float) -> tuple[str, bool]:
    """The end of what the script prints, and whether it ends as the check did."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "NO", "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        ended = subprocess.run(
            [sys.executable, str(script)], capture_output=True, text=True, timeout=timeout, env=environment
        )
    except subprocess.TimeoutExpired:
        return f"(no result within {timeout:g} s)", failure.kind == "timeout"
    traceback = ended.stderr.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    raised = next((index for index, line in enumerate(traceback) if line and not line.startswith(" ")), 0)
    printed = "\n".join([*ended.stdout.splitlines(), *traceback[max(raised - 6, 0) : raised + 3]][-_LINES_SHOWN:])
    if failure.kind == "crash":
        return printed, ended.returncode != 0 and "Traceback" not in ended.stderr
    wanted = failure.exception or "AssertionError"
    return printed, ended.returncode != 0 and wanted in "\n".join(traceback[raised : raised + 2])
