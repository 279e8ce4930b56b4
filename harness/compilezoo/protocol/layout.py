"""One case of `search` or `life`, as it is written on the command line. Imports no torch."""

from dataclasses import asdict, dataclass, fields
from typing import Literal, Self, get_args

from compilezoo.errors import UsageError, near_match
from compilezoo.terms import Scenario

Step = Literal["short", "long", "one_row", "three_rows", "continue", "reset", "crop", "copy", "train", "threads"]
STEPS: tuple[Step, ...] = get_args(Step)

_LARGEST = 48  # within the tiny models' positions, with room for the others


@dataclass(frozen=True)
class Layout:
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
        layout = cls(**sizes)
        if not (layout.batch and layout.new > 1 and layout.padding < layout.prompt):
            raise UsageError("--layout: needs a row, two new tokens, and a prompt that is longer than its padding")
        return layout


@dataclass(frozen=True)
class Life:
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        return ",".join(self.steps)

    @classmethod
    def parse(cls, text: str) -> Self:
        known, names = {str(step): step for step in STEPS}, [name.strip().lower() for name in text.split(",")]
        for name in names:
            if name not in known:
                raise UsageError(
                    f"--layout: unknown step {name!r}; there are: {', '.join(known)}.{near_match(name, known)}"
                )
        return cls(tuple(known[name] for name in names))


def parse_layout(text: str | None, scenarios: list[Scenario]) -> str | None:
    if text and scenarios not in (["search"], ["life"]):
        raise UsageError("--layout goes with --scenario search or --scenario life")
    return text and str(Life.parse(text) if scenarios == ["life"] else Layout.parse(text))
