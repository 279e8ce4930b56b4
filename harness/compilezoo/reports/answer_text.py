"""A model's answer and a cause, as `show` prints them."""

from collections.abc import Sequence
from typing import get_args

from compilezoo.registry.bugs import Bug
from compilezoo.registry.loading import Registry
from compilezoo.reports.answer import CONSEQUENCES, Answer, Limit, Word
from compilezoo.reports.commands import fix_command, show_command
from compilezoo.terminal import Row, block, counted, one_line, some

_LIMITS_SHOWN = 4  # of each list, so that an answer fits one screen
_NAMES_SHOWN = 8


def describe_limit(limit: Limit) -> str:
    only = f" ({limit.only} only)" if limit.only else ""
    return one_line(f"{limit.trigger}{only}: {limit.consequence}; {limit.way_out}")


def describe_answer(answer: Answer, registry: Registry, *, in_full: bool = False) -> str:
    rows = _listed("fails in", answer.because, in_full)
    if answer.because:
        rows.append(("why", one_line(answer.because[0].reason)))
        if (cause := answer.because[0].cause) and cause in registry.fix_files:
            rows.append(("fix", "\n".join(filter(None, [fix_command(cause, registry), registry.fix_caveat(cause)]))))
    rows += _listed("also in" if answer.because else "except for", answer.unless, in_full)
    ways = {word: [way for way, its in answer.serving.items() if its == word] for word in get_args(Word)}
    if answer.devices:
        rows.append(("serving", "\n".join(f"{word}: {', '.join(names)}" for word, names in ways.items() if names)))
    if in_full:
        rows += _listed("in eager", answer.in_eager, in_full) + _listed("as for all", answer.shared, in_full)
    else:
        rows += _counted_rows(answer)
        rows.append(("the rest", show_command(answer.name, registry)))
    return block(f"{answer.name}: {answer.headline}   ({one_line(answer.evidence)})", rows)


def _listed(label: str, limits: Sequence[Limit], in_full: bool) -> list[Row]:
    lines = list(map(describe_limit, limits))
    if not in_full and lines[_LIMITS_SHOWN + 1 :]:
        lines[_LIMITS_SHOWN:] = [f"and {len(lines) - _LIMITS_SHOWN} more, of which {_silent(limits[_LIMITS_SHOWN:])}"]
    return [(label, "\n".join(lines))] if lines else []


def _counted_rows(answer: Answer) -> list[Row]:
    rows = []
    if limits := answer.in_eager:
        rows.append(("in eager", f"{counted(len(limits), 'bug')} apart from compiling, of which {_silent(limits)}"))
    if limits := answer.shared:
        rows.append(("as for all", f"{counted(len(limits), 'limit')} that nearly every model has"))
    return rows


def _silent(limits: Sequence[Limit]) -> str:
    return f"{sum(limit.severity == 'silent' for limit in limits) or 'none'} silent"


def describe_bug(bug: Bug, registry: Registry, *, in_full: bool = False) -> str:
    assert bug.name
    rows = [
        ("trigger", bug.cause.trigger and f"{bug.cause.trigger}: {CONSEQUENCES[bug.severity]}"),
        ("why", bug.cause.reason),
        ("fix", bug.has_fix and fix_command(bug.name, registry)),
        ("", bug.caveat),
        ("scenarios", some(bug.scenarios, len(bug.scenarios) if in_full else _NAMES_SHOWN)),
        ("models", f"{len(bug.names)}: {some(bug.names, len(bug.names) if in_full else _NAMES_SHOWN)}"),
    ]
    return block(bug.name, [(label, one_line(value)) for label, value in rows if value])
