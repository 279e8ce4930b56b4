"""What a path did, as the statements that a user would type. `compilezoo repro` makes a script of them."""

from dataclasses import dataclass, field
from typing import Any

from compilezoo.specimens.media import Prompt


class Code(str):
    """An expression, written without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


@dataclass
class Call:
    """A statement that takes a prompt."""

    prompt: Prompt
    options: dict[str, Any] = field(default_factory=dict)
    follow: list[list[int]] | None = None  # the new tokens that were forced
    form: str = "{result} = model.generate({arguments})"


Statement = str | Call
