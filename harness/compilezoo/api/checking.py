"""`compilezoo check`, from Python."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, Field, JsonValue

from compilezoo.errors import UsageError, error_line
from compilezoo.protocol.calls import GivenCalls
from compilezoo.protocol.source import Source
from compilezoo.reading import validate
from compilezoo.registry.loading import Registry, open_registry
from compilezoo.reports import text
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Environment, Result
from compilezoo.runner.cases import run_case
from compilezoo.runner.plan import Selection, parse_scenarios
from compilezoo.runner.run import Run, RunSettings
from compilezoo.settings import spell_settings
from compilezoo.spelling import backend_name, device_name
from compilezoo.terms import Backend, Device, Dtype, ScenarioName
from compilezoo.workflows.check import Allowance, plan_targets
from compilezoo.workflows.locating import Wanted, locate

if TYPE_CHECKING:
    from torch.nn import Module

_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Options(BaseModel):
    backend: Backend
    device: Device
    compile: dict[str, JsonValue]
    dtype: Dtype | None
    seed: int = Field(ge=0, le=2**63)
    timeout: _Amount | None
    memory_gb: _Amount | None


@dataclass(frozen=True, repr=False)
class Report:
    """One result for each variant and scenario. `str()` gives what the command prints."""

    results: tuple[Result, ...]
    environment: Environment
    description: str

    @property
    def passed(self) -> bool:
        """Whether something was checked, and all that applies passed."""
        applicable = [result for result in self.results if result.outcome != "not_applicable"]
        return bool(applicable) and all(result.passed for result in applicable)

    def write(self, path: str | Path) -> None:
        """Writes the results as a run record."""
        RunRecord(complete=True, environment=self.environment, results=list(self.results)).write(Path(path))

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.description


def check(
    target: "str | Path | type[Module] | Module",
    *,
    scenario: ScenarioName | Literal["all"] = "forward",
    variant: str = "all",
    backend: Backend = "inductor",
    device: Device = "cpu",
    dtype: Dtype | None = None,
    seed: int = 0,
    real_weights: bool | None = None,
    trust_remote_code: bool = False,
    timeout: float | None = None,
    memory_gb: float | None = None,
    registry: str | Path | None = None,
    calls: Sequence[Mapping[str, Any]] | None = None,
    tokenizer: Any = None,
    base: str | Path | None = None,
    compile: Mapping[str, Any] | None = None,
) -> Report:
    """Checks a class, an instance, or any target of `compilezoo check`, in other processes.

    An instance is copied and left as it was. `real_weights` is by default true for an instance, and false otherwise.
    Each of `calls` holds keyword arguments of generate(), with `prompt`, `messages`, `images` or `audio` for inputs
    that are yet to be encoded. `compile` holds `mode`, `dynamic`, `fullgraph` and the backend's options.
    Raises UsageError for bad input, and HarnessError where no check can start. A failed check is in the report.
    """
    given = {"backend": backend, "device": device, "dtype": dtype, "seed": seed, "compile": compile or {}}
    options = validate(_Options, given | {"timeout": timeout, "memory_gb": memory_gb}, Path("compilezoo.check"))
    scenarios = parse_scenarios(scenario)
    device = device_name(device)
    backend = backend_name(backend)
    settings = spell_settings(options.compile)
    selection = Selection(
        None, device, backend, "commit", scenarios, dtype or "float32", options.seed, variant, compile=settings
    )
    own_calls = None if calls is None else GivenCalls(calls, tokenizer)
    loaded = open_registry(registry)
    allowance = Allowance(options.timeout, options.memory_gb)
    with tempfile.TemporaryDirectory() as folder, Run(loaded, RunSettings(allowance.limits(), narrows=True)) as run:
        if isinstance(target, str | Path):
            name = str(target.absolute()) if isinstance(target, Path) else target
            located = locate(
                name, loaded, Wanted(bool(real_weights), trust_remote_code, str(base or "") or None, own_calls)
            )
        else:
            located = _hand_over(target, loaded, real_weights, own_calls, Path(folder) / "target.pt")
        planned = plan_targets(run, [located], selection, allowance, own_dtype=dtype is None)
        answers = [run_case(runner, case) for runner, case in planned]
        environment = run.environment(device)
    description = "\n\n".join(text.describe(result, verdict, loaded) for result, verdict in answers)
    return Report(tuple(result for result, _ in answers), environment, description)


def _hand_over(
    target: object, registry: Registry, real_weights: bool | None, calls: GivenCalls | None, path: Path
) -> Source | str:
    """A class of transformers or of the registry goes by its name; anything else through a file."""
    from transformers import PreTrainedModel

    from compilezoo.compat.checkpoints import is_native
    from compilezoo.compat.instances import base_of, save_object, without_compiled_wrapper

    target = without_compiled_wrapper(target)
    model_class = target if isinstance(target, type) else type(base_of(target))
    if base_of(target) is not target:
        calls = calls or GivenCalls([{}])
    if calls and real_weights is False:
        raise UsageError("an adapter and calls of your own are checked with real weights")
    name = model_class.__name__
    is_instance = target is not model_class
    if not issubclass(model_class, PreTrainedModel):
        raise UsageError(f"{name}: is not a subclass of transformers' PreTrainedModel")
    if not is_instance:
        if real_weights or calls:
            raise UsageError(f"{name}: a class has no weights; pass an instance")
        entry = registry.entry(name)
        if entry and entry.module == ("transformers" if is_native(model_class) else model_class.__module__):
            return name
    try:
        save_object(target, path)
    except Exception as error:
        raise UsageError(f"{name}: cannot be copied to the process that checks it: {error_line(error)}") from error
    is_real = is_instance and real_weights is not False
    return Source(origin="object", name=name, path=path, real_weights=is_real, calls=calls.packed() if calls else None)
