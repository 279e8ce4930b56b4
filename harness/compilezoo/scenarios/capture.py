"""A prediction, made on the CPU: would CUDA graphs capture the decode step under users' default settings?"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from compilezoo.compat.compiling import raising_at_graph_breaks
from compilezoo.compat.features import experts_on_a_gpu
from compilezoo.engine.calls import Call, Part
from compilezoo.engine.capture import OBSTACLES
from compilezoo.engine.drivers import (
    COMPILED,
    STATIC_CACHE,
)
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Rule, Violation, compiles_every_step
from compilezoo.engine.steps import Session, Step
from compilezoo.scenarios.numerics import use_experts
from compilezoo.terms import Symptom


def capture(fixture: Fixture) -> Iterator[Part]:
    """The calls of the core check, without references: whether the logits are right is that check's question."""
    rules: list[Rule] = [compiles_every_step, *(partial(_is_free_of, symptom) for symptom in OBSTACLES)]
    fixture.fed.update(fixture.specimen.calls[:2])
    calls = [Call(prompt, references=[], rules=rules) for prompt in fixture.plain_prompts()[:2]]
    experts = experts_on_a_gpu(fixture.specimen.original)
    set_up = [Step(use_experts, experts)] if experts else []
    as_by_default = replace(COMPILED, fullgraph=False, steps=(Step(raise_at_graph_breaks),))
    yield Part("decode_step", calls, set_up, (STATIC_CACHE, as_by_default), excuses="nothing")


@contextmanager
def raise_at_graph_breaks(_session: Session) -> Iterator[None]:
    """Otherwise a break would pass in silence, and have no line."""
    with raising_at_graph_breaks():
        yield


def _is_free_of(symptom: Symptom, seen: Observation) -> Violation | None:
    obstacles = seen.counter.inspector.obstacles if seen.counter else ()
    found = next((each for each in obstacles if each.symptom == symptom), None)
    return Violation("not_captured", symptom, OBSTACLES[symptom], "", stack=found.stack) if found else None
