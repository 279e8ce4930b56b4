"""The faults. Each listens to the static path only, and says where it could be planted and whether it struck."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compilezoo.compat.caches import cache_parts, holds_keys, is_rolling, layer_states, recurrent_states, window_of
from compilezoo.compat.generating import StaticPathListener
from compilezoo.terms import CoreFaultKind

States = tuple[torch.Tensor, torch.Tensor]

_STEP = 2  # a fault of one step strikes in the second decode step; prefill is step 0


class Fault(StaticPathListener):
    """`site` is where it strikes: a layer, say. `struck` is None where only the logits can tell."""

    struck: bool | None = False
    is_in_cache = True

    def __init__(self, site: str = "") -> None:
        self.site = site
        self.steps: Counter[Any] = Counter()  # by cache; a finished step counts
        self.cache: Any = None

    @classmethod
    def sites(cls, cache: Any) -> list[str]:
        return [""]

    @property
    def step(self) -> int:
        return self.steps[self.cache]

    def before_step(self, cache: Any, keywords: dict[str, Any]) -> None:
        self.cache = cache

    def after_step(self, cache: Any) -> None:
        self.steps[cache] += 1

    def is_site(self, layer: Any) -> bool:
        return dict(_layers(self.cache)).get(self.site) is layer


def _layers(cache: Any) -> Iterator[tuple[str, Any]]:
    for name, part in cache_parts(cache).items():
        yield from ((f"layer {index} of the {name}", layer) for index, layer in enumerate(part.layers))


def _sites(cache: Any, has: Callable[[Any], object], *, cross: bool = False) -> list[str]:
    return [site for site, layer in _layers(cache) if has(layer) and ("cross" in site) == cross]


class Owners(Fault):
    """No fault. It notes the innermost module that first writes to each layer of the cache, in that order."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.by_layer: dict[str, str] = {}
        self._written_before: dict[str, set[str]] = {}
        for name, module in model.named_modules():
            module.register_forward_pre_hook(lambda *_, name=name: self._written_before.update({name: self._written()}))
            module.register_forward_hook(lambda *_, name=name: self._note(name))

    def of(self, site: str) -> str | None:
        """A fault without a site strikes every layer, and so the first."""
        return next((name for layer, name in self.by_layer.items() if site.endswith(layer) or not site), None)

    def _note(self, name: str) -> None:
        for layer in sorted(self._written() - self._written_before[name]):
            self.by_layer.setdefault(layer, name)

    def _written(self) -> set[str]:
        layers = () if self.cache is None else _layers(self.cache)
        return {site for site, layer in layers if any(state.any() for state in layer_states(layer))}


class LostWrite(Fault):
    """One step's keys and values never reach one layer."""

    @classmethod
    def sites(cls, cache: Any) -> list[str]:
        return _sites(cache, holds_keys)

    def write(self, layer: Any, states: States) -> States:
        if self.step != _STEP or not self.is_site(layer):
            return states
        self.struck = True
        return torch.zeros_like(states[0]), torch.zeros_like(states[1])


class StaleWrite(LostWrite):
    """One layer gets the keys and values of the step before once more."""

    def write(self, layer: Any, states: States) -> States:
        if self.step == _STEP - 1 and self.is_site(layer):
            self.previous = states[0].clone(), states[1].clone()
        if self.step != _STEP or not self.is_site(layer):
            return states
        self.struck = True
        return self.previous


class ShiftedPositions(Fault):
    """Decode steps count their position one too high, whether they are given it or ask the cache."""

    struck, is_in_cache = None, False

    def edit_inputs(self, inputs: dict[str, Any]) -> None:
        if self.step >= _STEP:
            self.length_error = 1
            inputs |= {
                name: value + 1 for name, value in inputs.items() if "position_ids" in name and value is not None
            }

    def after_step(self, cache: Any) -> None:
        self.length_error = 0
        super().after_step(cache)


class IgnoredPadding(Fault):
    """The decoder is told that nothing is padded."""

    struck, is_in_cache = None, False

    def before_step(self, cache: Any, keywords: dict[str, Any]) -> None:
        super().before_step(cache, keywords)
        # An encoder that shortens its input hands on a mask of its own.
        for holder in (keywords, keywords.get("encoder_outputs") or {}):
            if (mask := holder.get("attention_mask")) is not None:
                holder["attention_mask"] = torch.ones_like(mask)


class SwappedRows(Fault):
    """The rows of the batch change places in the cache, once."""

    def after_step(self, cache: Any) -> None:
        for _, layer in _layers(cache) if self.step == _STEP else ():
            # By storage, since some layers also keep views of their states.
            for state in {state.untyped_storage().data_ptr(): state for state in layer_states(layer)}.values():
                state.copy_(state.flip(0))
                self.struck = True
        super().after_step(cache)


class WindowOffByOne(Fault):
    """One sliding layer, once full, loses its oldest token a step early."""

    @classmethod
    def sites(cls, cache: Any) -> list[str]:
        return _sites(cache, window_of)

    def read(self, layer: Any, states: States) -> States:
        if self.step == 0 or not self.is_site(layer) or not is_rolling(layer):
            return states
        self.struck = True
        keys, values = states[0].clone(), states[1].clone()
        oldest = keys.shape[-2] - window_of(layer)
        keys[:, :, oldest], values[:, :, oldest] = keys[:, :, oldest + 1], values[:, :, oldest + 1]
        return keys, values


class StaleCrossAttention(Fault):
    """In the second call, one layer attends to what the encoder made of the first."""

    first: States | None = None

    @classmethod
    def sites(cls, cache: Any) -> list[str]:
        return _sites(cache, holds_keys, cross=True)

    def write(self, layer: Any, states: States) -> States:
        if not self.is_site(layer):
            return states
        if self.first is None or self.first[0].shape != states[0].shape:
            self.first = states[0].clone(), states[1].clone()
            return states
        self.struck = True
        return self.first


class StaleRecurrentState(Fault):
    """One step leaves one recurrent or convolution state of one layer as it was."""

    @classmethod
    def sites(cls, cache: Any) -> list[str]:
        return list(cls._states(cache))

    @staticmethod
    def _states(cache: Any) -> dict[str, torch.Tensor]:
        layers = _layers(cache)
        return {f"{name} of {site}": state for site, layer in layers for name, state in recurrent_states(layer)}

    def after_step(self, cache: Any) -> None:
        if (state := self._states(cache).get(self.site)) is not None:
            if self.step == _STEP - 1:
                self.before = state.clone()
            elif self.step == _STEP:
                self.struck = self.struck or not torch.equal(state, self.before)
                state.copy_(self.before)
        super().after_step(cache)


class CompiledRounding(Fault):
    """Compiled steps round what they cache to bfloat16: an error of at most 0.4% in each value."""

    struck = True
    only_when_compiled = True

    def write(self, layer: Any, states: States) -> States:
        return self.remember(states[0]), self.remember(states[1])

    def remember(self, state: torch.Tensor) -> torch.Tensor:
        strikes = torch.compiler.is_compiling() if self.only_when_compiled else self.step > 0
        return state.bfloat16().to(state.dtype) if strikes else state


FAULTS: dict[CoreFaultKind, type[Fault]] = {
    "lost_write": LostWrite,
    "stale_write": StaleWrite,
    "shifted_positions": ShiftedPositions,
    "ignored_padding": IgnoredPadding,
    "swapped_rows": SwappedRows,
    "window_off_by_one": WindowOffByOne,
    "stale_cross_attention": StaleCrossAttention,
    "stale_recurrent_state": StaleRecurrentState,
    "compiled_rounding": CompiledRounding,
}
