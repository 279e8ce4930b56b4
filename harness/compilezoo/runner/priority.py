"""Orders a run so that a breaking edit turns it red early."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from compilezoo.catalogue import scenario_named
from compilezoo.registry.loading import Registry
from compilezoo.results.result import Case
from compilezoo.runner.edits import edited_model_types
from compilezoo.runner.reuse import LastRun
from compilezoo.runner.schedule import Durations, longest_first

_EARLY_SECONDS = 400  # of all workers together. After that the longest go first, so that the workers end together


@dataclass(frozen=True)
class _Suspect:
    case: Case
    seconds: float
    ways: frozenset[Hashable]  # in which it may meet a fault

    @property
    def cost(self) -> tuple[bool, float, object]:
        return self.case.backend != "none", self.seconds, self.case.key


def likeliest_first(
    cases: Sequence[Case], durations: Durations, last: Mapping[Case, LastRun], registry: Registry, edits: Sequence[str]
) -> list[Case]:
    """Cases that execute an edit come first, or without one a diverse sample. `edits` are a checkout's edited files."""
    seconds = dict(zip(cases, durations.estimate(cases), strict=True))
    seconds |= {case: its.result.seconds for case, its in last.items()}
    # A case that the core check yields costs nothing after it.
    own = [case for case in cases if not scenario_named(case.scenario).from_core]
    ways = {case: _ways_through_edits(case, last[case]) for case in own if case in last}
    if not any(ways.values()):
        model_types = edited_model_types(edits)
        ways = {case: _ways_of_its_kind(case, registry, model_types) for case in own}
    suspects = [_Suspect(case, seconds[case], frozenset(its)) for case, its in ways.items() if its]
    early = _in_rounds(sorted(suspects, key=lambda suspect: suspect.cost))
    later = longest_first(list(set(cases).difference(early)), durations)
    return [*early, *sorted(later, key=lambda case: case in last and last[case].is_untouched)]


def _ways_through_edits(case: Case, last: LastRun) -> set[Hashable]:
    """An edited function may take other lines for another scenario, or beside other functions of the shared code."""
    if last.was_unexpected:
        return {case.key}
    if not (last.edits and last.result.was_checked):  # a case that is refused is cheap, and shows nothing
        return set()
    return {case.backend, *last.edits, *last.shared_functions, (case.scenario, *last.edits)}


def _ways_of_its_kind(case: Case, registry: Registry, edited: Collection[str]) -> set[Hashable]:
    listing = registry.listings.get(case.architecture)
    if listing is None or listing.model_type in edited or listing.model_type.removesuffix("_text") in edited:
        return {case.key}
    if edited or not listing.entry.covers:
        return set()
    return {case.scenario, case.name}


def _in_rounds(suspects: Sequence[_Suspect]) -> list[Case]:
    """Each round takes the cheapest case for every way, once uncompiled and once compiled."""
    ordered: list[Case] = []
    spent = 0.0
    while suspects and spent < _EARLY_SECONDS:
        met: dict[bool, set[Hashable]] = {False: set(), True: set()}
        waiting = []
        for suspect in suspects:
            if suspect.ways <= (its_met := met[suspect.case.backend != "none"]):
                waiting.append(suspect)
                continue
            its_met |= suspect.ways
            ordered.append(suspect.case)
            spent += suspect.seconds
        suspects = waiting
    return ordered
