"""Format 1 first knew a part by a sentence, and no symptoms. Pins and records from then keep their meaning."""

from compilezoo.registry.schema import Pin
from compilezoo.results.result import Failure

NO_SUCH_CLASS = "the installed transformers has no such class"  # a note, where a result now has `skip`

_RESET = ", after reset()"
# By part: the sentence for each of its calls. The last also stands for the rest.
_SENTENCES = {
    "padded_row": ["a padded row in a batch"],
    "padded_batch_of_one": ["a padded batch of one"],
    "lazy_cache": ["an own cache, initialised lazily", f"an own cache, initialised lazily{_RESET}"],
    "early_cache": ["an own cache, initialised early", f"an own cache, initialised early{_RESET}"],
    "three_turns": ["turn 1", "turn 2", "turn 3"],
    "one_chunk": ["one chunk"],
    "several_chunks": ["several chunks"],
    "changing_shapes": [
        "the first call",
        "a longer prompt and more new tokens",
        "fewer new tokens",
        "a larger batch",
        "a batch of one",
        "an earlier batch size",
    ],
    "eager": ["eager attention"],
    "sdpa": ["sdpa attention"],
    "flex": ["flex attention"],
    "flex_unpadded": ["flex attention without padding"],
    "flash": ["FlashAttention"],
    "greedy_memory": ["greedy decoding"],
    "sampling_memory": ["sampling"],
    "beam_memory": ["beam search"],
    "assisted_memory": ["assisted decoding"],
}


def during(failure: Failure) -> str | None:
    if failure.symptom == "wrong_cache":
        return "the returned cache"
    sentences = _SENTENCES.get(failure.part or "", [])
    sentence = sentences[min(failure.call or 1, len(sentences)) - 1] if sentences else None
    if not failure.in_reference:
        return sentence
    shares_its_reference = failure.part in ("padded_row", "padded_batch_of_one")
    return f"{sentence}, in the reference" if sentence and not shares_its_reference else "the reference"


def same_stage(one: Pin, other: Pin) -> bool:
    """A model that ignored the static cache used to be noticed only when nothing was compiled."""
    placed = {(pin.kind, pin.stage, pin.symptom) for pin in (one, other)}
    is_moved = placed == {("never_compiled", "dynamo", None), ("never_compiled", "static_cache", "no_static_cache")}
    return one.stage == other.stage or is_moved
