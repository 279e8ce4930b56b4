"""Every private API of torch and transformers that the harness uses, and every difference between their versions."""

import dataclasses
import functools
import inspect
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch._dynamo
from torch._dynamo import exc as dynamo_errors
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.symbolic_convert import InstructionTranslatorBase
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from transformers import CompileConfig, GenerationMixin, StaticCache
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.utils import ModelOutput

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


def config_value(config: Any, key: str) -> Any:
    """A stored or computed value; None where there is none."""
    return getattr(config, key) if isinstance(getattr(type(config), key, None), property) else vars(config).get(key)


def sub_config_names(config_class: Any) -> list[str]:
    """Some configs hold others without listing them."""
    typed = [field.name for field in dataclasses.fields(config_class) if "PreTrainedConfig" in str(field.type)]
    return list(dict.fromkeys([*config_class.sub_configs, *typed]))


def sub_config_class(config_class: Any, name: str) -> Any:
    return config_class.sub_configs[name]


def has_rope_sections(config: Any) -> bool:
    declared = getattr(config, "ignore_keys_at_rope_validation", None) or ()
    return "mrope_section" in declared and bool(getattr(config, "rope_parameters", None))


def config_reads_keyword(config_class: Any, key: str) -> bool:
    """Whether `key`, though undeclared, has a use: the class takes it out of its constructor's **kwargs."""
    if key == "per_layer_config":
        return hasattr(config_class, key)
    # A few models read keys that no config declares and only checkpoints supply.
    path = Path(inspect.getfile(config_class))
    sources = [path, *path.parent.glob("modeling_*.py")]
    pattern = re.compile(rf"""kwargs\.(pop|get)\(\s*["']{re.escape(key)}["']|config\.{re.escape(key)}\b""")
    return any(pattern.search(source.read_text(encoding="utf-8")) for source in sources)


def exported_modules() -> dict[str, str]:
    """For each name that transformers exports, its module within the package."""
    return dict(sys.modules["transformers"]._class_to_module)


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


@dataclasses.dataclass(frozen=True)
class CacheShape:
    is_static: bool  # and written to
    window: int = 0  # of the widest sliding layer
    tokens: int = 0
    encoder_tokens: int = 0


def cache_shape(cache: Any) -> CacheShape:
    if not is_static(cache) or not any(list(layer_states(layer)) for layer in cache_parts(cache)["cache"].layers):
        return CacheShape(is_static=False)
    own, *cross = ([layer for layer in part.layers if holds_keys(layer)] for part in cache_parts(cache).values())
    return CacheShape(
        is_static=True,
        window=max((window_of(layer) for layer in own), default=0),
        tokens=max((int(layer.get_seq_length()) for layer in own), default=0),
        encoder_tokens=max((int(layer.get_seq_length()) for layers in cross for layer in layers), default=0),
    )


def holds_keys(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None


def window_of(layer: Any) -> int:
    """0 for a layer that does not slide."""
    return int(getattr(layer, "sliding_window", layer.max_cache_len)) if getattr(layer, "is_sliding", False) else 0


def is_rolling(layer: Any) -> bool:
    return bool(layer.cumulative_length_int > window_of(layer))


def recurrent_states(layer: Any) -> Iterator[tuple[str, torch.Tensor]]:
    for name in ("conv_states", "recurrent_states"):
        states = getattr(layer, name, None)
        for index, state in states.items() if isinstance(states, dict) else enumerate([states]):
            if state is not None:
                yield f"{name}[{index}]", state


def layer_states(layer: Any) -> Iterator[torch.Tensor]:
    """Whatever a cache layer remembers: keys and values, convolution and recurrent states, compressed streams."""
    for value in vars(layer).values():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        yield from (item for item in items if isinstance(item, torch.Tensor) and item.is_floating_point())


# Generating


def media_features(output: Any) -> list[torch.Tensor]:
    """What get_image_features() and its like computed, as tensors with one row per placeholder."""
    if isinstance(output, ModelOutput):
        if "pooler_output" not in output and "deepstack_features" in output:
            return list(output["deepstack_features"][0][1])  # added to several layers; the first one's will do
        output = output["pooler_output" if "pooler_output" in output else "last_hidden_state"]
    return [output] if isinstance(output, torch.Tensor) else list(output)


@contextmanager
def tap_decoding(
    decoder: Any, start: Callable[[Any], Any], step: Callable[[Any, torch.Tensor, Any], None]
) -> Iterator[None]:
    """`start` may return a last logits processor for the loop. `step` gets each step's logits and cache.

    Every loop, a model's own included, calls the two methods tapped here, and outside the compiled step.
    """
    get_processors, update = decoder._get_logits_processor, decoder._update_model_kwargs_for_generation

    @functools.wraps(get_processors)
    def with_ours(*arguments: Any, **keywords: Any) -> Any:
        processors = get_processors(*arguments, **keywords)
        return type(processors)([*processors, *filter(None, [start(decoder)])])

    @functools.wraps(update)
    def after_step(outputs: Any, model_kwargs: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        # A model of continuous frames has one logit, for stopping; the frame comes from its hidden state.
        states = outputs.logits if outputs.logits.shape[-1] > 1 else outputs.last_hidden_state
        step(decoder, states[:, -1], find_cache([*outputs.values(), *model_kwargs.values()]))
        return update(outputs, model_kwargs, *arguments, **keywords)

    decoder._get_logits_processor, decoder._update_model_kwargs_for_generation = with_ours, after_step
    try:
        yield
    finally:
        del decoder._get_logits_processor, decoder._update_model_kwargs_for_generation


class StaticPathListener:
    """Can change what generate() does with a static cache. These methods change nothing."""

    length_error = 0  # added to the length that the cache reports to the model

    def before_step(self, cache: Any, keywords: dict[str, Any]) -> None:
        """`keywords` are about to be turned into the step's inputs."""

    def edit_inputs(self, inputs: dict[str, Any]) -> None:
        pass

    def write(self, layer: Any, states: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        return states

    def read(self, layer: Any, states: tuple[torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        return states

    def remember(self, state: torch.Tensor) -> torch.Tensor:
        """`state` is a recurrent or convolution state on its way into the cache."""
        return state

    def after_step(self, cache: Any) -> None:
        pass


@contextmanager
def listening(listener: StaticPathListener) -> Iterator[None]:
    prepare, finish = GenerationMixin.prepare_inputs_for_generation, GenerationMixin._update_model_kwargs_for_generation
    update, length = Cache.update, Cache.get_seq_length

    @functools.wraps(prepare)
    def prepare_step(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if not is_static(cache := find_cache([*arguments, *keywords.values()])):
            return prepare(model, *arguments, **keywords)
        listener.before_step(cache, keywords)
        listener.edit_inputs(inputs := prepare(model, *arguments, **keywords))
        return inputs

    def finish_step(model: Any, outputs: Any, model_kwargs: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        if is_static(cache := find_cache(model_kwargs.values())):
            listener.after_step(cache)
        return finish(model, outputs, model_kwargs, *arguments, **keywords)

    def update_keys(cache: Any, key_states: Any, value_states: Any, layer_idx: int, *rest: Any, **keywords: Any) -> Any:
        layer = cache.layers[layer_idx]
        states = listener.write(layer, (key_states, value_states))
        return listener.read(layer, update(cache, *states, layer_idx, *rest, **keywords))

    def remembering(method: Callable[..., Any]) -> Callable[..., Any]:
        def update_state(cache: Any, state: Any, *rest: Any, **keywords: Any) -> Any:
            return method(cache, listener.remember(state) if torch.is_tensor(state) else state, *rest, **keywords)

        return update_state

    on_cache = {
        "update": update_keys,
        "get_seq_length": lambda cache, layer_idx=0: length(cache, layer_idx) + listener.length_error,
        "get_query_offset": length,  # masks stay right
        "update_conv_state": remembering(Cache.update_conv_state),
        "update_recurrent_state": remembering(Cache.update_recurrent_state),
    }
    on_model = {"prepare_inputs_for_generation": prepare_step, "_update_model_kwargs_for_generation": finish_step}
    with (
        patch.multiple(StaticCache, create=True, **on_cache),
        patch.multiple(GenerationMixin, create=False, **on_model),
    ):
        yield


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
