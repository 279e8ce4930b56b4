"""What changed between two runs."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from compilezoo.catalogue import position_of
from compilezoo.registry.format1 import row_of
from compilezoo.registry.loading import Registry
from compilezoo.reports.findings import Judged, by_finding, case_name, judge_all, signature
from compilezoo.reports.text import brief_rows
from compilezoo.results.moves import Moved, NotComparable, move_between
from compilezoo.results.record import RunRecord
from compilezoo.results.result import Result, pins_of
from compilezoo.runner.expectations import matches
from compilezoo.terminal import block, counted, printable, some
from compilezoo.terms import UNEXPECTED, depth_of

Change = Literal[
    "Regressions",
    "Fixes",
    "Failing in another way",
    "Failing, with no earlier verdict",
    "Newly flaky",
    "Moved",
    "Not comparable",
    "No longer checked",
    "Only in the old run",
    "Newly checked",
    "Unchanged",
]
_CHANGES: tuple[Change, ...] = get_args(Change)
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Pair:
    old: Judged | None
    new: Judged | None

    @cached_property
    def move(self) -> Moved | NotComparable | None:
        return move_between(self.old.result, self.new.result) if self.old and self.new else None


Changes = dict[Change, list[Pair]]


def compare(old: RunRecord, new: RunRecord, registry: Registry) -> Changes:
    changes: Changes = {change: [] for change in _CHANGES}
    for pair in _pairs(judge_all(old, registry), judge_all(new, registry)):
        change = _classify(pair)
        if change != "Unchanged" or not pair.move:
            changes[change].append(pair)
        if pair.move:  # whatever the verdicts did
            changes["Moved" if isinstance(pair.move, Moved) else "Not comparable"].append(pair)
    return changes


def describe_changes(changes: Changes) -> str:
    parts = []
    for change in _CHANGES[:-1]:
        if pairs := changes[change]:
            parts.append(f"{change}: {counted(len(pairs), 'case')}")
            parts += _groups(change, pairs)
    return "\n\n".join([*parts, count_changes(changes)])


def count_changes(changes: Changes) -> str:
    totals = [counted(len(changes["Regressions"]), "regression"), counted(len(changes["Fixes"]), "fix", "fixes")]
    totals += [
        f"{len(changes[change])} {change.lower().replace(',', '')}" for change in _CHANGES[2:] if changes[change]
    ]
    return ", ".join(totals)


def _pairs(old: Sequence[Judged], new: Sequence[Judged]) -> Iterator[Pair]:
    """A case is held against the same seed where there is one: a verdict must hold on any."""
    seeds: dict[object, dict[int, Judged]] = defaultdict(dict)
    for item in old:
        seeds[item.result.key[:-1]][item.result.seed] = item
    for item in new:
        earlier = seeds.get(item.result.key[:-1], {})
        yield Pair(earlier.get(item.result.seed) or next(iter(earlier.values()), None), item)
    still_there = {item.result.key[:-1] for item in new}
    yield from (Pair(item, None) for item in old if item.result.key[:-1] not in still_there)


def _classify(pair: Pair) -> Change:
    if pair.new is None:
        return "Only in the old run"
    old = pair.old.result if pair.old else None
    new = pair.new.result
    if old is None or not old.was_checked:
        if old and old.outcome == new.outcome:
            return "Unchanged"
        if new.outcome == "fail" or pair.new.status == "harness error":
            return "Failing, with no earlier verdict"
        return "Newly checked" if new.passed else "Unchanged"
    if not new.was_checked:
        return "Regressions" if new.outcome == "error" else "No longer checked"
    if old.passed != new.passed:
        return "Regressions" if old.passed else "Fixes"
    if new.passed:
        return "Newly flaky" if (old.outcome, new.outcome) == ("pass", "flaky") else "Unchanged"
    return _between_failures(old, new)


def _between_failures(old: Result, new: Result) -> Change:
    before = [row_of(pin, scenario=old.scenario) for pin in pins_of(old.failures)]
    news = [each for each in new.failures if not any(matches(row, each) for row in before)]
    is_gone = any(not any(matches(row, each) for each in new.failures) for row in before)
    if not old.parts and not is_gone:  # an older record holds only the first failure
        return "Unchanged"
    earliest = min((depth_of(row.stage) for row in before), default=0)
    was_silent = any(row.kind == "mismatch" for row in before)
    for failure in news:
        is_earlier = failure.stage is not None and depth_of(failure.stage) < earliest
        if not is_gone or is_earlier or (failure.kind == "mismatch" and not was_silent):
            return "Regressions"
    return "Failing in another way" if is_gone else "Unchanged"


def moves_by_model(pairs: Sequence[Pair]) -> list[tuple[Judged, Moved, list[str]]]:
    """Gives each model's simplest case that moved, and its other scenarios that did. The largest move comes first."""
    moves: dict[str, list[tuple[Judged, Moved]]] = defaultdict(list)
    for pair in pairs:
        if pair.new and isinstance(pair.move, Moved):
            moves[pair.new.result.name].append((pair.new, pair.move))
    found = []
    for its_moves in moves.values():
        (first, move), *others = sorted(its_moves, key=lambda each: position_of(each[0].result.scenario))
        scenarios = dict.fromkeys(item.result.scenario for item, _ in others)
        found.append((first, move, [name for name in scenarios if name != first.result.scenario]))
    return sorted(found, key=lambda each: -each[1].gap)


def cases_by_obstacle(pairs: Sequence[Pair]) -> dict[str, list[Judged]]:
    """Groups the cases that are not comparable by why that is, the largest group first."""
    cases = defaultdict(list)
    for pair in pairs:
        if pair.new and isinstance(pair.move, NotComparable):
            cases[pair.move.why].append(pair.new)
    return dict(sorted(cases.items(), key=lambda item: -len(item[1])))


def describe_move(item: Judged, move: Moved, further: Sequence[str]) -> str:
    return f"{case_name(item.result)}: {move.describe()}" + (f"; also in {some(further, 4)}" if further else "")


def _groups(change: Change, pairs: Sequence[Pair]) -> list[str]:
    if change == "Moved":
        return [printable("\n".join(f"  {describe_move(*each)}" for each in moves_by_model(pairs)))]
    if change == "Not comparable":
        named = {why: [item.result.name for item in items] for why, items in cases_by_obstacle(pairs).items()}
        return [printable("\n".join(f"  {some(names, _NAMES_SHOWN)}: {why}" for why, names in named.items()))]
    # A fix is known by the failure that went away.
    by_old = change in ("Fixes", "Only in the old run")
    shown = [(item, pair) for pair in pairs if (item := pair.old if by_old else pair.new)]
    if change in ("Only in the old run", "Newly checked"):
        return [printable(f"  {some((item.result.name for item, _ in shown), _NAMES_SHOWN)}")]
    earlier = {item.result.key: pair.old for item, pair in shown}
    blocks = []
    for finding, members in by_finding(item for item, _ in shown):
        first = next((item for item in members if item.status in UNEXPECTED), members[0])
        rows = [("cases", some((case_name(item.result) for item in members), _NAMES_SHOWN))]
        if finding.reason:
            rows.append(("reason", finding.reason))
        elif failure := first.result.failure:
            rows += brief_rows(failure)
        if not by_old:
            before = [old.result for item in members if (old := earlier[item.result.key])]
            was = some((signature(each.failure) if each.failure else each.outcome for each in before), 3)
            if was:
                rows.append(("was", was))
            rows.append(("reproduce", first.reproduce))
        shown_group = block(f"{finding.title}: {counted(len(members), 'case')}", rows)
        blocks.append(textwrap.indent(shown_group, "  "))
    return blocks
