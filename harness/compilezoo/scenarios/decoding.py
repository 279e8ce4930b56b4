"""Scenarios about how tokens are chosen, and about what goes in and comes out."""

from typing import Any

import torch

from compilezoo.compat.caches import cache_parts, find_cache, holds_keys, recurrent_states
from compilezoo.compat.features import CACHE_ARGUMENT, Refused
from compilezoo.engine.compare import TOLERANCE, Trace
from compilezoo.scenarios.bench import Found
from compilezoo.scenarios.path import Path
from compilezoo.scenarios.prompts import take_rows, token_inputs
from compilezoo.specimens.inputs import NEW_TOKENS
from compilezoo.specimens.media import Prompt
from compilezoo.specimens.sizes import SPECIAL_TOKENS

BEAMS: dict[str, Any] = {"num_beams": 3}
SAMPLING: dict[str, Any] = {"do_sample": True, "top_k": 0, "num_return_sequences": 2}
_ENDS = (3, 8)  # the new tokens with which the two rows end
_WRONG_DRAFTS = (1, 2, 8)
_OUTPUT_STEPS = 5
_FIELDS = ("scores", "logits", "attentions", "hidden_states")


def beam(path: Path) -> None:
    path.compile_forward(fullgraph=False)
    _check_freely(path, BEAMS)


def sample(path: Path) -> None:
    _check_freely(path, SAMPLING)


def _check_freely(path: Path, options: dict[str, Any]) -> None:
    path.require_one_loop()
    prompt = path.bench.prompt()
    expected = path.expect(prompt, **options)
    path.compare(expected, path.generate(prompt, expected, **options).trace)
    path.require_compiled()


def stopping(path: Path) -> None:
    path.require_plain_tokens()
    path.require_own_prompt()
    expected = path.expect(prompt := path.bench.prompt())
    ending = [int(expected.tokens[row, end - 1]) for row, end in enumerate(_ENDS)]
    ends = [1 + next(step for step, token in enumerate(row) if token in ending) for row in expected.tokens.tolist()]
    last, contents = max(ends), []
    generation = path.generate(
        prompt,
        expected,
        after_step=lambda cache: contents.append(_content(cache)),
        keep_output=True,
        eos_token_id=ending,
    )
    path.require_compiled()

    tokens = expected.tokens[:, :last].clone()
    for row, end in enumerate(ends):
        tokens[row, end:] = path.model.generation_config.pad_token_id
        part = slice(row, row + 1), slice(end)
        index = f"[{row}:{row + 1}, :{end}]"
        path.compare(expected.part(*part), generation.trace.part(*part), index, index)
    returned = _field(generation.output, "sequences")[:, -last:].cpu()
    if not torch.equal(returned, tokens):
        shows = f"assert output.sequences[:, -{last}:].tolist() == {tokens.tolist()}, output.sequences"
        raise path.found("mismatch", f"the rows should end in {tokens.tolist()}, not {returned.tolist()}", shows)

    # On a GPU, generate() runs a step too many and undoes it.
    path.during = "the returned cache"
    if (cache := find_cache(generation.output.values())) is None:
        path.bench.notes["generate() returns no cache object"] = None
        return
    (length, states), (actual_length, actual_states) = contents[last - 1], _content(cache)
    shows = f"assert int(output.{CACHE_ARGUMENT}.get_seq_length()) == {length}"
    if actual_length != length:
        raise path.found("mismatch", f"it holds {actual_length} tokens, not the {length} that were fed", shows)
    if len(states) != len(actual_states) or not all(map(torch.equal, states, actual_states)):
        raise path.found("mismatch", "it is not what the cache held after the last token that was fed", shows)


def _content(cache: Any) -> tuple[int, list[torch.Tensor]]:
    """The tokens that the decoder's cache holds, and copies of its states without the empty slots."""
    layers = cache_parts(cache)["cache"].layers if cache is not None else []
    keyed = [(layer, int(layer.get_seq_length())) for layer in layers if holds_keys(layer)]
    states = [
        state[..., :length, :] for layer, length in keyed for state in (layer.keys, layer.values) if state.ndim > 1
    ]
    states += [state for layer in layers for _, state in recurrent_states(layer)]
    return max((length for _, length in keyed), default=0), [state.clone() for state in states]


def assisted(path: Path) -> None:
    prompt = take_rows(path.bench.prompt(), [1])
    expected, options = drafting(path, prompt)
    output = path.generate_unwatched(prompt, NEW_TOKENS, output_logits=True, **options)
    logits = torch.stack(_field(output, "logits"), dim=1).cpu()
    actual = Trace(output.sequences[:, -logits.shape[1] :].cpu(), logits)
    # Nothing steers this run, so the steps after a tie cannot be compared.
    same = (actual.tokens[0, :NEW_TOKENS] == expected.tokens[0, : logits.shape[1]]).cumprod(dim=0)
    steps = slice(int(same.sum()) + 1)
    path.compare(expected.part(steps=steps), actual.part(steps=steps))
    path.require_compiled()


def drafting(path: Path, prompt: Prompt) -> tuple[Trace, dict[str, Any]]:
    """The reference, and options with an assistant: the same model but for some tokens, so that some drafts fail."""
    path.require_plain_tokens()
    path.require_cache()
    path.require_own_prompt()
    if not path.bench.has_encoder:
        token_inputs(prompt)
    expected = path.expect(prompt)
    wrong = [int(expected.tokens[0, step]) for step in _WRONG_DRAFTS]
    assistant = path.bench.specimen.subject().model
    assistant.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0.0)
    assistant.register_forward_hook(lambda _module, _inputs, output: output.logits.__setitem__((..., wrong), -1e4))
    path.say("assistant = build()")
    path.say("assistant.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0.0)")
    path.say(f"assistant.register_forward_hook(lambda _, __, out: out.logits.__setitem__((..., {wrong}), -1e4))")
    banned = [*range(SPECIAL_TOKENS), *path.bench.specimen.entry.adapter.arguments.get("suppress_tokens", [])]
    return expected, {"assistant_model": assistant, "no_repeat_ngram_size": 1, "suppress_tokens": banned}


def embeds(path: Path) -> None:
    """Text alone: beside embeddings a model cannot find the placeholders of its media."""
    path.require_plain_tokens()
    path.require_own_prompt()
    token_inputs(path.bench.prompt())
    try:
        expected = path.expect(prompt := path.bench.prompt(media=False))
    except Found:
        if path.bench.inputs.keys() == {"text"} and not path.bench.specimen.entry.inputs:
            raise
        raise Refused("it does not generate from text alone") from None
    path.bench.inputs = {"text": None}
    with torch.no_grad():
        embedded = _embedded(path.model, prompt["input_ids"])
    given = {name: value for name, value in prompt.items() if name != "input_ids"} | {"inputs_embeds": embedded}
    # Without the prompt's tokens the path cannot know which ones the reference left out of its choice.
    path.compare(expected, Trace(expected.tokens, path.generate(given, expected).trace.logits))
    path.require_compiled()


def _embedded(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    table = model.get_input_embeddings()
    embedded: torch.Tensor = table(tokens)
    return embedded


def outputs(path: Path) -> None:
    path.require_one_loop()
    prompt = path.bench.prompt()
    flags: dict[str, Any] = {f"output_{name}": True for name in _FIELDS}

    def run(on: Path, along: Trace | None) -> Any:
        on.set_attention("eager")
        return on.generate(prompt, along, _OUTPUT_STEPS, keep_output=True, **flags)

    def reference() -> tuple[Path, Any]:
        return (on := path.new_reference()), run(on, path.expect(prompt, _OUTPUT_STEPS, "eager"))

    against, expected = path.bench.once("outputs", reference)
    actual, path.reference = run(path, expected.trace), against
    path.compare(expected.trace, actual.trace)
    _field(expected.output, "logits")
    for name, steps in expected.output.items():
        is_by_step = name.endswith(_FIELDS) and "encoder" not in name
        if is_by_step and (problem := _difference(name, steps, actual.output.get(name))):
            raise path.found("mismatch", f"the returned {name} {problem}", f"compare_field({name!r})")
    path.require_compiled()


def _difference(name: str, expected: Any, actual: Any) -> str | None:
    if actual is None or len(actual) != len(expected):
        return f"have {len(actual or ())} steps, not {len(expected)}"
    axis = _token_axis(expected) if name.endswith("hidden_states") else 1
    for step, pair in enumerate(zip(expected, actual, strict=True), start=1):
        wanted, given = ([item] if torch.is_tensor(item) else list(item or ()) for item in pair)
        if len(wanted) != len(given):
            return f"of new token {step} have {len(given)} layers, not {len(wanted)}"
        for layer, tensors in enumerate(zip(wanted, given, strict=True)):
            if not all(map(torch.is_tensor, tensors)):
                continue
            a, b = (_of_last_token(name, tensor, axis).float() for tensor in tensors)  # some put codes among them
            if a.shape != b.shape or not torch.allclose(a, b, rtol=0, atol=TOLERANCE * _scale(name, a)):
                return f"differ at new token {step}" + (f", layer {layer}" if len(wanted) > 1 else "")
    return None


def _token_axis(steps: Any) -> int:
    """Some models stack several streams in a hidden state. Only the tokens' axis changes from step to step."""
    if not (steps[0] and steps[1] and torch.is_tensor(steps[0][0])):
        return 1
    sizes = enumerate(zip(steps[0][0].shape, steps[1][0].shape, strict=True))
    return next((axis for axis, (first, second) in sizes if first != second), 1)


def _of_last_token(name: str, tensor: torch.Tensor, axis: int) -> torch.Tensor:
    """Attention weights in order, without the zeros of empty, padded or dropped slots."""
    if name.endswith("attentions"):
        return (weights := tensor[..., -1, :])[weights != 0]
    return tensor.select(axis if tensor.ndim > 3 else 1, -1) if name.endswith("hidden_states") else tensor


def _scale(name: str, tensor: torch.Tensor) -> float:
    return 1.0 if name.endswith(("attentions", "scores")) else float(tensor[tensor.abs() < 1e30].std())


def _field(output: Any, name: str) -> Any:
    if not isinstance(output, dict) or output.get(name) is None:
        raise Refused(f"its generate() does not return `{name}`")
    return output[name]
