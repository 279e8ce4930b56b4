"""Drafts change which random numbers are drawn, so sampling with drafts is judged by its distribution."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.compare import spread
from compilezoo.engine.drivers import DEFAULT_CACHE
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Violation
from compilezoo.engine.steps import Session
from compilezoo.scenarios.drafting import drafting_prompt, looping_text, way_named
from compilezoo.scenarios.needs import if_offered, need_rows_alone

Beginning = tuple[int, ...]  # the first new token, or the first two

DRAWS = 160
# By Chernoff's bound, a right sampler passes this in any of the 12 counts less than once in 100,000 runs.
_SURPRISE = 15
_ALLOWED = 3  # tokens


def distributions(fixture: Fixture) -> Iterator[Part | NotOffered]:
    """The first four ways draw alike for every model, so the plainest models of the covering set stand for all."""
    ways = ["mtp", "draft_head"]
    is_plain = fixture.traits == ["decoder_only", "full_layer"]
    if fixture.is_own or (fixture.specimen.recipe.stands_for_others and is_plain):
        ways = ["assistant", "lookup", "early_exit", "other_tokenizer", *ways]
    for way in ways:
        part = if_offered(f"{way}_distribution", partial(_sampled, fixture, way))
        yield part if isinstance(part, Part) else replace(part, drivers=[DEFAULT_CACHE])


def _sampled(fixture: Fixture, way_name: str, name: str) -> Part:
    way = way_named(fixture, way_name)
    need_rows_alone(fixture)
    if fixture.specimen.is_real:
        raise Refused("so many draws would take too long with real weights")
    specimen, prompt = way.specimen or fixture.specimen, drafting_prompt(fixture)
    # A lookup drafts one of them. They are neighbours, so that a chance which is moved to the next id still counts.
    lowest = int(looping_text(fixture)[1, 1]) - _ALLOWED + 1
    allowed = list(range(lowest, lowest + _ALLOWED))
    calls = [Call(prompt, 2, follow=torch.tensor([[token, token]])) for token in allowed]
    traces = [fixture.references.run(specimen, call, fixture.plain).generation.trace for call in calls]
    temperature = float(f"{2 * float(spread(traces[0]).max()):.2g}")  # so that each token is drawn often

    chances: dict[Beginning, float] = {}
    for index, (token, trace) in enumerate(zip(allowed, traces, strict=True)):
        first, second = (trace.logits[0, :, allowed] / temperature).softmax(dim=-1).tolist()
        chances[(token,)] = first[index]
        chances |= {(token, later): first[index] * chance for later, chance in zip(allowed, second, strict=True)}

    others = [token for token in range(traces[0].logits.shape[-1]) if token not in allowed]
    options = {**way.options, "do_sample": True, "top_k": 0, "temperature": temperature, "suppress_tokens": others}
    rules = [partial(_drawn_with, chances)]
    call = Call(prompt, 2, options, way.steps, is_steered=False, keeps="output", references=[], rules=rules)
    return Part(name, [call], drivers=[replace(DEFAULT_CACHE, generate=draw_often)], specimen=way.specimen)


def draw_often(session: Session, **arguments: Any) -> Any:
    outputs = (session.model.generate(**arguments) for _ in range(DRAWS))
    return {"draws": [tuple(output["sequences"][0, -2:].tolist()) for output in outputs]}


def _drawn_with(chances: Mapping[Beginning, float], seen: Observation) -> Violation | None:
    draws = seen.generation.output["draws"]
    for beginning, chance in chances.items():
        likely = [count for count in range(DRAWS + 1) if _surprise(count, chance) <= _SURPRISE]
        count = sum(drawn[: len(beginning)] == beginning for drawn in draws)
        if count not in likely:
            message = f"{count} of {DRAWS} samples begin with {list(beginning)}, whose chance is {chance:.2f}"
            counted = f"sum(drawn[:{len(beginning)}] == {beginning} for drawn in output['draws'])"
            assertion = f"assert {likely[0]} <= {counted} <= {likely[-1]}, 'the samples differ from the distribution'"
            return Violation("mismatch", "wrong_sequences", message, assertion)
    return None


def _surprise(count: int, chance: float) -> float:
    """A count that lies so far out on its side has a probability of exp(-surprise) at most."""
    outcomes = ((count, DRAWS * chance), (DRAWS - count, DRAWS * (1 - chance)))
    return sum(seen * math.log(seen / expected) for seen, expected in outcomes if seen)
