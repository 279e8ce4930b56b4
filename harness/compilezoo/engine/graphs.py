"""Counts what the compiler builds and runs."""

import gc
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from compilezoo.compat.compiling import (
    backend_compiler,
    compile_config,
    is_graph_break,
    reads_scalars,
    reset_compiler,
    take_failed_guards,
    times_compiled,
    timing_compiles,
)
from compilezoo.compat.cuda import CudaGraphEvents, watching_cuda_graphs
from compilezoo.engine.capture import GraphInspector
from compilezoo.engine.trace import ModelRaised
from compilezoo.protocol.requests import Compilation
from compilezoo.results.result import CallCounts


class GraphCounter:
    """A compiler, with counts for each call of generate()."""

    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation
        self.calls: list[CallCounts] = []
        self.reads_scalars = False
        self.reached_backend = False
        self.versions: list[int] = []  # after each call: how often the most compiled function has been
        self._versions = 0
        self._graphs = self._executions = 0
        self._recorded: set[int] = set()  # the functions that have a CUDA graph
        self._earlier_addresses: dict[torch.fx.Node, int] = {}  # by input of a graph, where it last lay
        self.inspector = GraphInspector()
        reset_compiler()
        backend = backend_compiler(compilation)

        # A closure, because CompileConfig deep-copies its backend: an object would count on its copy.
        def compiler(graph: torch.fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
            self.reached_backend, self._versions = True, max(self._versions, times_compiled())
            self.reads_scalars |= reads_scalars(graph) and not compilation.dynamic  # then Python's floats are read so
            watch = self.inspector.inspect(graph, example_inputs)  # before the backend rewrites the graph
            return self.counted(watch(backend(graph, example_inputs)))

        self.compiler = compiler
        self.compile_config = compile_config(compiler, compilation)

    def counted(self, program: Callable[..., Any]) -> Callable[..., Any]:
        self.reached_backend = True
        self._graphs += 1

        def run(*arguments: Any, **keywords: Any) -> Any:
            self._executions += 1
            return program(*arguments, **keywords)

        return run

    @property
    def has_new_addresses(self) -> bool:
        """Whether this call's cache lies elsewhere than the last call's. That is up to the allocator, not the model."""
        earlier = self._earlier_addresses
        # torch compares them input by input, so two buffers that have changed places count too.
        return any(
            earlier[node] != address if node in earlier else address not in earlier.values()
            for node, address in self.inspector.addresses.items()
        )

    @contextmanager
    def call(self) -> Iterator[None]:
        if self.calls:
            gc.collect()  # tracing leaves the last call's cache in a cycle, where it would keep its addresses
        graphs, executions, broke = self._graphs, self._executions, False
        self._earlier_addresses |= self.inspector.addresses
        self.inspector.start_call()
        watching = watching_cuda_graphs() if self.compilation.stage == "cudagraphs" else nullcontext(CudaGraphEvents())
        try:
            with timing_compiles() as seconds, watching as events:
                yield
        except ModelRaised as raised:
            broke = is_graph_break(raised.error)  # the first break raises
            raise
        finally:
            self.calls.append(
                CallCounts(
                    graphs=self._graphs - graphs,
                    graph_breaks=int(broke),
                    recompiles=max(self._graphs - max(graphs, 1), 0),
                    executions=self._executions - executions,
                    failed_guards=list(dict.fromkeys(take_failed_guards())),
                    compile_cpu_seconds=round(sum(seconds), 2),
                    cuda_graphs=events.recordings.total(),
                    cuda_rerecords=rerecords(events.recordings, () if self.has_new_addresses else self._recorded),
                    cuda_replays=events.replays,
                    cuda_skips=events.skips,
                )
            )
            self._recorded.update(events.recordings)
            self.versions.append(self._versions)


def rerecords(recordings: Mapping[int, int], still_valid: Collection[int]) -> int:
    """A function needs one recording for each place at which its cache lies."""
    return sum(count - (function not in still_valid) for function, count in recordings.items())
