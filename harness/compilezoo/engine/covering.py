"""Checks every pair of features with few calls, by a covering array.

A call with many features stands for all of its pairs. Only one that fails is taken apart, so that a failure is named
after the fewest features that show it, and hides no other pair.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations

import covertable

from compilezoo.engine.calls import Pairs
from compilezoo.engine.path_run import PathRun
from compilezoo.terms import PathName

Features = tuple[str, ...]  # in the order of their factors
RunFeatures = Callable[[Features, Collection[PathName] | None], list[PathRun]]  # on these paths, or else on all

_NO_FEATURE = ""


def covering_array(factors: Sequence[Sequence[str]], invalid: Collection[Sequence[str]]) -> list[Features]:
    """Rows with one feature of each factor at most, in which every valid pair meets."""
    columns = [[*factor, _NO_FEATURE] for factor in factors if factor]
    if len(columns) < 2:
        return []
    column_of = {feature: str(index) for index, column in enumerate(columns) for feature in column}
    constraints = [
        {"operator": "or", "conditions": [{"operator": "ne", "left": column_of[each], "value": each} for each in pair]}
        for pair in invalid
        if column_of.keys() >= set(pair)
    ]
    table = {str(index): column for index, column in enumerate(columns)}
    rows = covertable.make(table, constraints=constraints)
    return sorted((tuple(row[name] for name in table if row[name] != _NO_FEATURE) for row in rows), key=len)[::-1]


class Covering:
    """A pair runs on the paths on which both of its features pass alone. On the others it would only fail again."""

    def __init__(self, pairs: Pairs, run: RunFeatures) -> None:
        self._pairs, self._run = pairs, run
        self._passes_on: dict[str, list[PathName]] = {}
        self._checked: set[tuple[Features, PathName]] = set()
        self._broken: list[Features] = []

    def __iter__(self) -> Iterator[list[PathRun]]:
        in_array = set()
        for feature in self._pairs.features:
            runs = self._run((feature,), None)
            self._passes_on[feature] = [run.driver.name for run in runs if _passed([run])]
            if self._passes_on[feature] or runs[0].skip_kind == "missing_package":  # the same array on every machine
                in_array.add(feature)
            yield runs
        factors = [[feature for feature in factor if feature in in_array] for factor in self._pairs.factors]
        paths = dict.fromkeys(path for its in sorted(self._passes_on.values(), key=len) for path in its)
        for row in covering_array(factors, self._pairs.invalid):
            for features in (row, tuple(feature for feature in row if feature not in self._pairs.dominant)):
                for path in reversed(paths):  # those that compile meet first, since that covers the simpler paths too
                    yield from self._check(tuple(each for each in features if path in self._passes_on[each]))

    def _check(self, features: Features) -> Iterator[list[PathRun]]:
        if not (pairs := self._open_pairs(features)):
            return
        if broken := next((each for each in self._broken if set(each) <= set(features)), None):
            for feature in broken:
                yield from self._check(_without(feature, features))
            return
        runs = self._run(features, self._paths(features))
        if _passed(runs):
            self._close(features)
            yield runs
            return
        known = len(self._broken)
        if len(features) > 2:
            for pair in pairs:
                yield from self._check(pair)
        if len(self._broken) == known:
            features, runs = self._shrunk(features, runs)
            self._broken.append(features)
            self._close(features)
            yield runs

    def _shrunk(self, features: Features, runs: list[PathRun]) -> tuple[Features, list[PathRun]]:
        for feature in features:
            if len(features) > 2:
                fewer = _without(feature, features)
                its_runs = self._run(fewer, self._paths(fewer))
                if not _passed(its_runs):
                    features, runs = fewer, its_runs
        return features, runs

    def _paths(self, features: Features) -> list[PathName]:
        first, *others = (self._passes_on[feature] for feature in features)
        return [path for path in first if all(path in paths for paths in others)]

    def _pairs_of(self, features: Features) -> list[Features]:
        dominant = set(features).intersection(self._pairs.dominant)
        return [pair for pair in combinations(features, 2) if dominant <= set(pair)]

    def _open_pairs(self, features: Features) -> list[Features]:
        pairs = self._pairs_of(features)
        return [pair for pair in pairs if any((pair, path) not in self._checked for path in self._paths(features))]

    def _close(self, features: Features) -> None:
        self._checked.update((pair, path) for pair in self._pairs_of(features) for path in self._paths(features))


def _passed(runs: Sequence[PathRun]) -> bool:
    return not any(run.findings or run.refusal for run in runs)


def _without(feature: str, features: Features) -> Features:
    return tuple(each for each in features if each != feature)
