"""What must hold of a call besides equal logits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from compilezoo.compat.compiling import has_broken_a_graph
from compilezoo.engine.graphs import GraphCounter
from compilezoo.engine.trace import Generation
from compilezoo.errors import HarnessError
from compilezoo.registry.recipe import Recipe
from compilezoo.results.result import CallCounts, Divergence
from compilezoo.terms import FailureKind, Stage, Symptom

if TYPE_CHECKING:
    from compilezoo.engine.calls import Call

SLIDING_BUDGET = 3  # a sliding layer's length is a Python int: its first value, then filling, then rolling


@dataclass(frozen=True)
class Observation:
    """One call as it went on one path."""

    call: "Call"
    generation: Generation
    expected: Generation | None  # of its first reference
    stage: Stage
    recipe: Recipe
    counter: GraphCounter | None = None  # on a path that compiles
    is_right_so_far: bool = True

    @property
    def counts(self) -> CallCounts | None:
        return self.counter.calls[-1] if self.counter else None


@dataclass(frozen=True)
class Violation:
    """A rule that does not hold."""

    kind: FailureKind
    symptom: Symptom
    message: str
    assertion: str  # the lines with which a script shows it
    divergence: Divergence | None = None
    reference: "Call | None" = None  # the one that the assertion calls `expected`
    stack: str = ""  # of the model's line that is at fault


Rule = Callable[[Observation], Violation | None]


def uses_static_cache(seen: Observation) -> Violation | None:
    if all(cache.is_static for cache in seen.generation.caches):
        return None
    assertion = "assert static_writes, 'no static cache was used'"
    return Violation("never_compiled", "no_static_cache", "the model did not use the static cache", assertion)


def compiles_with_static_cache(seen: Observation) -> Violation | None:
    """generate() compiles nothing without a static cache, so that is one fault and not two."""
    return uses_static_cache(seen) or runs_a_graph(seen)


def runs_a_graph(seen: Observation) -> Violation | None:
    is_prefill_alone = seen.call.new_tokens == 1
    if is_prefill_alone or seen.counts is None or seen.counts.executions:
        return None
    message = "generate() ran without running a compiled graph"
    return Violation("never_compiled", "no_graph", message, "assert executions, 'nothing was compiled'")


def compiles_every_step(seen: Observation) -> Violation | None:
    steps = seen.generation.decode_steps
    if seen.counts is None or not 0 < seen.counts.executions < steps:
        return None
    message = f"only {seen.counts.executions} of {steps} decode steps ran a compiled graph"
    return Violation("never_compiled", "uncompiled_steps", message, f"assert len(executions) >= {steps}, {message!r}")


def within_budget(seen: Observation) -> Violation | None:
    usual = sum(SLIDING_BUDGET if cache.window else 1 for cache in seen.generation.caches)
    budget = seen.recipe.graph_budget or usual
    if seen.counts is None or seen.counts.graphs <= budget:
        return None
    if seen.counter and not seen.counter.compilation.fullgraph and has_broken_a_graph():  # as the user allowed
        return None
    message = f"the call compiled {seen.counts.graphs} graphs; the budget is {budget}"
    assertion = f"assert len(graphs) - graphs_before <= {budget}, 'the last call compiled too many graphs'"
    return Violation("recompile", "over_budget", message, assertion)


def adds_no_graph(seen: Observation) -> Violation | None:
    if seen.counts is None or not seen.counts.graphs:
        return None
    message = f"the call fits what was compiled before, and yet it compiled {seen.counts.graphs} more"
    assertion = "assert len(graphs) == graphs_before, 'the last call compiled again'"
    return Violation("recompile", "new_graph", message, assertion)


def keeps_its_cuda_graphs(seen: Observation) -> Violation | None:
    if seen.counts is None or not seen.counts.cuda_rerecords:
        return None
    message = f"the call recorded {seen.counts.cuda_rerecords} of the CUDA graphs again"
    return Violation("recompile", "recorded_again", message, "")


def replays_a_cuda_graph(seen: Observation) -> Violation | None:
    """For the last call of a part in which some step has run three times."""
    if seen.stage != "cudagraphs" or seen.counter is None:
        return None
    calls = seen.counter.calls
    if not calls[-1].executions or any(call.cuda_replays for call in calls):
        return None
    is_captured = any(call.cuda_graphs for call in calls)
    if is_captured and seen.counter.has_new_addresses:
        raise HarnessError("the allocator gave each call's cache other addresses, so no CUDA graph could be replayed")
    message = "a CUDA graph was captured, and none was replayed" if is_captured else "no CUDA graph was captured"
    return Violation("never_compiled", "no_cuda_graph", message, "")
