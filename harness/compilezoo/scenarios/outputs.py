"""The scenario about what generate() returns beside the tokens."""

from collections.abc import Iterator
from typing import Any

import torch

from compilezoo.engine.calls import Call, Part
from compilezoo.engine.compare import TOLERANCE
from compilezoo.engine.fixture import Fixture
from compilezoo.engine.rules import Observation, Violation
from compilezoo.engine.steps import Step
from compilezoo.engine.trace import returned
from compilezoo.scenarios.needs import need_one_loop
from compilezoo.scenarios.numerics import use_attention

_STEPS = 5
_FIELDS = ("scores", "logits", "attentions", "hidden_states")


def outputs(fixture: Fixture) -> Iterator[Part]:
    need_one_loop(fixture)
    flags = {f"output_{name}": True for name in _FIELDS}
    call = Call(fixture.prompt(), _STEPS, flags, rules=[_keeps_earlier_outputs, returns_equal_outputs], keeps="output")
    eager = [Step(use_attention, "eager")]
    yield Part("all_outputs", [call], eager, reference_set_up=eager)


def _keeps_earlier_outputs(seen: Observation) -> Violation | None:
    if not (names := seen.generation.overwritten):
        return None
    message = f"later steps overwrite the returned {' and '.join(names)}"
    return Violation("mismatch", "overwritten_outputs", message, f"compare_field({names[0]!r})", reference=seen.call)


def returns_equal_outputs(seen: Observation) -> Violation | None:
    assert seen.expected
    returned(seen.expected.output, "logits")
    if not seen.is_right_so_far:  # wrong logits say it already
        return None
    for name, steps in seen.expected.output.items():
        is_by_step = name.endswith(_FIELDS) and "encoder" not in name
        if is_by_step and (problem := _difference(name, steps, seen.generation.output.get(name))):
            message, assertion = f"the returned {name} {problem}", f"compare_field({name!r})"
            return Violation("mismatch", "wrong_outputs", message, assertion, reference=seen.call)
    return None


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
