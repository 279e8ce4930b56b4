"""Finds, on any device, what makes Inductor skip CUDA graphs, cut them into partitions, or record them again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef

from compilezoo.compat.fx import (
    depends_on_data,
    is_static_input,
    is_unsafe_in_cuda_graphs,
    name_of,
    stack_of,
    storages_of,
    tensors_of,
    written_by,
)
from compilezoo.engine.trace import blaming_the_harness
from compilezoo.terms import Symptom

Program = Callable[..., Any]

OBSTACLES: dict[Symptom, str] = {
    "data_dependent_shape": "a shape depends on the data, so the host must wait for the device",
    "unsafe_operator": "this operator cannot run in a CUDA graph",
    "host_tensor": "this tensor is on the host, and meets the model's tensors. Keep it on their device",
    "mutated_input": "an input is changed in place, and was not given to mark_static_address()",
    "moved_buffer": "a tensor that the next step reads does not keep its address. Update it in place",
}
_INDEXING = ("getitem", "setitem", "index_put", "index_put_", "copy_")  # these take a host tensor beside the others
_FROM_DATA = ("tensor", "as_tensor", "asarray", "from_numpy")


@dataclass(frozen=True)
class Obstacle:
    symptom: Symptom
    stack: str


class GraphInspector:
    """Reads each graph when it is traced, and follows its inputs and outputs from step to step."""

    def __init__(self) -> None:
        self.obstacles: dict[Obstacle, None] = {}
        self._host_tensors: list[torch.Tensor] = []
        self.start_call()

    def start_call(self) -> None:
        self._addresses: dict[Node, int] = {}
        self._outputs: dict[StorageWeakRef, Node] = {}

    @property
    def addresses(self) -> dict[Node, int]:
        """Of this call's static inputs."""
        return dict(self._addresses)

    def note_host_tensors(self, model: torch.nn.Module) -> None:
        """Before it runs: model.to() leaves those behind that are neither parameters nor buffers."""
        self._host_tensors = [each for part in model.modules() for each in vars(part).values() if torch.is_tensor(each)]

    @blaming_the_harness("inspect the graph")
    def inspect(self, graph: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[[Program], Program]:
        """Returns a wrapper for the graph's compiled program."""
        nodes = list(graph.graph.nodes)
        inputs = [node for node in nodes if node.op == "placeholder"]
        given = zip(inputs, example_inputs, strict=True)
        on_host = [node for node, value in given if any(value is each for each in self._host_tensors)]
        for symptom, node in (*_unsafe_nodes(nodes), *_host_tensors(nodes, on_host), *_mutations(nodes, inputs)):
            self._add(symptom, node)
        outputs = list(nodes[-1].args[0])

        def watch(program: Program) -> Program:
            def run(*arguments: Any) -> Any:
                read = self._read(zip(inputs, arguments, strict=True))
                values = program(*arguments)
                made = _by_storage(zip(outputs, values, strict=True))
                self._outputs |= {storage: node for storage, node in made.items() if storage not in read}
                return values

            return run

        return watch

    @blaming_the_harness("follow the graph's inputs")
    def _read(self, inputs: Iterable[tuple[Node, Any]]) -> dict[StorageWeakRef, Node]:
        tensors = [(node, value) for node, value in inputs if isinstance(value, torch.Tensor)]
        read = _by_storage(tensors)
        # A CUDA graph's outputs lie in memory that its next replay overwrites.
        carried = [self._outputs[storage] for storage in read if storage in self._outputs]
        moved = [
            node
            for node, value in tensors
            if is_static_input(node) and self._addresses.setdefault(node, value.data_ptr()) != value.data_ptr()
        ]
        for node in carried or moved:
            self._add("moved_buffer", node)
        return read

    def _add(self, symptom: Symptom, node: Node) -> None:
        self.obstacles[Obstacle(symptom, stack_of(node))] = None


def _by_storage(values: Iterable[tuple[Node, Any]]) -> dict[StorageWeakRef, Node]:
    """On a GPU nothing is predicted, and the storages are left to CUDA graphs, which count their users."""
    return {
        StorageWeakRef(value.untyped_storage()): node
        for node, value in values
        if isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided and value.numel()
    }


def _unsafe_nodes(nodes: Iterable[Node]) -> Iterator[tuple[Symptom, Node]]:
    for node in nodes:
        if depends_on_data(node) or _assigns_through_a_mask(node):
            yield "data_dependent_shape", node
        elif is_unsafe_in_cuda_graphs(node):
            yield "unsafe_operator", node


def _assigns_through_a_mask(node: Node) -> bool:
    """That calls nonzero(), but for one value through one mask, which Inductor turns into masked_fill()."""
    if name_of(node) not in ("setitem", "index_put", "index_put_"):
        return False
    indices, values = tensors_of(node.args[1:2]), tensors_of(node.args[2:3])
    has_mask = any(index.dtype in (torch.bool, torch.uint8) for index in indices)
    return has_mask and (len(indices) > 1 or any(value.ndim for value in values))


def _mutations(nodes: Iterable[Node], inputs: Iterable[Node]) -> Iterator[tuple[Symptom, Node]]:
    copied = storages_of([node for node in inputs if not is_static_input(node)])
    copied -= storages_of([node for node in inputs if is_static_input(node)])
    return (("mutated_input", node) for node in nodes if written_by(node) & copied)


def _host_tensors(nodes: Iterable[Node], inputs: Iterable[Node]) -> Iterator[tuple[Symptom, Node]]:
    """On the CPU every tensor is on the host, so this follows those that would be there on a GPU too."""
    origins = {node: [node] for node in inputs}
    for node in nodes:
        if not node.op.startswith("call"):
            continue
        sources = [each for each in node.all_input_nodes if tensors_of(each)]
        on_host = [each for each in sources if each in origins]
        made_by = list(dict.fromkeys(origin for each in on_host for origin in origins[each]))
        devices = [each for each in (*node.args[1:], node.kwargs.get("device")) if _is_device(each)]
        goes_to_host = name_of(node) == "cpu" or "cpu" in devices
        if on_host == sources and (goes_to_host or not devices):
            origins[node] = made_by if sources else [node]
        elif goes_to_host:
            yield "host_tensor", node
        elif devices or name_of(node) in (*_INDEXING, "to", "type_as"):
            yield from (("host_tensor", origin) for origin in made_by if not _is_movable(origin))
        elif any(each.ndim for each in tensors_of(on_host)):  # a scalar may meet any device's tensors
            yield from (("host_tensor", origin) for origin in made_by)


def _is_device(argument: object) -> bool:
    return isinstance(argument, torch.device) or (isinstance(argument, str) and argument == "cpu")


def _is_movable(origin: Node) -> bool:
    """Inductor makes an arange() or the like on the device where it ends up. Data it must copy in every step."""
    is_data = origin.op == "placeholder" or name_of(origin) in _FROM_DATA
    return not is_data or not any(each.ndim for each in tensors_of(origin))
