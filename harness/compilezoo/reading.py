"""Reads files that people edit. Whatever is wrong with one is a UsageError that names it."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from compilezoo.errors import UsageError

MAX_FILE_MB = 100


Model = TypeVar("Model", bound=BaseModel)


def read_bytes(path: Path) -> bytes:
    data = bytearray()
    try:
        with path.open("rb") as stream:  # piece by piece, since a pipe has no size to ask for
            while len(data) <= MAX_FILE_MB * 10**6 and (piece := stream.read(2**16)):
                data += piece
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    if len(data) > MAX_FILE_MB * 10**6:
        raise UsageError(f"{path}: too large: the limit for a file is {MAX_FILE_MB} MB")
    return bytes(data)


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 at byte {error.start}; save the file as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path).removeprefix("\ufeff"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from error


def validate(model: type[Model], data: object, path: Path, *keys: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            cause = "must be a table"
        elif problem["type"] not in ("value_error", "missing"):
            cause += f", not {problem['input']!r}"
        key = ".".join(map(str, (*keys, *problem["loc"])))
        raise UsageError(": ".join(filter(None, (str(path), key, cause)))) from None
