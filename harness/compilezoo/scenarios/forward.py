"""The core check: a static cache and a compiled decode step give what eager gives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from compilezoo.compat.features import Refused
from compilezoo.engine.calls import Call, Context, NotOffered, Part, Rule
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import (
    adds_no_graph,
    compiles_every_step,
    keeps_its_cuda_graphs,
    replays_a_cuda_graph,
    within_budget,
)
from compilezoo.engine.trace import call_arguments
from compilezoo.scenarios.needs import if_offered, need_one_loop, need_reusable_cache
from compilezoo.scenarios.own_caches import compiled_by_hand, own_cache
from compilezoo.scenarios.sensitivity import could_have_failed, require_sound_reference
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt
from compilezoo.terms import ReferenceCache


def forward(fixture: Fixture) -> Iterator[Part | NotOffered]:
    require_sound_reference(fixture)
    fixture.fed.update(fixture.specimen.calls)
    first, second, *long = fixture.plain_prompts()
    caches: list[ReferenceCache] = (
        ["default_cache", "no_cache"] if fixture.plain_cache == "default_cache" else ["no_cache"]
    )
    caches = caches[:1] if fixture.specimen.is_real else caches  # the vote between them knows no rounding
    part = partial(Part, reference_caches=caches, excuses="nothing")

    # Where a cache's length is a Python int, each length has a CUDA graph of its own, which runs once in a call.
    replays_late = fixture.for_cuda_graphs and ("sliding_layer" in fixture.traits or fixture.specimen.entry.budget)
    always: list[Rule] = [compiles_every_step, keeps_its_cuda_graphs]
    calls = [
        Call(first, rules=[*always, within_budget, partial(could_have_failed, fixture)]),
        Call(second, rules=[*always, adds_no_graph, *([] if replays_late else [replays_a_cuda_graph])]),
    ]
    yield part("short_prompts", calls, paths=["static_cache", "compiled"])
    if replays_late:
        yield part("replayed_steps", *_three_calls(fixture, first, second), paths=["static_cache", "compiled"])
    if long:  # it is about prefill, which generate() does not compile
        yield part("long_prompt", [Call(long[0])], paths=["static_cache"], first_call=3)
    if fixture.specimen.saved_options:
        yield if_offered("saved_generation_config", partial(_as_saved, fixture, first))


def _as_saved(fixture: Fixture, prompt: Prompt, name: str) -> Part:
    """With the beams, sampling and penalties of a user's generation config, which every cache may get wrong alike."""
    need_one_loop(fixture)
    options = fixture.specimen.saved_options
    written = " ".join(f"{key}={value}" for key, value in options.items())
    fixture.references.notes[f"its generation config is checked: {written}"] = None
    call = Call(prompt, options=call_arguments(fixture.specimen.entry.adapter, options, NEW_TOKENS), is_verbatim=True)
    beams = options.get("num_beams", 1)
    context = compiled_by_hand(fixture, beams) if beams > 1 else Context()
    part = Part(name, [call], context)
    return replace(part, reference_caches=[fixture.checkpoint_reference()]) if fixture.specimen.is_real else part


def _three_calls(fixture: Fixture, first: Prompt, second: Prompt) -> tuple[list[Call], Context]:
    """One to warm up, one to record and one to replay, on one cache if the model takes the caller's."""
    try:
        need_reusable_cache(fixture)
        cache = own_cache(fixture, NEW_TOKENS)
    except Refused:
        cache = None
    again = partial(Call.varied, after=("reset_cache",) if cache else ())
    calls = [Call(first), again(Call(second)), again(Call(first), rules=[keeps_its_cuda_graphs, replays_a_cuda_graph])]
    return calls, Context(cache=cache)
