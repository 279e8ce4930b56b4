"""`compilezoo tag`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.cli.common import (
    ArchitectureArgument,
    CompileOption,
    MemoryOption,
    OptionalBackend,
    OptionalDevice,
    RegistryOption,
    TimeoutOption,
)
from compilezoo.errors import FAILED, UsageError
from compilezoo.files import writing
from compilezoo.protocol.requests import DEFAULT_MEMORY_GB, DEFAULT_TIMEOUT, Limits
from compilezoo.registry.editing import require_editable
from compilezoo.registry.loading import configured_overlay, open_registry
from compilezoo.runner.plan import parse_names, parse_scenario
from compilezoo.settings import compile_settings
from compilezoo.terminal import printable
from compilezoo.terms import Dtype
from compilezoo.workflows.evidence import overrides_change
from compilezoo.workflows.tag import SCOPES, Tagging, parse_explanation, parse_releases

Releases = Annotated[str | None, typer.Option(metavar="RANGE", help="Scope the failure to releases, such as '<2.14'.")]


def tag(
    architecture: ArchitectureArgument,
    reason: Annotated[str | None, typer.Option(help="Record the measured failure, with this as its reason.")] = None,
    cause: Annotated[str | None, typer.Option(help="Name a shared cause. With --reason, create it.")] = None,
    supported: Annotated[bool, typer.Option("--supported", help="Record that the check passes.")] = False,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help="A variant of the tiny config.")] = None,
    backend: OptionalBackend = None,
    settings: CompileOption = None,
    device: OptionalDevice = None,
    seed: Annotated[int | None, typer.Option(min=0, max=2**63, metavar="N", help="By default 0.")] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    memory: MemoryOption = DEFAULT_MEMORY_GB,
    registry: RegistryOption = None,
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="By default forward.")] = None,
    dtype: Annotated[Dtype | None, typer.Option(help="By default float32.")] = None,
    only: Annotated[
        str | None, typer.Option(metavar="KEY[,KEY...]", help=f"Scope the failure to this run's {', '.join(SCOPES)}.")
    ] = None,
    transformers: Releases = None,
    torch: Releases = None,
    records: Annotated[
        list[Path] | None, typer.Option("--from", metavar="RUN.json", help="Take the evidence from a run record.")
    ] = None,
    config: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Override the tiny config, and keep the override.")
    ] = None,
) -> None:
    """Run the check or read a run record, write the result into the registry, and show the diff.

    The flag is that of the default variant, the scenario forward and float32 on the CPU. Any other failure, and any
    that --only or a range of releases scopes, becomes a row of its own and leaves the flag alone.
    """
    if folder := registry or configured_overlay(Path.cwd()):
        with writing(folder), suppress(FileExistsError):  # loading says what is wrong with a file of that name
            folder.expanduser().mkdir(parents=True)
    loaded = open_registry(registry)
    given: dict[str, object] = {"variant": variant, "device": device, "backend": backend, "dtype": dtype, "seed": seed}
    given["compile"] = compile_settings(settings) or None
    given["scenario"] = None if scenario is None else parse_scenario(scenario)
    tagging = Tagging(
        loaded,
        architecture,
        run={key: value for key, value in given.items() if value is not None},
        explanation=parse_explanation(loaded, reason, cause, supported),
        new_reason=reason,
        own_scopes=[] if only is None else parse_names("scope", only, SCOPES),
        releases=parse_releases(transformers=transformers, torch=torch),
        overrides=overrides_change(config) if config else None,
    )
    if supported and tagging.releases:
        raise UsageError("--transformers and --torch scope a failure, and do not go with --supported")
    if config and records:
        raise UsageError("--config needs a fresh measurement, and does not go with --from")
    require_editable(loaded)

    items = tagging.from_records(records) if records else tagging.measured(Limits(seconds=timeout, memory_gb=memory))
    for item in items:
        print(item.description, end="\n\n", flush=True)
        if tagging.is_contradicted_by(item):
            print("Not tagged as supported: the check did not pass at the first attempt. The registry is unchanged.")
            if item.result.outcome == "fail":
                print('To record the failure, give --reason "..." in place of --supported.')
            raise typer.Exit(FAILED)
    print(printable("\n\n".join(tagging.write(items)) or "The registry already says so."))
