"""The options with which `check` takes a user's own calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from compilezoo.protocol.calls import GivenCalls, read_calls, read_messages
from compilezoo.settings import parse_settings

PromptOption = Annotated[
    list[str] | None, typer.Option("--prompt", metavar="TEXT", help="Check a call with this text. Each is one call.")
]
MessagesOption = Annotated[
    list[Path] | None,
    typer.Option("--messages", metavar="FILE", help="A call with the conversation in this JSON file."),
]
CallsOption = Annotated[
    list[Path] | None,
    typer.Option("--calls", metavar="FILE", help="A JSON list of calls, each with its own arguments."),
]
ImageOption = Annotated[list[Path] | None, typer.Option("--image", metavar="FILE", help="An image for every call.")]
AudioOption = Annotated[list[Path] | None, typer.Option("--audio", metavar="FILE", help="A recording for every call.")]
GenerateOption = Annotated[
    list[str] | None, typer.Option("--generate", metavar="KEY=VALUE", help="An argument of generate(), for every call.")
]
BaseOption = Annotated[str | None, typer.Option("--base", metavar="MODEL", help="The base of an adapter.")]


@dataclass(frozen=True)
class CallOptions:
    """Each field is named like its option."""

    prompt: Sequence[str]
    messages: Sequence[Path]
    calls: Sequence[Path]
    image: Sequence[Path]
    audio: Sequence[Path]
    generate: Sequence[str]

    def given(self) -> GivenCalls | None:
        if not self.words():
            return None
        media = {key: list(map(str, files)) for key, files in (("images", self.image), ("audio", self.audio)) if files}
        shared = media | parse_settings(self.generate, "--generate")
        calls = [{"prompt": text} for text in self.prompt]
        calls += map(read_messages, self.messages)
        calls += (call for file in self.calls for call in read_calls(file))
        return GivenCalls([shared | call for call in calls or [{}]])

    @property
    def files(self) -> list[Path]:
        return [*self.messages, *self.calls, *self.image, *self.audio]

    def words(self) -> list[str]:
        return [word for name, values in vars(self).items() for value in values for word in (f"--{name}", str(value))]
