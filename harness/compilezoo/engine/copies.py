"""Attentions and hidden states, cloned before the next step: a CUDA graph's replay overwrites its last outputs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


class OutputCopies:
    def __init__(self) -> None:
        self._steps: dict[str, list[tuple[Any, Any]]] = defaultdict(list)  # by field: what a step gave, and its clone

    def add(self, outputs: Mapping[str, Any]) -> None:
        for name, value in outputs.items():
            if name.endswith(("attentions", "hidden_states")) and "encoder" not in name:
                self._steps[name].append((value, tree_map_only(torch.Tensor, torch.clone, value)))

    def restore(self, output: Any) -> list[str]:
        """Puts the clones into what generate() returned wherever that was overwritten, and names those fields."""
        returned = [name for name in self._steps if isinstance(output, dict) and output.get(name)]
        spoiled = [name for name in returned if not all(_is_intact(*step) for step in self._steps[name])]
        for name in spoiled:
            output[name] = tuple(clone for _, clone in self._steps[name][: len(output[name])])
        return spoiled


def _is_intact(value: Any, clone: Any) -> bool:
    pairs = zip(tree_leaves(value), tree_leaves(clone), strict=True)
    try:
        return all(torch.allclose(a, b, rtol=0, atol=0, equal_nan=True) for a, b in pairs if torch.is_tensor(b))
    except RuntimeError:  # torch guards some overwritten tensors against being read
        return False
