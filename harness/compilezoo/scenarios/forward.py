"""The core check: a static cache and a compiled decode step give what eager gives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, NotOffered, Part
from compilezoo.engine.drivers import DEFAULT_CACHE, LADDER, NO_CACHE, STATIC_CACHE
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import (
    Rule,
    adds_no_graph,
    compiles_every_step,
    keeps_its_cuda_graphs,
    replays_a_cuda_graph,
    within_budget,
)
from compilezoo.engine.steps import Step
from compilezoo.engine.trace import call_arguments
from compilezoo.scenarios.needs import if_offered, need_one_loop, need_reusable_cache
from compilezoo.scenarios.own_caches import compiled_by_hand, own_cache, reset_cache
from compilezoo.scenarios.sensitivity import could_have_failed, require_sound_reference
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt


def forward(fixture: Fixture) -> Iterator[Part | NotOffered]:
    require_sound_reference(fixture)
    fixture.fed.update(fixture.specimen.calls)
    first, second, *long = fixture.plain_prompts()
    references = [fixture.plain]
    if fixture.plain is DEFAULT_CACHE and not fixture.specimen.is_real:  # the vote between them knows no rounding
        references.append(NO_CACHE)
    part = partial(Part, drivers=LADDER[1:], reference=references, excuses="nothing")

    # Where a cache's length is a Python int, each length has a CUDA graph of its own, which runs once in a call.
    replays_late = fixture.for_cuda_graphs and (
        "sliding_layer" in fixture.traits or fixture.specimen.recipe.graph_budget
    )
    always: list[Rule] = [compiles_every_step, keeps_its_cuda_graphs]
    of_second = [*always, adds_no_graph]
    if not replays_late:
        of_second.append(replays_a_cuda_graph)
    calls = [
        Call(first, rules=[*always, within_budget, partial(could_have_failed, fixture)]),
        Call(second, rules=of_second),
    ]
    yield part("short_prompts", calls)
    if replays_late:
        yield part("replayed_steps", *_three_calls(fixture, first, second))
    if long:  # it is about prefill, which generate() does not compile
        yield part("long_prompt", [Call(long[0])], drivers=[STATIC_CACHE], first_call=3)
    if fixture.specimen.saved_options:
        yield if_offered("saved_generation_config", partial(_as_saved, fixture, first))


def _as_saved(fixture: Fixture, prompt: Prompt, name: str) -> Part:
    """With the beams, sampling and penalties of a user's generation config, which every cache may get wrong alike."""
    need_one_loop(fixture)
    options = fixture.specimen.saved_options
    written = " ".join(f"{key}={value}" for key, value in options.items())
    fixture.references.notes[f"its generation config is checked: {written}"] = None
    call = Call(prompt, options=call_arguments(fixture.specimen.recipe.calling, options, NEW_TOKENS), is_verbatim=True)
    beams = options.get("num_beams", 1)
    part = compiled_by_hand(fixture, name, [call], beams) if beams > 1 else Part(name, [call])
    return replace(part, reference=[fixture.checkpoint_reference()]) if fixture.specimen.is_real else part


def _three_calls(fixture: Fixture, first: Prompt, second: Prompt) -> tuple[list[Call], list[Step]]:
    """One warms up, one records and one replays, on one cache if the model takes the caller's."""
    later = [Call(second), Call(first, rules=[keeps_its_cuda_graphs, replays_a_cuda_graph])]
    try:
        need_reusable_cache(fixture)
        cache = own_cache(fixture, NEW_TOKENS)
    except Refused:
        return [Call(first), *later], []
    return [Call(first), *(call.after(Step(reset_cache)) for call in later)], [cache.use()]
