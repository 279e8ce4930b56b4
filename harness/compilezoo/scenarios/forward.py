"""The core check: a static cache and a compiled decode step give what eager gives."""

from collections.abc import Iterator
from functools import partial

from compilezoo.engine.calls import Call, Part
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import adds_no_graph, compiles_every_step, keeps_its_cuda_graphs, within_budget
from compilezoo.scenarios.sensitivity import could_have_failed, require_sound_reference
from compilezoo.terms import ReferenceCache


def forward(fixture: Fixture) -> Iterator[Part]:
    require_sound_reference(fixture)
    fixture.fed.update(fixture.specimen.calls)
    first, second, *long = fixture.plain_prompts()
    caches: list[ReferenceCache] = (
        ["default_cache", "no_cache"] if fixture.plain_cache == "default_cache" else ["no_cache"]
    )
    part = partial(Part, reference_caches=caches, excuses="nothing")

    calls = [
        Call(first, rules=[compiles_every_step, within_budget, partial(could_have_failed, fixture)]),
        Call(second, rules=[compiles_every_step, adds_no_graph, keeps_its_cuda_graphs]),
    ]
    yield part("short_prompts", calls, paths=["static_cache", "compiled"])
    if long:  # it is about prefill, which generate() does not compile
        yield part("long_prompt", [Call(long[0])], paths=["static_cache"], first_call=3)
