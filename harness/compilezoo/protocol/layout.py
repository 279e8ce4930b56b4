"""One case of the search, as it is written on the command line. Imports no torch."""

from dataclasses import asdict, dataclass, fields
from typing import Self

from compilezoo.errors import UsageError, near_match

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
