"""A layout is one case that Hypothesis draws, as `--layout` spells it: the sizes of `search`, or a life."""

from dataclasses import asdict, dataclass, fields
from typing import Literal, Self, get_args

from compilezoo.errors import UsageError, near_match

Event = Literal["short", "long", "one_row", "three_rows", "continue", "reset", "crop", "copy", "train", "threads"]
EVENTS: tuple[Event, ...] = get_args(Event)

_LARGEST = 48  # within the tiny models' positions, with room for the others


@dataclass(frozen=True)
class Sizes:
    """0 means no padding, no chunks, and the tiny config's own window and heads."""

    batch: int = 1
    prompt: int = 1
    new: int = 2
    padding: int = 0
    chunk: int = 0
    window: int = 0
    heads: int = 0
    kv_heads: int = 0

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in asdict(self).items() if value)

    @classmethod
    def parse(cls, text: str) -> Self:
        known, sizes = [field.name for field in fields(cls)], {}
        for item in text.split(","):
            name, _, value = (word.strip().lower() for word in item.partition("="))
            if name not in known:
                raise UsageError(
                    f"--layout: unknown key {name!r}; there are: {', '.join(known)}.{near_match(name, known)}"
                )
            if not value.isdecimal() or int(value) > _LARGEST:
                raise UsageError(f"--layout: {name}: must be a whole number up to {_LARGEST}, not {value!r}")
            sizes[name] = int(value)
        parsed = cls(**sizes)
        if not (parsed.batch and parsed.new > 1 and parsed.padding < parsed.prompt):
            raise UsageError("--layout: needs a row, two new tokens, and a prompt that is longer than its padding")
        return parsed


@dataclass(frozen=True)
class Life:
    events: tuple[Event, ...]

    def __str__(self) -> str:
        return ",".join(self.events)

    @classmethod
    def parse(cls, text: str) -> Self:
        known = {str(event): event for event in EVENTS}
        names = [name.strip().lower() for name in text.split(",")]
        for name in names:
            if name not in known:
                raise UsageError(
                    f"--layout: unknown step {name!r}; there are: {', '.join(known)}.{near_match(name, known)}"
                )
        return cls(tuple(known[name] for name in names))
