"""The options that the commands share."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.spelling import backend_name, device_name
from compilezoo.terms import Backend, Device


def positive(value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value > 0):
        raise typer.BadParameter("must be more than 0")
    return value


def print_patch(patch: str) -> None:
    """Prints a patch byte for byte, whatever the terminal's encoding, since it is for `git apply`."""
    sys.stdout.buffer.write(patch.encode())


ArchitectureArgument = Annotated[str, typer.Argument(metavar="ARCH", help="A class name or a model_type.")]
TargetsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[ARCH...]", help="Class names or model types; by default all.")
]
VariantOption = Annotated[str, typer.Option(metavar="NAME|all", help="A named variant of the tiny config.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="By default one for each core.")]
RegistryOption = Annotated[
    Path | None, typer.Option("--registry", metavar="DIR", help="A folder to lay over the bundled registry.")
]
_BACKEND = typer.Option(
    metavar="NAME",
    parser=backend_name,
    help="inductor, aot_eager, eager, another name that Dynamo knows, or module:callable. none compiles nothing.",
)
_DEVICE = typer.Option(
    metavar="NAME", parser=device_name, help="cpu, cuda, cuda:1, xpu, mps... On cuda, Inductor also uses CUDA graphs."
)
BackendOption = Annotated[Backend, _BACKEND]
OptionalBackend = Annotated[Backend | None, _BACKEND]
DeviceOption = Annotated[Device, _DEVICE]
OptionalDevice = Annotated[Device | None, _DEVICE]
CompileOption = Annotated[
    list[str] | None,
    typer.Option("--compile", metavar="KEY=VALUE", help="mode, dynamic, fullgraph, or an option of the backend."),
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**63, metavar="N", help="The seed of weights and prompts.")]
TimeoutOption = Annotated[
    float, typer.Option(metavar="SECONDS", callback=positive, help="The CPU time of each part on each path.")
]
MemoryOption = Annotated[float, typer.Option(metavar="GB", callback=positive, help="How much each process may grow.")]
CauseOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only the cases in which the registry says that this cause shows.")
]
TreeOption = Annotated[Path, typer.Option(metavar="DIR", help="A checkout of transformers: it holds src/transformers.")]
WriteOption = Annotated[bool, typer.Option("--write", help="Change the checkout. Without it a patch is printed.")]
ScenariosOption = Annotated[
    str | None, typer.Option(metavar="NAME[,NAME...]|all", help="By default `forward`, or with --cause all of its own.")
]
LayoutOption = Annotated[
    str | None, typer.Option(metavar="CASE", help="With --scenario search or life: replay this one case.")
]
