"""What Dynamo's graphs say about their nodes."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

_IN_PLACE = (
    "setitem",
    "iadd",
    "isub",
    "imul",
    "imatmul",
    "itruediv",
    "ifloordiv",
    "imod",
    "ipow",
    "iand",
    "ior",
    "ixor",
)
_IN_PLACE_OPERATORS = [getattr(operator, name) for name in _IN_PLACE]


def name_of(node: Node) -> str:
    """Returns the name of the function or method that a node calls."""
    return str(getattr(node.target, "__name__", node.target)) if node.op.startswith("call") else ""


def tensors_of(*arguments: Any) -> list[torch.Tensor]:
    """The fake tensors that the nodes among `arguments` stand for."""
    values = [each.meta.get("example_value") for each in tree_leaves(arguments) if isinstance(each, Node)]
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def storages_of(*arguments: Any) -> set[StorageWeakRef]:
    tensors = map(torch.func.debug_unwrap, tensors_of(*arguments))  # under vmap a tensor has no storage of its own
    return {StorageWeakRef(each.untyped_storage()) for each in tensors if each.layout == torch.strided}


def written_by(node: Node) -> set[StorageWeakRef]:
    """The storages that it changes in place."""
    name = name_of(node).partition(".")[0]
    is_in_place = name.endswith("_") and not name.endswith("__") and node.target not in vars(operator).values()
    if is_in_place or node.target in _IN_PLACE_OPERATORS or node.kwargs.get("inplace"):
        return storages_of(node.args[:1])
    return storages_of(node.kwargs.get("out"))


def is_static_input(node: Node) -> bool:
    """Whether this is a parameter, a buffer or a tensor marked as static. CUDA graphs copy any other input."""
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def depends_on_data(node: Node) -> bool:
    """Whether its shape, or its value as a Python number, is known only once the device has run."""
    values = tree_leaves(node.meta.get("example_value"))
    return any(free_unbacked_symbols(each) for each in values if isinstance(each, torch.Tensor | torch.SymInt))


def is_unsafe_in_cuda_graphs(node: Node) -> bool:
    """Whether this is control flow, sparse, tagged as unsafe, or transformers' operator that reads its input back."""
    operator_ = getattr(node.target, "default", node.target)
    is_tagged = isinstance(operator_, torch._ops.OpOverload) and torch.Tag.cudagraph_unsafe in operator_.tags
    is_named = name_of(node) in ("cond", "while_loop", "grouped_mm_fallback")
    return is_tagged or is_named or any(each.is_sparse for each in tensors_of(node))


def stack_of(node: Node) -> str:
    """Returns a node's stack trace, or for an input that of its first use."""
    place = next(iter(node.users), node) if node.op == "placeholder" else node
    return str(place.meta.get("stack_trace") or "")
