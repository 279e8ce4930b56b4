"""A prediction, made on the CPU: would CUDA graphs capture the decode step under users' default settings?"""

from collections.abc import Iterator
from functools import partial

from compilezoo.compat.features import experts_on_a_gpu
from compilezoo.engine.calls import Call, Context, Observation, Part, Rule, Violation
from compilezoo.engine.capture import OBSTACLES
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import compiles_every_step
from compilezoo.terms import Symptom


def capture(fixture: Fixture) -> Iterator[Part]:
    """The calls of the core check, without references: whether the logits are right is that check's question."""
    rules: list[Rule] = [compiles_every_step, *(partial(_is_free_of, symptom) for symptom in OBSTACLES)]
    fixture.fed.update(fixture.specimen.calls[:2])
    calls = [Call(prompt, references=[], rules=rules) for prompt in fixture.plain_prompts()[:2]]
    context = Context(fullgraph=False, experts=experts_on_a_gpu(fixture.specimen.original))
    yield Part("decode_step", calls, context, paths=["static_cache", "compiled"], excuses="nothing")


def _is_free_of(symptom: Symptom, seen: Observation) -> Violation | None:
    obstacles = seen.counter.inspector.obstacles if seen.counter else ()
    found = next((each for each in obstacles if each.symptom == symptom), None)
    return Violation("not_captured", symptom, OBSTACLES[symptom], "", stack=found.stack) if found else None
