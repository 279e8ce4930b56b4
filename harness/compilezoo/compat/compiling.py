"""Dynamo and Inductor: backends, counters and errors."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import CodeType
from typing import Any

import torch
import torch._dynamo
from torch._dynamo import exc as dynamo_errors
from torch._dynamo import funcname_cache
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.callback import callback_handler as handler
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from transformers import CompileConfig

from compilezoo.compat.fx import name_of
from compilezoo.errors import UsageError, error_line, near_match
from compilezoo.extensions import import_own
from compilezoo.protocol.requests import Compilation

Compiler = Callable[..., Callable[..., Any]]


def compile_config(compiler: Compiler, compilation: Compilation) -> Any:
    """Makes generate() compile its decode step with `compiler`, on the CPU too."""
    config = CompileConfig(
        fullgraph=compilation.fullgraph, dynamic=compilation.dynamic, backend=compiler, mode="default"
    )
    config._compile_all_devices = True
    return config


def backend_compiler(compilation: Compilation) -> Compiler:
    if compilation.backend == "inductor":
        return torch._TorchCompileInductorWrapper(compilation.mode, None, compilation.dynamic)
    options = dict(compilation.options)
    return torch._TorchCompileWrapper(find_backend(compilation.backend), compilation.mode, options, compilation.dynamic)


def find_backend(name: str, folders: Sequence[Path] = ()) -> Compiler:
    """Finds a backend by the name under which Dynamo knows it, or as module:callable."""
    module, _, attribute = name.partition(":")
    try:
        found: Compiler = (
            getattr(import_own(module, folders), attribute) if attribute else torch._dynamo.lookup_backend(name)
        )
    except dynamo_errors.InvalidBackend:
        known = ["none", *torch._dynamo.list_backends(exclude_tags=())]
        raise UsageError(f"backend: Dynamo has no backend {name!r}.{near_match(name, known)}") from None
    except Exception as error:
        raise UsageError(f"the backend {name} does not import: {error_line(error)}") from error
    if not callable(found):
        raise UsageError(f"the backend {name} cannot be called")
    return found


def require_inductor_settings(compilation: Compilation) -> None:
    modes, options = torch._inductor.list_mode_options(), torch._inductor.list_options()
    if (mode := compilation.mode) not in (None, *modes):
        raise UsageError(f"Inductor has no mode {mode!r}; there are: {', '.join(modes)}")
    for key, value in compilation.options.items():
        if key not in options:
            hint = near_match(key, ["mode", "dynamic", "fullgraph", *options])
            raise UsageError(f"{key!r} is not mode, dynamic, fullgraph or an option of Inductor.{hint}")
        try:
            torch._TorchCompileInductorWrapper(None, {key: value}, None)
        except RuntimeError as error:
            raise UsageError(f"{key}={value!r}: {' '.join(str(error).split())}") from error


def recompile_limit() -> int:
    return int(torch._dynamo.config.recompile_limit)


def without_recompile_limit() -> AbstractContextManager[Any]:
    unlimited: AbstractContextManager[Any] = torch._dynamo.config.patch(
        recompile_limit=torch._dynamo.config.accumulated_recompile_limit
    )
    return unlimited


def times_compiled() -> int:
    """Tells a backend how often the function at hand has been compiled, this time included."""
    compile_id = torch._guards.CompileContext.current_compile_id()
    if compile_id is None:
        return 1
    return (compile_id.frame_compile_id or 0) + 1


def has_broken_a_graph() -> bool:
    return bool(dynamo_utils.counters["graph_break"])


def key_caches_by_processor() -> None:
    """Inductor's key leaves the vector width out, and a kernel written for another width can loop for ever."""
    torch.compiler.config.cache_key_tag += torch.backends.cpu.get_cpu_capability()


def reset_compiler() -> None:
    torch._dynamo.reset()
    dynamo_utils.counters.clear()


def build_kernels_in_parallel() -> None:
    """Gives Inductor two threads, as more cost too much memory. Call it after the last fork, which ends threads."""
    from torch._inductor import config

    config.compile_threads = 2


def inductor_options(compilation: Compilation | None) -> AbstractContextManager[Any]:
    """Sets Inductor's options for the whole process, since Dynamo and AOTAutograd read some of them too."""
    if not (compilation and compilation.backend == "inductor" and compilation.options):
        return nullcontext()
    from torch._inductor import config

    patched: AbstractContextManager[Any] = config.patch(dict(compilation.options))
    return patched


@contextmanager
def timing_compiles() -> Iterator[list[float]]:
    """The CPU seconds of each compile, those of the C++ compiler included."""
    seconds: list[float] = []

    def start(_: object) -> None:
        seconds.append(-sum(os.times()[:4]))

    def end(_: object) -> None:
        seconds[-1] += sum(os.times()[:4])

    handler.register_start_callback(start)
    handler.register_end_callback(end)
    try:
        yield seconds
    finally:
        if start in handler.start_callbacks:  # a model may reset Dynamo, which drops them
            handler.remove_start_callback(start)
            handler.remove_end_callback(end)


def watch_tracing(note: Callable[[CodeType], None]) -> None:
    """Dynamo reads the functions that it traces, and does not run them."""
    start = InstructionTranslatorBase.__init__

    def noting(tracer: Any, *arguments: Any, **keywords: Any) -> None:
        start(tracer, *arguments, **keywords)
        note(tracer.f_code)

    InstructionTranslatorBase.__init__ = noting  # type: ignore[assignment]


def index_sources(modules: Iterable[str]) -> None:
    """Dynamo tokenises each file that it traces into, once in a process, to name its functions."""
    for name in modules:
        if file := getattr(sys.modules.get(name), "__file__", None):
            funcname_cache.get_funcname(file, 1)


def warm_up(backend: str) -> None:
    """Pays for a backend's imports and lazy tables, which a hit in the disk caches would skip."""

    def attend(states: torch.Tensor) -> torch.Tensor:
        return (states @ states.T).softmax(dim=-1) @ states + 1

    from torch._functorch import config as functorch_config
    from torch._inductor import config as inductor_config

    with (
        torch.no_grad(),
        inductor_config.patch(fx_graph_cache=False),
        functorch_config.patch(enable_autograd_cache=False),
    ):
        torch.compile(attend, backend=backend, fullgraph=True, dynamic=True)(torch.ones(3, 32))
    reset_compiler()


def take_failed_guards() -> list[str]:
    """The guards that failed since the last call. Each names its own line, so the stack below it is dropped."""
    guards = [
        str(guard).partition("\nUser stack trace:")[0]
        for failures in dynamo_utils.guard_failures.values()
        for guard in failures
    ]
    dynamo_utils.guard_failures.clear()
    return guards


def reads_scalars(graph: torch.fx.GraphModule) -> bool:
    return any(name_of(node) in ("item", "tolist", "_local_scalar_dense") for node in graph.graph.nodes)


def raising_at_graph_breaks() -> AbstractContextManager[Any]:
    """Makes a graph break raise. Unlike fullgraph, it has Dynamo capture nothing more than by default."""
    raising: AbstractContextManager[Any] = torch._dynamo.error_on_graph_break(True)
    return raising


def is_graph_break(error: BaseException) -> bool:
    return isinstance(error, dynamo_errors.Unsupported | dynamo_errors.UserError | GuardOnDataDependentSymNode)


def is_recompile_limit(error: BaseException) -> bool:
    """Whether Dynamo hit its recompile limit, which without fullgraph it reports as a graph break."""
    is_break = isinstance(error, dynamo_errors.Unsupported) and "recompile limit exceeded" in str(error)
    return is_break or isinstance(error, dynamo_errors.FailOnRecompileLimitHit)


def unwrap(error: BaseException) -> BaseException:
    """The error that a backend raised, without Dynamo's wrapper."""
    inner = getattr(error, "inner_exception", None)
    return inner if isinstance(inner, BaseException) else error


def traced_stack(error: BaseException) -> list[traceback.FrameSummary]:
    """The model's frames that Dynamo was tracing. They are not in the traceback, since they never ran."""
    if stack := getattr(error, "real_stack", None):
        return list(stack)
    # An internal error carries no stack, but each level of inlining has its tracer in the traceback.
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    return [owner.frame_summary() for owner in owners if isinstance(owner, InstructionTranslatorBase)]
