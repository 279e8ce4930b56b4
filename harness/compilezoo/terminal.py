"""Text that is safe to print. Imports next to nothing, for the commands that must answer at once."""

import re
from collections.abc import Iterable

Row = tuple[str, str]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a model or a file must not drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def encodable(text: str) -> str:
    """Bytes that were not UTF-8 arrive as lone surrogates, which no file takes."""
    return text.encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def block(title: str, rows: Iterable[Row]) -> str:
    lines = [title]
    for label, text in rows:
        first, *rest = text.splitlines() or [""]
        lines += [f"  {label:<10} {first}", *(f"  {'':<10} {line}" for line in rest)]
    return printable("\n".join(lines))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {plural or noun + 's'}"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def some(names: Iterable[str], limit: int) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:limit]) + (f" and {len(distinct) - limit} more" if len(distinct) > limit else "")
