"""Runs a model of any size in a moment, and counts the work that it would have done."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from compilezoo.protocol.probes import Work

_LARGE = 2**18  # elements
_FACTORIES = (torch.ops.aten.zeros, torch.ops.aten.ones, torch.ops.aten.full, torch.ops.aten.randn, torch.ops.aten.rand)
_HOST_READS = (torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero, torch.ops.aten.equal)


class Hollow(TorchDispatchMode):
    """An operation on a large tensor is not computed: only its result's shape is.

    Large tensors are thus never touched, and take no memory. Small ones stay real, unlike on the meta device,
    so that code which branches on data still runs.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.work = Work()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Has Dynamo compile as it does without this mode, and run its graphs under it."""
        return True

    def take_work(self) -> Work:
        """Returns the work that was counted since the last call."""
        work, self.work = self.work, Work()
        return work

    def __torch_dispatch__(
        self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload) or func.is_view or func is torch.ops.aten._unsafe_view.default:
            return func(*args, **kwargs)
        result = _shaped(func, args, kwargs) if _is_large(func, args, kwargs) else func(*args, **kwargs)
        self.work.operations += 1
        self.work.host_reads += func.overloadpacket in _HOST_READS
        if formula := flop_registry.get(func.overloadpacket):
            self.work.flops += formula(*args, **kwargs, out_val=result)
        if not func._schema.is_mutable:
            self.work.allocated_bytes += sum(each.nbytes for each in _tensors(result))
        return result


def in_bfloat16(model_class: Any, config: Any) -> Any:
    """Builds a model as from_pretrained(dtype=...) does: buffers that name their dtype keep it."""
    return model_class._from_config(config, dtype=torch.bfloat16)


def _tensors(values: Any) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]


def _is_large(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if func.overloadpacket in _FACTORIES:
        return torch.Size(args[0]).numel() >= _LARGE
    return any(each.is_floating_point() and each.numel() >= _LARGE for each in _tensors([args, kwargs]))


def _shaped(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if func._schema.is_mutable:
        return kwargs.get("out", args[0])
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
    if "device" in kwargs:
        kwargs = {**kwargs, "device": "meta"}
    return pytree.tree_map_only(torch.Tensor, _filled, func(*args, **kwargs))


def _filled(shaped: torch.Tensor) -> torch.Tensor:
    tensor = torch.empty_like(shaped, device="cpu")
    return tensor if tensor.is_floating_point() and tensor.numel() >= _LARGE else tensor.zero_()
