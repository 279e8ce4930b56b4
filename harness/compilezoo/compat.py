"""Every private API of torch and transformers that the harness uses, and every difference between their versions."""

import dataclasses
import inspect
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch._dynamo import exc as dynamo_errors
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from transformers import CompileConfig
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache

from compilezoo.terms import Backend

Compiler = Callable[..., Callable[..., Any]]

# Configs


def config_defaults(config_class: Any) -> dict[str, Any]:
    """The keys that a config class declares, with their declared defaults."""
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(config_class)
        if field.init
    }


def config_values(config: Any) -> dict[str, Any]:
    """The declared keys' values. Read past getattr, which refuses keys that vary by layer."""
    stored = vars(config)
    return {
        key: stored.get(config.attribute_map.get(key, key), default)
        for key, default in config_defaults(type(config)).items()
    }


def sub_config_names(config_class: Any) -> list[str]:
    return list(config_class.sub_configs)


def config_reads_keyword(config_class: Any, key: str) -> bool:
    """Whether `key`, though undeclared, has a use: the class takes it out of its constructor's **kwargs."""
    if key == "per_layer_config":
        return hasattr(config_class, key)
    # A few models read keys that no config declares and only checkpoints supply.
    path = Path(inspect.getfile(config_class))
    sources = [path, *path.parent.glob("modeling_*.py")]
    pattern = re.compile(rf"""kwargs\.(pop|get)\(\s*["']{re.escape(key)}["']|_config\.{re.escape(key)}\b""")
    return any(pattern.search(source.read_text(encoding="utf-8")) for source in sources)


def upstream_flag(model_class: Any) -> bool:
    return bool(getattr(model_class, "_can_compile_fullgraph", False))


# Caches


def find_cache(values: Any) -> Any:
    """The cache among a call's arguments or outputs. Its name varies by release and by model."""
    return next((value for value in values if isinstance(value, Cache)), None)


def cache_parts(cache: Any) -> dict[str, Any]:
    if isinstance(cache, EncoderDecoderCache):
        return {"cache": cache.self_attention_cache, "cross-attention cache": cache.cross_attention_cache}
    return {"cache": cache}


def is_static(cache: Any) -> bool:
    return cache is not None and not any(
        isinstance(part, DynamicCache) or any(isinstance(layer, DynamicLayer) for layer in part.layers)
        for part in cache_parts(cache).values()
    )


def widest_window(cache: Any) -> int:
    layers = cache_parts(cache)["cache"].layers if is_static(cache) else []
    return max((layer.max_cache_len for layer in layers if getattr(layer, "is_sliding", False)), default=0)


def layer_states(layer: Any) -> Iterator[torch.Tensor]:
    """Whatever a cache layer remembers: keys and values, convolution and recurrent states, compressed streams."""
    for value in vars(layer).values():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, torch.Tensor) and item.is_floating_point())


# Compiling


def compile_config(compiler: Compiler) -> Any:
    """Makes generate() compile its decode step with `compiler`, on the CPU too."""
    config = CompileConfig(fullgraph=True, backend=compiler, mode="default")
    config._compile_all_devices = True
    return config


def backend_compiler(backend: Backend, *, cuda_graphs: bool) -> Compiler:
    compiler: Compiler
    if backend == "inductor":
        compiler = torch._TorchCompileInductorWrapper("reduce-overhead" if cuda_graphs else None, None, None)
    else:
        compiler = torch._dynamo.lookup_backend(backend)
    return compiler


def reset_compiler() -> None:
    torch._dynamo.reset()
    dynamo_utils.counters.clear()


def warm_up(backend: Backend) -> None:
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
    names = (getattr(node.target, "__name__", node.target) for node in graph.graph.nodes if node.op.startswith("call"))
    return any(name in ("item", "tolist", "_local_scalar_dense") for name in names)


def cuda_graph_recordings() -> Counter[int]:
    """How many CUDA graphs have been recorded for each compiled function."""
    from torch._inductor.cudagraph_trees import get_manager

    manager = get_manager(torch.cuda.current_device(), create_if_none_exists=False)
    recordings: Counter[int] = Counter()
    nodes = list(manager.get_roots()) if manager else []
    while nodes:
        node = nodes.pop()
        recordings[node.wrapped_function.id.id] += 1
        nodes.extend(child for children in node.children.values() for child in children)
    return recordings


def disable_tf32() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


# Errors from the compiler


def is_graph_break(error: BaseException) -> bool:
    return isinstance(error, dynamo_errors.Unsupported | dynamo_errors.UserError | GuardOnDataDependentSymNode)


def is_recompile_limit(error: BaseException) -> bool:
    return isinstance(error, dynamo_errors.FailOnRecompileLimitHit)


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
