"""The optional features of generate() and of a model, and how transformers says that one is not offered."""

import copy
import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel
from transformers.generation.utils import GenerateDecoderOnlyOutput
from transformers.integrations import moe
from transformers.utils import is_flash_attn_2_available

from compilezoo.terms import SkipKind

CACHE_ARGUMENT = "cache" if "cache" in GenerateDecoderOnlyOutput.__dataclass_fields__ else "past_key_values"

_TRITON_HEAD = 16
# Only a message that says plainly that the feature is not offered belongs here; any other error is a failure.
_REFUSALS = re.compile(
    "|".join(
        [
            r"only supports .* but got generation mode",
            r"Assisted decoding requires a cache",
            r"assisted generat\w+ is not supported with",
            r"Passing `decoder_input_ids` is deprecated",  # Whisper's word for a prompt beside an assistant
            r"Cannot use prefill chunking without a cache",
            r"Chunked prefill cannot split",
            r"`QuantizedCache` is only supported for",
            r"You passed `inputs_embeds` to `.generate\(\)`, but the model class",
            r"does not support (an attention implementation|Flash Attention)",
            r"FlashAttention\w* has been toggled on, but it cannot be used",
            r"Attention sinks cannot be run on CPU with flex attention",
            r"Got incompatible mode for generation",
            r"`num_return_sequences>1` is incompatible with",
            r"Generation mode \S+ is not supported",
            r"are not used by the model: \['(assistant_model|inputs_embeds)'\]",
            r"`use_cache` is only supported for `decoder_input_ids` of length 1",
            r"`composer_to_feature_token` was not found",
            r"cannot use beam search with a cache currently",
            r"(does not support|is not compatible with) (gradient|activation) checkpointing",
            r"If training, make sure that config.axial_pos_shape",
            r"Cannot evenly shard \d+ experts",
            r"This exceeds the `max_target_positions`",
        ]
    )
)
# The processor or GPU, or this build of torch, has no kernel for what the model rightly asks.
_MISSING_KERNELS = re.compile(
    "|".join(
        [
            r"could not create a primitive",
            r"mkldnn\w*: \w+ path needs the cpu support",
            r"not implemented for '(Half|BFloat16)'",
            r"no kernel image is available for execution on the device",
        ]
    )
)


class Refused(Exception):
    """The model, or this release, does not offer what a part of a scenario needs."""

    kind: SkipKind = "not_offered"


class MissingPackage(Refused):
    kind = "missing_package"


def need_package(name: str) -> Any:
    """Imports an optional package, and raises MissingPackage where it is absent."""
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingPackage(f"needs {name}") from error


def is_refusal(error: BaseException) -> bool:
    is_raised_on_purpose = isinstance(error, ValueError | RuntimeError | ImportError | AssertionError)
    return is_raised_on_purpose and bool(_REFUSALS.search(str(error)))


def missing_kernel(error: BaseException) -> str | None:
    """The reason why nothing can be said of the model on this machine."""
    if not (isinstance(error, RuntimeError) and _MISSING_KERNELS.search(str(error))):
        return None
    return f"this machine lacks a kernel: {str(error).strip().splitlines()[0].split('. ')[0]}"


def need_options(names: Iterable[str]) -> None:
    if missing := [name for name in names if not hasattr(GenerationConfig(), name)]:
        raise Refused(f"this transformers has no option {missing[0]}")


def generation_defaults() -> dict[str, Any]:
    """What generate() takes for the options that nobody has set."""
    return dict(GenerationConfig._get_default_generation_params())


def cache_argument(model: Any) -> str:
    """Names the argument that takes the cache. Older state-space models have a name of their own for it."""
    return "cache_params" if "cache_params" in inspect.signature(model.forward).parameters else CACHE_ARGUMENT


def takes_cache_objects(model: Any) -> bool:
    return isinstance(model, GenerationMixin) and bool(model._supports_default_dynamic_cache())


def has_own_loop(model: Any) -> bool:
    return getattr(type(model), "_sample", None) is not GenerationMixin._sample


def has_own_generate(model: Any) -> bool:
    return type(model).generate is not GenerationMixin.generate


def can_set_attention(model: Any) -> bool:
    return bool(model._can_set_attn_implementation())


def attention_of(model: Any) -> str:
    return str(model.config._attn_implementation)


def has_switchable_experts(model: Any) -> bool:
    return bool(_switchable_experts(model))


def experts_on_a_gpu(model: Any) -> str | None:
    """How a GPU decodes with tiny experts in float32, where that is not as the CPU does."""
    chosen = {module.config._experts_implementation for module in _switchable_experts(model)}
    # Before there was `auto`, generate() left grouped_mm for batched_mm on a GPU.
    return "batched_mm" if chosen == {"auto" if hasattr(moe, "auto_experts_forward") else "grouped_mm"} else None


def set_experts(model: Any, implementation: str) -> None:
    """Sets the implementation on each inner model with experts, since a model around them may refuse it."""
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and module._can_set_experts_implementation():
            module.set_experts_implementation(implementation)
    if any(module.config._experts_implementation != implementation for module in _switchable_experts(model)):
        raise Refused("set_experts_implementation() does not reach all of its experts")


def _switchable_experts(model: Any) -> list[Any]:
    """The decorator use_experts_implementation leaves these attributes."""
    return [module for module in model.modules() if {"config", "has_bias", "is_transposed"} <= vars(module).keys()]


def use_plain_experts(model: Any) -> None:
    """The grouped kernels take no float64."""
    for module in model.modules():
        if getattr(getattr(module, "config", None), "_experts_implementation", None):
            module.config._experts_implementation_internal = "eager"


def cast_like_a_checkpoint(model: Any, dtype: torch.dtype) -> Any:
    """Casts as from_pretrained() does. `model.to(dtype)` would also round RoPE tables and what must stay float32."""
    # Past a model's own from_pretrained(), which may look for further files.
    loaded = PreTrainedModel.from_pretrained.__func__(
        type(model), None, config=copy.deepcopy(model.config), state_dict=copy.deepcopy(model.state_dict()), dtype=dtype
    )
    cast = copy.deepcopy(model)  # keeps what was set on the model after it was built
    wanted = dict(loaded.named_parameters(remove_duplicate=False)) | dict(loaded.named_buffers(remove_duplicate=False))
    for name, tensor in (*cast.named_parameters(), *cast.named_buffers()):
        tensor.data = tensor.data.to(wanted[name].dtype)
    declare_dtype(cast, dtype)
    return cast


def declare_dtype(model: Any, dtype: torch.dtype) -> None:
    """Some models cast their inputs to what their config says."""
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            module.config.dtype = dtype


@contextmanager
def plain_flex_attention() -> Iterator[None]:
    """Flex attention and its masks as plain torch. transformers otherwise has Inductor compile them, even in eager."""
    flex = import_module("torch.nn.attention.flex_attention")
    create_mask = flex.create_block_mask

    def plain_mask(*arguments: Any, _compile: bool = False, **keywords: Any) -> Any:
        return create_mask(*arguments, **keywords)

    def plain_attention(*arguments: Any, training: bool = False, **keywords: Any) -> Any:
        return flex.flex_attention(*arguments, **keywords)

    with (
        patch.object(flex, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True),
        patch("transformers.masking_utils.create_block_mask", plain_mask),
        patch("transformers.integrations.flex_attention.compile_friendly_flex_attention", plain_attention),
    ):
        yield


@contextmanager
def padded_flex_attention() -> Iterator[None]:
    """Triton's kernel takes no head narrower than 16, as tiny models have. Zeros widen them and change no result."""
    integration = import_module("transformers.integrations.flex_attention")
    attend = integration.compile_friendly_flex_attention

    def padded(query: Any, key: Any, value: Any, scale: float | None = None, **keywords: Any) -> Any:
        states = [F.pad(each, (0, max(_TRITON_HEAD - each.shape[-1], 0))) for each in (query, key, value)]
        output = attend(*states, scale=query.shape[-1] ** -0.5 if scale is None else scale, **keywords)
        width = value.shape[-1]
        return (output[0][..., :width], *output[1:]) if isinstance(output, tuple) else output[..., :width]

    with patch.object(integration, "compile_friendly_flex_attention", padded):
        yield


def has_flash_attention() -> bool:
    """Without the package transformers turns to a kernel from the Hub, which no check downloads."""
    return bool(is_flash_attn_2_available())


def need_exporter() -> None:
    try:
        _ = import_module("transformers.exporters").ExportedModel.from_pretrained
    except (ModuleNotFoundError, AttributeError):
        raise Refused("this transformers has no ExportedModel") from None
