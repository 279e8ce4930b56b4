"""Runs a model, and its inputs, in another floating-point type, or with other rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compilezoo.specimens.media import Prompt

# Above float32's own rounding, so that an activation's step to the next integer, a rare event, is sure to show.
_LEAST_JITTER = 2.0**-16


def cast_media(prompt: Prompt, dtype: torch.dtype) -> Prompt:
    return {
        name: value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
        for name, value in prompt.items()
    }


class _Widen(TorchFunctionMode):
    """Norms, RoPE and routers cast to float32 by name."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.float:
            return args[0].double()
        if func is torch.multinomial:  # in float64 it would draw other numbers from the same seed
            return func(args[0].float(), *args[1:], **kwargs or {})
        return func(*map(_widened, args), **{name: _widened(value) for name, value in (kwargs or {}).items()})


def _widened(value: Any) -> Any:
    return torch.float64 if value is torch.float32 else value


@contextmanager
def computing_in_float64() -> Iterator[None]:
    torch.set_default_dtype(torch.float64)
    try:
        with _Widen():
            yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def rounding_otherwise(model: torch.nn.Module) -> Iterator[None]:
    """Moves the input of each layer by its last bit, as another order of summation would."""
    generator = torch.Generator().manual_seed(0)

    def jittered(value: Any) -> Any:
        if not (torch.is_tensor(value) and value.is_floating_point()):
            return value
        size = max(torch.finfo(value.dtype).eps, _LEAST_JITTER)
        noise = torch.empty(value.shape).uniform_(-size, size, generator=generator).to(value.device)
        return (value * (1 + noise)).to(value.dtype)

    with ExitStack() as hooks:
        for layer in model.modules():
            if not list(layer.children()):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: tuple(map(jittered, inputs))))
        yield
