"""What each module of a model put out in one step, and which is the first to differ between two runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch

# They may act on attention scores, whose keys lie elsewhere in each kind of cache.
_UNWATCHED = (torch.nn.Dropout, torch.nn.Softmax)


class Activations(NamedTuple):
    """A module's first floating-point input and output."""

    given: torch.Tensor | None
    made: torch.Tensor | None


class ModuleLog:
    """Dynamo traces its hooks, so in a compiled step the activations become outputs of the graph."""

    def __init__(self, step: int) -> None:
        self.modules: dict[str, Activations] = {}  # of that step, counted from 1, in the order in which they finished
        self.steps = 0
        self._wanted = step
        self._running: list[tuple[str, Any, Any]] = []

    def watch(self, model: torch.nn.Module) -> None:
        def note(name: str, _module: Any, arguments: Any, keywords: Any, output: Any) -> None:
            self._running.append((name, _first_float([arguments, keywords]), _first_float(output)))

        for name, module in model.named_modules():
            if name and not isinstance(module, _UNWATCHED):
                module.register_forward_hook(partial(note, name), with_kwargs=True)

    def start_call(self) -> None:
        self.steps, self.modules = 0, {}

    def end_step(self) -> None:
        self.steps += 1
        if self.steps == self._wanted:
            # Of a module that ran several times, the last run counts.
            self.modules = {name: Activations(*map(_kept, tensors)) for name, *tensors in self._running}
        self._running.clear()


def _first_float(value: Any) -> torch.Tensor | None:
    """A copy, since a later module may change it in place."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone() if value.is_floating_point() else None
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ():
        if (found := _first_float(item)) is not None:
            return found
    return None


def _kept(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None else tensor.to("cpu", torch.float64)


@dataclass(frozen=True)
class Watched:
    """One run's step, and which of its rows are compared."""

    modules: Mapping[str, Activations]
    batch: int
    rows: slice

    def by_row(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """[rows, ...]. None where the rows cannot be told, as in the tokens that were sent to one expert."""
        if len(tensor) == self.batch and tensor.ndim > 2:
            return tensor[self.rows]
        lengths = {made.shape[1] for _, made in self.modules.values() if made is not None and made.ndim == 3}
        if tensor.ndim == 2 and len(tensor) in (self.batch * length for length in lengths):
            return tensor.reshape(self.batch, -1, tensor.shape[1])[self.rows]
        return None


def first_wrong_module(expected: Watched, actual: Watched, mask: torch.Tensor | None, allowed: float) -> str | None:
    """`mask` is the prompt's, where the step is its prefill. `allowed` is a share of a tensor's spread."""

    def differs(name: str, side: str) -> bool:
        if name not in expected.modules or name not in actual.modules:
            return False
        one, other = getattr(expected.modules[name], side), getattr(actual.modules[name], side)
        if one is None or other is None or one.ndim != other.ndim or not one.ndim:
            return False
        ours, theirs = expected.by_row(one), actual.by_row(other)
        if ours is None or theirs is None or len(ours) != len(theirs):
            return one.shape == other.shape and expected.rows == actual.rows and _differ(one, other, allowed)
        return all(_differ(*pair, allowed) for pair in _alignments(ours, theirs, mask))

    if (first := next((name for name in actual.modules if differs(name, "made")), None)) is None:
        return None
    # Where its input was wrong already, the code of a module around it made that.
    parts = first.split(".")
    around = (".".join(parts[:depth]) for depth in range(len(parts), 0, -1))
    return next((name for name in around if name in actual.modules and not differs(name, "given")), first)


def _alignments(
    one: torch.Tensor, other: torch.Tensor, mask: torch.Tensor | None
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """A run without a cache has further positions at the start, and a static cache empty ones at the end."""
    choices: list[list[slice]] = [[slice(None)]]
    for sizes in zip(one.shape[1:], other.shape[1:], strict=True):
        shared = min(sizes)
        if mask is not None and mask.shape[1] in sizes:  # what is computed for padding means nothing
            shared = max(min(shared, int(mask.sum(dim=1).min())), 1)
            choices.append([slice(-shared, None) if mask[:, -1].all() else slice(shared)])
        else:
            choices.append([slice(-shared, None), slice(shared)] if sizes[0] != sizes[1] else [slice(None)])
    return ((one[index], other[index]) for index in product(*choices))


def _differ(one: torch.Tensor, other: torch.Tensor, allowed: float) -> bool:
    finite = one[one.abs() < torch.finfo(torch.float32).max / 2]  # masks hold the lowest float
    spread = float(finite.square().mean().sqrt()) if finite.numel() else 0.0
    return not torch.allclose(other, one, rtol=0, atol=allowed * spread, equal_nan=True)
