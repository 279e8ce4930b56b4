"""A cause's fix: where to change transformers' source, and our own new lines. It holds none of transformers' code."""

import ast
import hashlib
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from compilezoo.reading import read_toml, validate
from compilezoo.registry.schema import Release, ScopedFailure, Table, Text

Place = Literal["before", "after", "instead", "rewrite"]


def _python_file(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or path.suffix != ".py":
        raise ValueError(f"must be a Python file below src/transformers, such as 'cache_utils.py', not {name!r}")
    return name


def _import_line(line: str) -> str:
    try:
        statements = ast.parse(line).body
    except SyntaxError:
        statements = []
    if len(statements) != 1 or not isinstance(statements[0], ast.Import | ast.ImportFrom):
        raise ValueError(f"must be one import statement, not {line!r}")
    return line


class Edit(Table):
    file: Annotated[Text, AfterValidator(_python_file)]
    function: Text  # its qualified name, or a class's
    anchor: Text  # a few words that occur once in it
    before: str | None = None  # lines to put before the statement that holds the anchor,
    after: str | None = None  # after it,
    instead: str | None = None  # or in its place
    rewrite: str | None = None  # text to put in the place of the anchor alone
    imports: list[Annotated[Text, AfterValidator(_import_line)]] = Field([])

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if sum(getattr(self, place) is not None for place in get_args(Place)) != 1 or not self.text.strip():
            raise ValueError(f"needs new text under exactly one of: {', '.join(get_args(Place))}")
        return self

    @property
    def place(self) -> Place:
        return next(place for place in get_args(Place) if getattr(self, place) is not None)  # type: ignore[no-any-return]

    @property
    def text(self) -> str:
        return str(getattr(self, self.place))


class Uncovered(ScopedFailure):
    """A second bug, which shows once the cause is gone."""

    classes: list[Text] = Field(min_length=1)
    reason: Text


class Moves(Table):
    """The eager results that a fix is meant to change."""

    results: Text
    probes: list[Text] = Field([])  # those of `make fixes` that show it


class Verified(Table):
    """The code on which `make fixes` last verified a fix."""

    transformers: Release
    digest: Text  # of that transformers' code and of the edits
    moved_by: float | None = None  # the largest change of an eager result, in spreads of the logits


class Fix(Table):
    summary: Text
    edits: list[Edit] = Field(min_length=1)
    needs: list[Text] = Field([])  # the causes whose fixes must come with this one
    refusal: Text | None = None  # words of the error that the fix of an `unrefused` cause raises
    uncovers: list[Uncovered] = Field([])
    moves: Moves | None = None
    verified: Verified | None = None

    def digest_on(self, code_digest: str) -> str:
        edits = "".join(edit.model_dump_json(exclude_defaults=True) for edit in self.edits)
        return hashlib.sha256(f"{code_digest}{edits}".encode()).hexdigest()[:16]

    @property
    def caveat(self) -> str | None:
        """What must be said wherever it is offered."""
        if self.moves is None:
            return None
        moved_by = self.verified.moved_by if self.verified else None
        size = f", by up to {moved_by:g} of the logits' spread on tiny models" if moved_by else ""
        return f"It moves eager results{size}: {self.moves.results}"

    @property
    def test_folder(self) -> PurePosixPath:
        """Where transformers keeps the tests of the first file that it changes."""
        folder = PurePosixPath(self.edits[0].file).parent
        return "tests" / folder if folder.parts[:1] in (("models",), ("generation",)) else PurePosixPath("tests/utils")


def read_fix(path: Path) -> Fix:
    return validate(Fix, read_toml(path), path)
