"""Reads files that people edit. Whatever is wrong with one is a UsageError that names it."""

import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from compilezoo.errors import UsageError

MAX_FILE_MB = 100
MAX_DEPTH = 50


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
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from error
    return dict(_shallow(table, path))


def read_json(path: Path) -> Any:
    try:
        data = json.loads(read_bytes(path))
        json.dumps(data, ensure_ascii=False).encode()  # an escape such as \ud800 parses, and can never be written again
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 at byte {error.start}; save the file as UTF-8") from error
    except UnicodeEncodeError as error:
        raise UsageError(f"{path}: not valid JSON: {error.object[error.start]!a} is half of a character") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON, or cut short: {error}") from error
    return _shallow(data, path)


def _shallow(data: Any, path: Path) -> Any:
    """Refuses deeply nested data, since walking it would exhaust the stack."""
    level = [data]
    for _ in range(MAX_DEPTH):
        containers = (
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        )
        if not (level := [item for container in containers for item in container]):
            return data
    raise UsageError(f"{path}: nested too deeply: the limit is {MAX_DEPTH} levels")


def validate(model: type[Model], data: object, path: Path, *keys: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            message = "must be a table"
        elif problem["type"] not in ("value_error", "missing"):
            message += f", not {problem['input']!r}"
        key = ".".join(map(str, (*keys, *problem["loc"])))
        raise UsageError(": ".join(filter(None, (str(path), key, message)))) from None
