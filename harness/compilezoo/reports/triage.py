"""The end of a red run: its failures, grouped by their likely cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from compilezoo.registry.loading import Registry
from compilezoo.reports import text
from compilezoo.reports.commands import command, on_its_releases
from compilezoo.reports.findings import case_name, signature
from compilezoo.results.result import Environment, Result
from compilezoo.terminal import Row, block, counted, some
from compilezoo.terms import depth_of

_MOST_GROUPS = 8


def likely_causes(results: Sequence[Result], registry: Registry, environment: Environment) -> Iterator[str]:
    """Cases that executed the same edited functions go together, and all others by the way in which they fail."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=_complexity):
        if result.failure:
            groups[f"the edit to {some(result.edited, 4)}" if result.edited else signature(result.failure)].append(
                result
            )
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))
    for cause, (simplest, *others) in largest[:_MOST_GROUPS]:
        assert simplest.failure
        rows: list[Row] = [("simplest", f"{simplest.name} {text.label(simplest)}")]
        rows += text.failure_rows(simplest, simplest.failure)
        rows.append(("reproduce", on_its_releases(command("check", simplest, registry), environment)))
        if others:
            rows.append(("others", f"{len(others)}: {some(map(case_name, others), 4)}"))
        yield block(f"{counted(1 + len(others), 'case')}: {cause}", rows)
    if rest := largest[_MOST_GROUPS:]:
        yield f"{counted(sum(len(group) for _, group in rest), 'case')} more, with {counted(len(rest), 'other cause')}"


def _complexity(result: Result) -> tuple[object, ...]:
    """The simplest fails at the earliest stage, in a model with few kinds of layers and inputs, and quickly."""
    stage = result.failure.stage if result.failure else None
    kinds = len(result.traits) + len(result.inputs)
    return depth_of(stage) if stage else 0, kinds, len(result.parts), result.seconds, result.key
