"""The scenario about tensor bytes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.memory import MemoryProfile
from compilezoo.engine.rules import Observation, Violation
from compilezoo.scenarios.decoding import BEAMS, SAMPLING, assisted_call
from compilezoo.scenarios.needs import if_offered, need_cache, need_plain_tokens
from compilezoo.scenarios.own_caches import BY_HAND_WITHOUT_CUDA_GRAPHS
from compilezoo.specimens.sizes import SPECIAL_TOKENS
from compilezoo.terms import Symptom

_STEPS = 7
_WORKING_LOGITS = 4  # a loop's own copies of one step's logits: the output, scores, probabilities, their sum
_AFTER_CALL = "live_bytes() - meter.start"


def memory(fixture: Fixture) -> Iterator[Part | NotOffered]:
    need_plain_tokens(fixture)  # a loop that makes audio rightly keeps all of it
    need_cache(fixture)

    def call(options: dict[str, Any]) -> Call:
        return Call(
            fixture.prompt(), _STEPS, {"suppress_tokens": list(range(SPECIAL_TOKENS))} | options, is_steered=False
        )

    # Sampling, beams and drafts have scenarios of their own, which report their errors.
    yield Part("greedy_memory", _metered(call({})))
    yield Part("sampling_memory", _metered(call(SAMPLING)), excuses="errors")
    # CUDA graphs need a cache that outlives the call.
    yield Part("beam_memory", _metered(call(BEAMS)), drivers=BY_HAND_WITHOUT_CUDA_GRAPHS, excuses="errors")
    yield if_offered("assisted_memory", lambda name: Part(name, _metered(assisted_call(fixture)), excuses="errors"))


def _metered(call: Call) -> list[Call]:
    """The second call is metered: the first may leave the compiler's tensors, or tables derived from the weights."""
    rules = [_leaves_nothing_behind, _frees_prefill_logits, _holds_little_beside_cache, _piles_nothing_up]
    warm_up = replace(call, references=[])
    return [warm_up, replace(warm_up, keeps="memory", rules=[partial(_on_profile, rule) for rule in rules])]


def _on_profile(rule: Callable[[MemoryProfile], Violation | None], seen: Observation) -> Violation | None:
    assert seen.generation.memory
    return rule(seen.generation.memory)


def _violation(symptom: Symptom, problem: str, measured: str, allowed: float) -> Violation:
    return Violation("memory", symptom, problem, f"assert {measured} <= {allowed:.0f}, {problem!r}")


def _leaves_nothing_behind(use: MemoryProfile) -> Violation | None:
    cache = use.cache[-1]
    if use.cache_outlives_call:
        problem = f"the cache of {cache:,} bytes stays alive after the call"
        return _violation("cache_outlives_call", problem, "live_bytes() - before_first_call", cache / 2)
    if use.retained > (allowed := use.step_logits + cache / 2):
        return _violation(
            "bytes_outlive_call", f"{use.retained:,} bytes stay alive after the call", _AFTER_CALL, allowed
        )
    return None


def _frees_prefill_logits(use: MemoryProfile) -> Violation | None:
    if not use.holds_prefill_logits:
        return None
    healthy = use.at_steps[-1] - use.logits[0] - use.step_logits
    return _violation(
        "prefill_logits_held", "the prefill's logits are still held at the last step", "meter.steps[-1]", healthy
    )


def _holds_little_beside_cache(use: MemoryProfile) -> Violation | None:
    cache, extra = use.cache[-1], min(use.beside_cache)
    if extra <= _WORKING_LOGITS * use.step_logits + cache / 2:
        return None
    problem = f"{extra:,} bytes are held throughout, beside the cache of {cache:,}"
    return _violation("held_beside_cache", problem, "meter.steps[-1]", use.at_start + cache + extra / 2)


def _piles_nothing_up(use: MemoryProfile) -> Violation | None:
    half = len(beside := use.beside_cache) // 2
    growth, steps = min(beside[half:]) - min(beside[:half]), len(beside) - half
    if growth <= steps * use.step_logits / 2:
        return None
    problem = f"{growth:,} bytes pile up beside the cache in {steps} steps"
    allowed = use.cache[-1] - use.cache[1] + growth / 2
    return _violation("piles_up", problem, "meter.steps[-1] - meter.steps[1]", allowed)
