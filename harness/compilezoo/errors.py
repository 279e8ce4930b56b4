"""Errors that are shown as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

FAILED, BAD_INPUT, COULD_NOT_RUN = 1, 2, 3  # exit codes


class UsageError(Exception):
    """Bad options or a bad input file. The CLI exits 2."""


class HarnessError(Exception):
    """The harness could not run a check, which says nothing about the model. The CLI exits 3."""


def error_line(error: BaseException) -> str:
    """Returns an error's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:500]


def behind_lazy_import(error: BaseException) -> BaseException:
    """transformers reports whatever breaks the import of one of its modules as a missing requirement."""
    while isinstance(error, ImportError | RuntimeError) and "import" in str(error) and error.__cause__:
        error = error.__cause__
    return error


def near_match(word: str, candidates: Iterable[str]) -> str:
    """Returns a "Did you mean" sentence for an error about `word`, or nothing where no candidate is close."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    close = get_close_matches(word.strip().casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""
