"""A user's own calls of generate(), on their way to the process that makes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from compilezoo.errors import UsageError, error_line
from compilezoo.reading import read_json

# The keys of a call that the tokenizer or processor turns into inputs. All others are arguments of generate().
FOR_THE_TEMPLATE = ("tools", "documents", "chat_template_kwargs")
TO_ENCODE = ("prompt", "messages", "images", "audio", *FOR_THE_TEMPLATE)


@dataclass(frozen=True)
class GivenCalls:
    calls: Sequence[Mapping[str, Any]]
    tokenizer: Any = None  # or a processor; by default the checkpoint's

    def packed(self) -> bytes:
        """Pickles the calls. Only a worker unpacks them, since they may hold tensors."""
        _require_calls(self.calls)
        try:
            return bytes(cloudpickle.dumps(self))
        except Exception as error:
            raise UsageError(
                f"the calls cannot be copied to the process that makes them: {error_line(error)}"
            ) from error


def read_calls(path: Path) -> list[dict[str, Any]]:
    calls = read_json(path)
    try:
        _require_calls(calls)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return list(calls)


def read_messages(path: Path) -> dict[str, Any]:
    """The call for one conversation, or for a batch of them. Keys beside `messages` count as in a file of calls."""
    data = read_json(path)
    call = {"messages": None} | data if isinstance(data, dict) else {"messages": data}
    if not _is_one_or_several(call["messages"], _is_conversation):
        raise UsageError(f"{path}: {_MESSAGES}")
    return call


_MESSAGES = "messages: must be a list of objects that each have a `role` and a `content`"


def _require_calls(calls: object) -> None:
    if not (isinstance(calls, list | tuple) and calls and all(isinstance(call, Mapping) for call in calls)):
        raise UsageError("the calls must be a list with the arguments of generate() for each, and at least one")
    for number, call in enumerate(calls, start=1):
        if "prompt" in call and "messages" in call:
            raise UsageError(f"call {number}: has both `prompt` and `messages`")
        if "prompt" in call and not _is_one_or_several(call["prompt"], lambda text: isinstance(text, str)):
            raise UsageError(f"call {number}: prompt: must be a text, or a list of texts")
        if not isinstance(call.get("chat_template_kwargs", {}), Mapping):
            raise UsageError(f"call {number}: chat_template_kwargs: must be an object")
        if "messages" in call and not _is_one_or_several(call["messages"], _is_conversation):
            raise UsageError(f"call {number}: {_MESSAGES}")


def _is_one_or_several(value: Any, is_one: Any) -> bool:
    return bool(is_one(value) or (isinstance(value, list) and value and all(map(is_one, value))))


def _is_conversation(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(
            isinstance(each, Mapping) and "role" in each and {"content", "tool_calls"} & set(each) for each in value
        )
    )
