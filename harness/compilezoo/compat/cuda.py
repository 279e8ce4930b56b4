"""CUDA: its graphs, its allocator and its errors."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch._dynamo import utils as dynamo_utils

_DEFAULT_POOL = (0, 0)


def disable_tf32() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False


def accelerator_name(device: str) -> str:
    """Returns the device's name, or nothing where torch finds no such device."""
    try:
        place = torch.device(device)
        module = torch.get_device_module(place)
    except RuntimeError:
        return ""
    if not module.is_available() or (place.index or 0) >= module.device_count():
        return ""
    return str(module.get_device_name(place.index) if hasattr(module, "get_device_name") else device)


def free_gpu_bytes(device: str) -> int | None:
    return torch.cuda.mem_get_info(device)[0] if torch.device(device).type == "cuda" else None


def make_current(device: str) -> None:
    """Makes the device's type alone, such as cuda, mean this device from here on."""
    if (index := torch.device(device).index) is not None:
        torch.accelerator.set_device_index(index)


@dataclass
class CudaGraphEvents:
    """Inductor warms a function up in its first run, records it in the second, and replays it from the third on."""

    recordings: Counter[int] = field(default_factory=Counter)  # by function
    replays: int = 0
    skips: int = 0  # graphs that were left uncaptured, or cut into partitions


@contextmanager
def watching_cuda_graphs() -> Iterator[CudaGraphEvents]:
    from torch._inductor.cudagraph_trees import CUDAGraphTreeManager as Manager

    events = CudaGraphEvents()
    skips = _skips()
    record, replay = Manager.record_function, Manager.execute_node

    def record_function(manager: Any, new_inputs: Any, function_id: Any) -> Any:
        outputs = record(manager, new_inputs, function_id)
        events.recordings[function_id.id] += 1
        return outputs

    def execute_node(manager: Any, node: Any, new_inputs: Any) -> Any:
        events.replays += 1
        return replay(manager, node, new_inputs)

    with patch.multiple(Manager, record_function=record_function, execute_node=execute_node):
        try:
            yield events
        finally:
            events.skips = _skips() - skips


def _skips() -> int:
    return sum(dynamo_utils.counters["inductor"][name] for name in ("cudagraph_skips", "cudagraph_partitions"))


def wait_for_device() -> None:
    """A kernel's error is raised by whichever call next waits for the device."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def pending_device_assert() -> Exception | None:
    """The first call after an assert may fail in words of its own, as cuBLAS does."""
    try:
        wait_for_device()
    except RuntimeError as error:
        return error if is_device_assert(error) else None
    return None


def is_device_assert(error: BaseException) -> bool:
    return "device-side assert" in str(error)


def is_device_error(error: BaseException) -> bool:
    """Whether this is an error after which the process's CUDA context is lost or in doubt."""
    return is_device_assert(error) or any(words in str(error) for words in ("CUDA error", "Triton Error"))


def cuda_tensor_bytes() -> int:
    torch._C._cuda_clearCublasWorkspaces()  # megabytes that belong to no model; the next product makes them anew
    return requested_bytes(torch.cuda.memory_snapshot())


def requested_bytes(segments: Iterable[Mapping[str, Any]]) -> int:
    """What tensors asked for, not the 512-byte blocks that they got. CUDA graphs keep theirs in pools of their own."""
    return sum(
        block["requested_size"]
        for segment in segments
        if tuple(segment["segment_pool_id"]) == _DEFAULT_POOL
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    )
