"""Turns the pins of format 1, which stood in the entries and the causes, into rows."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from compilezoo.registry.rows import ANY, Row
from compilezoo.registry.schema import DEFAULT_VARIANT, Cause, Entry, Pin, ScopedFailure
from compilezoo.terms import Dtype, ScenarioName

# As they were in format 1.
_BY_CHANCE = {"drawn_layouts", "drawn_lives", "early_exit", "other_tokenizer", "mtp", "draft_head"}
_DTYPES: dict[ScenarioName, tuple[Dtype, ...]] = {"half": ("bfloat16", "float16"), "dynamic": ("bfloat16",)}
_RESET = ", after reset()"
_IN_REFERENCE = ", in the reference"
# A pin's `during` names a part and a call by a sentence. Of a part's sentences the last also stands for later calls.
_SENTENCES: dict[ScenarioName, dict[str, list[str]]] = {
    "padding": {"padded_row": ["a padded row in a batch"], "padded_batch_of_one": ["a padded batch of one"]},
    "cache_reuse": {
        "lazy_cache": ["an own cache, initialised lazily", f"an own cache, initialised lazily{_RESET}"],
        "early_cache": ["an own cache, initialised early", f"an own cache, initialised early{_RESET}"],
    },
    "multi_turn": {"three_turns": ["turn 1", "turn 2", "turn 3"]},
    "chunked_prefill": {"one_chunk": ["one chunk"], "several_chunks": ["several chunks"]},
    "shapes": {
        "changing_shapes": [
            "the first call",
            "a longer prompt and more new tokens",
            "fewer new tokens",
            "a larger batch",
            "a batch of one",
            "an earlier batch size",
        ]
    },
    "attention": {
        "eager": ["eager attention"],
        "sdpa": ["sdpa attention"],
        "flex": ["flex attention"],
        "flex_unpadded": ["flex attention without padding"],
        "flash": ["FlashAttention"],
    },
    "memory": {
        "greedy_memory": ["greedy decoding"],
        "sampling_memory": ["sampling"],
        "beam_memory": ["beam search"],
        "assisted_memory": ["assisted decoding"],
    },
}


def row_of(pin: Pin, **fields: Any) -> Row:
    """Turns a pin into a row. This also serves today's pins, which have no `during`."""
    return Row.like(pin, **_place(pin.during) | fields) if pin.during else Row.like(pin, **fields)


def rows_of_entry(entry: Entry) -> Iterator[Row]:
    """Turns an entry's `known_failures` into rows. One that names no variant holds for every variant."""
    for known in entry.known_failures:
        variants = [known.variant] if known.variant else [DEFAULT_VARIANT, *entry.variants]
        for variant, row in product(variants, rows_of(known, reason=known.reason, cause=known.cause)):
            row = row.model_copy(update={"variant": variant})
            # Format 1 let the core check have a known failure beside a true flag. A scope keeps the two apart.
            yield row.model_copy(update={"dtype": "float32"}) if row.sets_flag and not entry.failure else row


def rows_seen_in(architecture: str, causes: Mapping[str, Cause]) -> Iterator[Row]:
    """A rule listed the classes in which it had been seen, but not in which of its parts."""
    for name, cause in causes.items():
        for rule in cause.known_failures:
            if architecture in rule.seen_in:
                yield from rows_of(rule, cause=name, by_chance=True)


def rows_of(known: ScopedFailure, **fields: Any) -> Iterator[Row]:
    pin = known.failure
    for scenario in known.scenarios or [_scenario_of(known)]:
        if scenario == "forward" and known.dtype not in (None, "float32"):
            scenario = "half"  # whose calls the core check makes in that dtype
        by_chance = not _BY_CHANCE.isdisjoint(pin.parts) or not (known.scenarios or scenario == "forward")
        dtypes = [known.dtype] if known.dtype else _DTYPES.get(scenario, [None])
        for dtype in dtypes:
            yield row_of(pin, **known.scope | {"scenario": scenario, "dtype": dtype, "by_chance": by_chance} | fields)


def other_reading(found: Pin) -> Pin | None:
    """A model that ignores the static cache was first noticed only where nothing was compiled, without a symptom."""
    if found.symptom == "no_static_cache":
        return found.model_copy(update={"stage": "dynamo", "symptom": None})
    if (found.kind, found.stage, found.symptom) == ("never_compiled", "dynamo", None):
        return found.model_copy(update={"stage": "static_cache", "symptom": "no_static_cache"})
    return None


def _scenario_of(known: ScopedFailure) -> ScenarioName:
    """Infers the scenario of a pin that names none."""
    (part,) = _place(known.failure.during)["part"] if known.failure.during else [None]
    return next((scenario for scenario, parts in _SENTENCES.items() if part in parts), "forward")


def _place(during: str) -> dict[str, Any]:
    if during == "the returned cache":
        return {"part": [ANY], "symptom": "wrong_cache"}
    if during == "the reference":
        return {"part": [ANY], "in_reference": True}
    sentence = during.removesuffix(_IN_REFERENCE)
    in_reference = during.endswith(_IN_REFERENCE)
    for part, sentences in (item for parts in _SENTENCES.values() for item in parts.items()):
        if sentence in sentences:
            call = sentences.index(sentence) + 1
            calls = {"from_call": call} if call == len(sentences) else {"from_call": None, "call": [call]}
            return {"part": [part], "in_reference": in_reference} | calls
    return {"part": [re.sub(r"\W", "_", f"during {during}".lower())]}  # which no run has, as none had the sentence
