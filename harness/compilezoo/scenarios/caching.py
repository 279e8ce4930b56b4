"""Scenarios about what the cache holds."""

from typing import Any

import torch

from compilezoo.compat.caches import cache_parts, holds_keys
from compilezoo.compat.features import Refused
from compilezoo.engine.compare import Trace
from compilezoo.scenarios.bench import Bench
from compilezoo.scenarios.path import Path
from compilezoo.scenarios.prompts import extended, take_rows, token_inputs, unpadded
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import BATCH, Prompt

_ATTENDED = {"image_attention_mask", "protein_attention_mask"}
_CHUNK = 4
_SHORT = 4  # new tokens, where the point is the prefill


def no_cache(path: Path) -> None:
    path.check(path.bench.prompt())
    path.require_compiled()
    if not path.counter:  # another length only adds graphs, and prefill is not compiled
        path.check(path.bench.prompt(-1))


def padding(path: Path) -> None:
    prompt = path.bench.prompt(-1)
    row = int(token_inputs(prompt)["attention_mask"].sum(dim=1).argmin())
    alone = take_rows(prompt, [row])
    expected = path.expect(unpadded(alone))
    path.during = "a padded row in a batch"
    along = Trace(expected.tokens.repeat(BATCH, 1), expected.logits)
    first, end = (len(expected.tokens) * edge for edge in (row, row + 1))  # a row may have several codebooks
    path.compare(expected, path.generate(prompt, along).trace.part(slice(first, end)), f"[{first}:{end}]")
    path.during = "a padded batch of one"
    path.compare(expected, path.generate(alone, expected).trace)
    path.require_compiled()


def cache_reuse(path: Path) -> None:
    path.require_one_loop()
    first, second = path.bench.prompt(0), path.bench.prompt(1)
    for way in ("lazily", "early") if path.is_static else ("lazily",):
        with path.part(f"an own cache, initialised {way}"):
            _bring_cache(path, NEW_TOKENS)
            if way == "early":
                _initialise_early(path)
            path.check(first)
            path.during = f"{path.during}, after reset()"
            path.say("cache.reset()")
            with path.acting(counted=False):
                path.cache.reset()
            path.check(second)
            path.require_no_new_graph("the second prompt has the shape of the first")


def multi_turn(path: Path) -> None:
    """The second turn crosses the window, and the third meets a full one."""
    bench, turns = path.bench, [(0, 2), (5, 4), (3, 2)]  # tokens from the user, tokens from the model
    path.require_plain_tokens()
    path.require_own_prompt()
    history = bench.started(bench.prompt())
    _bring_cache(path, sum(map(sum, turns)))
    for turn, (asked, steps) in enumerate(turns, start=1):
        path.during = f"turn {turn}"
        history = extended(history, bench.tokens(asked), decoder=bench.has_encoder)
        expected = path.expect(history, steps)
        path.compare(
            expected, path.generate(history if turn == 1 else _later_turn(bench, history), expected, steps).trace
        )
        history = extended(history, expected.tokens, decoder=bench.has_encoder)
    path.require_compiled()


def _later_turn(bench: Bench, history: Prompt) -> Prompt:
    """The cache has seen the media among the text. Those that the text attends to are needed in every turn."""
    return history if bench.has_encoder or history.keys() & _ATTENDED else token_inputs(history)


def chunked_prefill(path: Path) -> None:
    path.require_cache()
    bench = path.bench
    prompts = [bench.started(bench.prompt(-1, other=other)) for other in (False, True)]
    if bench.has_encoder:
        path.require_plain_tokens()
        prompts = [extended(prompt, bench.tokens(6, salt), decoder=True) for salt, prompt in enumerate(prompts)]
    length = prompts[0]["decoder_input_ids"].shape[1] if bench.has_encoder else _length(prompts[0])
    for name, size in (("one chunk", length), ("several chunks", max(_CHUNK, -(-length // 3)))):
        with path.part(name):
            path.check(prompts[0], _SHORT, prefill_chunk_size=size)
            if path.counter:
                path.check(prompts[1], _SHORT, prefill_chunk_size=size)
                path.require_no_new_graph("the second prompt has the shape of the first")


def shapes(path: Path) -> None:
    """Only a call that needs a cache of another size may compile, and no more than a first call may."""
    bench = path.bench
    short, long = bench.prompt(0), bench.prompt(-1)
    if bench.has_encoder and "input_ids" in long and set(long) == set(token_inputs(long)):
        short = {name: value[:, :-2] for name, value in short.items()}
    calls = [
        ("the first call", short, [0, 1], 4, True),
        ("a longer prompt and more new tokens", long, [0, 1], 6, True),
        ("fewer new tokens", long, [1, 0], 3, False),
        ("a larger batch", long, [0, 1, 0], 6, True),
        ("a batch of one", long, [1], 6, True),
        ("an earlier batch size", long, [1, 0], 6, False),
    ]
    for path.during, prompt, rows, steps, may_compile in calls:
        path.require_within_budget(path.check(take_rows(prompt, rows), steps))
        if not may_compile:
            path.require_no_new_graph("the call fits a cache that was compiled for")


def prefill(path: Path) -> None:
    """`model.forward = torch.compile(model.forward)`: graph breaks are allowed, as they are for those who type it."""
    path.compile_forward(fullgraph=False)
    path.check(path.bench.prompt(0), _SHORT)
    path.check(path.bench.prompt(1), _SHORT)
    path.require_no_new_graph("the second prompt has the shape of the first")


def _length(prompt: Prompt) -> int:
    return int(token_inputs(prompt)["input_ids"].shape[1])


def _layers(path: Path) -> dict[str, list[Any]]:
    """Those of the default cache after prefill, which tell what a user would know: lengths and head shapes."""
    path.require_cache()
    return {name: part.layers for name, part in cache_parts(path.prefilled()[1]).items()}


def _bring_cache(path: Path, room: int) -> None:
    own, *cross = (
        max((int(layer.get_seq_length()) for layer in layers if holds_keys(layer)), default=0)
        for layers in _layers(path).values()
    )
    path.use_own_cache(own + room, cross[0] if cross else 0)


def _initialise_early(path: Path) -> None:
    cache = cache_parts(path.cache)["cache"]
    layers = _layers(path)["cache"]
    held = [layer for layer in layers if holds_keys(layer) and layer.keys.ndim == 4]
    sizes = {(*states.shape[:2], states.shape[-1]) for layer in held for states in (layer.keys, layer.values)}
    if len(sizes) != 1:
        raise Refused("early_initialization() takes one shape for all keys and values")
    ((rows, heads, width),) = sizes
    name = "cache.self_attention_cache" if path.bench.has_encoder else "cache"
    path.say(f"{name}.early_initialization({rows}, {heads}, {width}, model.dtype, model.device)")
    with path.acting(counted=False):
        cache.early_initialization(rows, heads, width, path.model.dtype, torch.device(path.model.device))
