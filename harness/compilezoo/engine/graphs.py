"""Counts what the compiler builds and runs, and judges the counts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
from compilezoo.engine.trace import Generation, ModelRaised
from compilezoo.registry.schema import Entry
from compilezoo.results.result import CallCounts, Failure
from compilezoo.terms import Backend, Stage

SLIDING_BUDGET = 3  # a sliding layer's length is a Python int: its first value, then filling, then rolling

_BACKENDS: dict[Stage, Backend] = {
    "dynamo": "eager",
    "aot": "aot_eager",
    "inductor": "inductor",
    "cudagraphs": "inductor",
}


class GraphCounter:
    """A compiler that runs up to `stage`, with counts for each call of generate()."""

    def __init__(self, stage: Stage) -> None:
        self.calls: list[CallCounts] = []
        self.reads_scalars = False
        self._graphs = self._executions = 0
        self._cuda_graphs = stage == "cudagraphs"
        reset_compiler()
        backend = backend_compiler(_BACKENDS[stage], cuda_graphs=self._cuda_graphs)

        # A closure, because CompileConfig deep-copies its backend: an object would count on its copy.
        def compiler(graph: torch.fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
            self.reads_scalars |= reads_scalars(graph)
            compiled = backend(graph, example_inputs)
            self._graphs += 1

            def run(*arguments: Any) -> Any:
                self._executions += 1
                return compiled(*arguments)

            return run

        self.compiler = compiler
        self.options = {
            "use_cache": True,
            "cache_implementation": "static",
            "compile_config": compile_config(compiler),
        }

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


def graph_budget(entry: Entry, first_call: Generation) -> int:
    if entry.budget:
        return entry.budget.graphs
    return sum(SLIDING_BUDGET if cache.window else 1 for cache in first_call.caches)


def judge_counts(calls: Sequence[CallCounts], stage: Stage, budget: int, decode_steps: int) -> Failure | None:
    first, second = calls
    if first.graphs + second.graphs == 0:
        return Failure(kind="never_compiled", stage=stage, message="generate() ran without compiling a graph")
    if (fewest := min(first.executions, second.executions)) < decode_steps:
        message = f"only {fewest} of {decode_steps} decode steps ran a compiled graph"
        return Failure(kind="never_compiled", stage=stage, message=message)
    if first.graphs > budget:
        message = f"the first call compiled {first.graphs} graphs; the budget is {budget}"
        return Failure(kind="recompile", stage=stage, message=message)
    if second.graphs:
        message = f"the second call, on inputs of the same shape, compiled {second.graphs} more"
        return Failure(kind="recompile", stage=stage, message=message)
    if stage == "cudagraphs" and first.cuda_graphs + second.cuda_graphs == 0:
        return Failure(kind="never_compiled", stage=stage, message="no CUDA graph was captured")
    if second.cuda_rerecords:
        message = f"the second call recorded {second.cuda_rerecords} of the CUDA graphs again"
        return Failure(kind="recompile", stage=stage, message=message)
    return None
