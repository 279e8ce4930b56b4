"""Counts what the compiler builds and runs."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from compilezoo.compat.compiling import (
    backend_compiler,
    compile_config,
    cuda_graph_recordings,
    is_graph_break,
    reads_scalars,
    reset_compiler,
    take_failed_guards,
    timing_compiles,
)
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
        self._graphs = self._executions = 0
        self._cuda_graphs = compilation.stage == "cudagraphs"
        reset_compiler()
        backend = backend_compiler(compilation)

        # A closure, because CompileConfig deep-copies its backend: an object would count on its copy.
        def compiler(graph: torch.fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
            self.reached_backend = True
            self.reads_scalars |= reads_scalars(graph)
            return self.counted(backend(graph, example_inputs))

        self.compiler = compiler
        self.compile_config = compile_config(compiler, compilation)

    def counted(self, program: Callable[..., Any]) -> Callable[..., Any]:
        self._graphs += 1

        def run(*arguments: Any, **keywords: Any) -> Any:
            self._executions += 1
            return program(*arguments, **keywords)

        return run

    @contextmanager
    def call(self) -> Iterator[None]:
        graphs, executions, recordings = self._graphs, self._executions, self._recordings()
        broke = False
        try:
            with timing_compiles() as seconds:
                yield
        except ModelRaised as raised:
            broke = is_graph_break(raised.error)  # under fullgraph the first break raises
            raise
        finally:
            added = self._recordings() - recordings
            self.calls.append(
                CallCounts(
                    graphs=self._graphs - graphs,
                    graph_breaks=int(broke),
                    recompiles=max(self._graphs - max(graphs, 1), 0),
                    executions=self._executions - executions,
                    failed_guards=list(dict.fromkeys(take_failed_guards())),
                    compile_cpu_seconds=round(sum(seconds), 2),
                    cuda_graphs=added.total(),
                    # A graph that ran once in call 1 was only warmed up: its first recording comes in call 2.
                    cuda_rerecords=sum(count for function, count in added.items() if function in recordings),
                )
            )

    def _recordings(self) -> Counter[int]:
        return cuda_graph_recordings() if self._cuda_graphs else Counter()
